#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_HEADER_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_HEADER_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/io/file.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
              "safetensors elements are little-endian, and are not swapped");

namespace shardkit::internal {

// All that can be known of a safetensors file without reading its data.
struct FileHeader {
  SafetensorsHeader header;
  int64_t data_start = 0;
  std::string checksum;  // Of every byte before the data.
  FileStamp stamp;
};

// Fails as header.h describes.
absl::StatusOr<FileHeader> ReadFileHeader(const InputFile& file);
absl::StatusOr<FileHeader> ReadFileHeader(const std::string& path);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_HEADER_H_
