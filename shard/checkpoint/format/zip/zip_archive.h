#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_ZIP_ZIP_ARCHIVE_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_ZIP_ZIP_ARCHIVE_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/checkpoint/format/file_part.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

inline constexpr int64_t kMaxZipDirectoryBytes = 256 << 20;

// Says where the uncompressed records of a zip or zip64 archive lie. A zip
// library would hide just that, and the archive may be anywhere in a file.
// Errors are DataLoss unless stated, and do not name the file.
class ZipArchive {
 public:
  struct Record {
    int64_t header = 0;  // The offset of its local header.
    int64_t size = 0;
    bool is_plain = true;  // Neither compressed nor encrypted.
  };

  // Reads the central directory. `part` must outlive the archive.
  static absl::StatusOr<ZipArchive> Open(FilePart& part);

  const std::map<std::string, Record>& records() const { return records_; }

  // Of the central directory, which has each record's name, size and CRC.
  const std::string& checksum() const { return checksum_; }

  // Where in the part a record's data is. Returns Unimplemented unless it is
  // plain.
  absl::StatusOr<Interval> Locate(const std::string& name) const;

 private:
  explicit ZipArchive(const FilePart& part) : part_(&part) {}

  // Takes one entry off the front of the central directory.
  absl::Status ConsumeEntry(absl::string_view& directory);

  const FilePart* part_;
  std::map<std::string, Record> records_;
  std::string checksum_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_ZIP_ZIP_ARCHIVE_H_
