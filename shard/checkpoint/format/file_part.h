#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_FILE_PART_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_FILE_PART_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {

// A range of a file, read as if it were a file itself: offsets count from its
// start. For one thread. The file must outlive it.
class FilePart {
 public:
  FilePart(const InputFile& file, int64_t start, int64_t size)
      : file_(file), start_(start), size_(size) {}
  explicit FilePart(const InputFile& file) : FilePart(file, 0, file.size()) {}

  int64_t start() const { return start_; }
  int64_t size() const { return size_; }

  // Returns DataLoss unless the part has these bytes.
  absl::Status CheckHas(int64_t offset, int64_t count) const;

  // These make that check.
  absl::Status Append(int64_t offset, int64_t count, std::string& out) const;
  absl::StatusOr<std::string> Read(int64_t offset, int64_t count) const;

  // Reads bytes now, in the place of any that it kept before, so that small
  // reads among them need no system call.
  absl::Status Keep(int64_t offset, int64_t count);

 private:
  const InputFile& file_;
  const int64_t start_;
  const int64_t size_;
  int64_t kept_offset_ = 0;
  std::string kept_;
};

// The unsigned number in `count` bytes, up to 8, which `bytes` must have.
inline uint64_t LittleEndianAt(absl::string_view bytes, size_t at,
                               size_t count) {
  uint64_t number = 0;
  while (count-- > 0)
    number = number << 8U | static_cast<uint8_t>(bytes[at + count]);
  return number;
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_FILE_PART_H_
