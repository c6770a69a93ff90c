#include "shardkit/shard/checkpoint/format/file_part.h"

#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

absl::Status FilePart::CheckHas(int64_t offset, int64_t count) const {
  if (offset >= 0 && count >= 0 && offset <= size_ - count)
    return absl::OkStatus();
  return Damaged("it is truncated or damaged: it has ", size_,
                 " bytes, but refers to ", static_cast<uint64_t>(count),
                 " from its byte ", static_cast<uint64_t>(offset));
}

absl::Status FilePart::Append(int64_t offset, int64_t count,
                              std::string& out) const {
  SHARDKIT_RETURN_IF_ERROR(CheckHas(offset, count));
  if (offset >= kept_offset_ &&
      offset + count <= kept_offset_ + static_cast<int64_t>(kept_.size())) {
    out.append(kept_, offset - kept_offset_, count);
    return absl::OkStatus();
  }
  const size_t used = out.size();
  out.resize(used + count);
  return file_.Read(start_ + offset, count, out.data() + used);
}

absl::StatusOr<std::string> FilePart::Read(int64_t offset,
                                           int64_t count) const {
  std::string bytes;
  SHARDKIT_RETURN_IF_ERROR(Append(offset, count, bytes));
  return bytes;
}

absl::Status FilePart::Keep(int64_t offset, int64_t count) {
  SHARDKIT_ASSIGN_OR_RETURN(kept_, Read(offset, count));
  kept_offset_ = offset;
  return absl::OkStatus();
}

}  // namespace shardkit::internal
