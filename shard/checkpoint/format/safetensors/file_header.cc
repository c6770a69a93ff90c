#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"

#include <algorithm>
#include <utility>

#include "absl/strings/string_view.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/checksum.h"

namespace shardkit::internal {

absl::StatusOr<FileHeader> ReadFileHeader(const InputFile& file) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::string start,
      file.ReadString(0, std::min(file.size(), kSafetensorsSniffBytes)));
  SHARDKIT_ASSIGN_OR_RETURN(const int64_t length,
                            ParseSafetensorsLength(start, file.size()));
  const int64_t data_start = kSafetensorsLengthBytes + length;
  SHARDKIT_ASSIGN_OR_RETURN(const std::string bytes,
                            file.ReadString(0, data_start));
  SHARDKIT_ASSIGN_OR_RETURN(
      SafetensorsHeader header,
      ParseSafetensorsHeader(
          absl::string_view(bytes).substr(kSafetensorsLengthBytes),
          file.size() - data_start));
  return FileHeader{std::move(header), data_start, Checksum(bytes),
                    file.stamp()};
}

absl::StatusOr<FileHeader> ReadFileHeader(const std::string& path) {
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  return ReadFileHeader(file);
}

}  // namespace shardkit::internal
