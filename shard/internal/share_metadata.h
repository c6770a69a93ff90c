#ifndef SHARDKIT_SHARD_INTERNAL_SHARE_METADATA_H_
#define SHARDKIT_SHARD_INTERNAL_SHARE_METADATA_H_

// Small facts that the ranks of a group tell each other, such as shapes.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

void AppendInt(std::string& record, int64_t value);
void AppendDims(std::string& record, absl::Span<const int64_t> dims);
void AppendText(std::string& record, absl::string_view text);

// Reads what a rank of this job appended, in the same order. Borrows the
// record.
class RecordReader {
 public:
  explicit RecordReader(absl::string_view record) : rest_(record) {}

  bool done() const { return rest_.empty(); }

  int64_t Int();
  Dims Ints();
  absl::string_view Text();

 private:
  absl::string_view Take(size_t count);

  absl::string_view rest_;
};

// Collective. Returns every rank's record, by group rank. An error in `own`, or
// a difference in what the ranks `describe`, reaches all of them.
absl::StatusOr<std::vector<std::string>> ShareRecords(
    const ProcessGroup& group, absl::string_view operation,
    const absl::StatusOr<std::string>& own, Describe describe);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_SHARE_METADATA_H_
