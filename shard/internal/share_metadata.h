#ifndef SHARDKIT_SHARD_INTERNAL_SHARE_METADATA_H_
#define SHARDKIT_SHARD_INTERNAL_SHARE_METADATA_H_

// How the ranks of a group tell each other small facts, such as shapes: each
// appends its fields to a string of bytes, and all ranks get all the strings.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

void AppendInt(std::string& bytes, int64_t value);
// For integers and enumerators of any types. MetadataReader::Read undoes it.
template <typename... Numbers>
void AppendInts(std::string& bytes, Numbers... numbers) {
  (AppendInt(bytes, static_cast<int64_t>(numbers)), ...);
}
void AppendDims(std::string& bytes, absl::Span<const int64_t> dims);
void AppendText(std::string& bytes, absl::string_view text);

// Reads back the fields that a rank appended, in the same order. Borrows the
// bytes. Once they prove damaged, every further field is zero or empty.
class MetadataReader {
 public:
  explicit MetadataReader(absl::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }
  bool damaged() const { return damaged_; }
  // Unless `holds`, the bytes are damaged.
  void Require(bool holds);

  int64_t Int();
  // A number that must lie in [0, limit).
  int64_t Below(size_t limit);
  // How many items follow, each of at least one field.
  int64_t Count() { return Below(rest_.size() / sizeof(int64_t)); }
  template <typename... Numbers>
  void Read(Numbers&... numbers) {
    ((numbers = static_cast<Numbers>(Int())), ...);
  }
  Dims Ints();
  absl::string_view Text();

 private:
  absl::string_view Take(size_t count);

  absl::string_view rest_;
  bool damaged_ = false;
};

// Collective. Returns every rank's string, by group rank. If `own` is an error
// on any rank, or the ranks `describe` different calls, all get an error.
absl::StatusOr<std::vector<std::string>> ShareMetadata(
    const ProcessGroup& group, absl::string_view operation,
    const absl::StatusOr<std::string>& own, Describe describe);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_SHARE_METADATA_H_
