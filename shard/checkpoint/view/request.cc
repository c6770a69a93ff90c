#include "shardkit/shard/checkpoint/view/request.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/kernels/aliasing.h"

namespace shardkit::internal {

absl::Status CheckRequests(const CheckpointView& view,
                           absl::Span<const Request> requests) {
  const auto& unsupported = view.catalog->unsupported;
  std::vector<std::string> problems;
  for (const auto& [name, type] : requests) {
    if (const auto found = view.types.find(name); found != view.types.end()) {
      if (!type || *type == found->second) continue;
      problems.push_back(absl::StrCat(Quote(name), " is ",
                                      found->second.ToString(), ", not ",
                                      type->ToString()));
    } else if (unsupported.count(name) > 0) {
      problems.push_back(absl::StrCat(Quote(name), " is ", unsupported.at(name),
                                      ", which cannot be read"));
    } else {
      problems.push_back(absl::StrCat(Quote(name), " is missing"));
    }
  }
  if (problems.empty()) return absl::OkStatus();
  return Invalid("reading ", Quote(view.path), ": the checkpoint",
                 view.base != nullptr ? ", as mapped," : "", " does not match ",
                 problems.size(), " of the ", requests.size(),
                 " tensors asked for: ", absl::StrJoin(problems, "; "));
}

absl::StatusOr<Tensor> ReadTargets::Add(const std::string& name,
                                        const Tensor& out) {
  const absl::Status writable = CheckWritable(out);
  if (!writable.ok()) return Annotate(writable, "tensor ", Quote(name));
  if (out.num_elements() == 0) return out;
  const auto found = targets_.find(out.data());
  if (found == targets_.end() || found->second.tensor.dtype() != out.dtype() ||
      found->second.tensor.shape() != out.shape() ||
      found->second.tensor.strides() != out.strides()) {
    targets_.emplace(out.data(), Target{name, out});
    return out;
  }
  SHARDKIT_ASSIGN_OR_RETURN(Tensor aside,
                            Tensor::Empty(out.dtype(), out.shape().dims()));
  ties_.emplace_back(&found->second, Target{name, aside});
  return aside;
}

absl::Status ReadTargets::CheckDisjoint() const {
  std::vector<ArrayUse> uses;
  std::vector<const std::string*> names;
  for (const auto& [address, target] : targets_) {
    uses.push_back({&target.tensor, /*written=*/true});
    names.push_back(&target.name);
  }
  const auto shared = FindSharedMemory(uses);
  if (!shared) return absl::OkStatus();
  return Invalid("the targets of tensors ", Quote(*names[shared->first]),
                 " and ", Quote(*names[shared->second]), " overlap in memory");
}

absl::Status ReadTargets::CheckTies() const {
  for (const auto& [first, second] : ties_) {
    Tensor read = first->tensor;
    if (!read.device().is_cpu()) {
      SHARDKIT_ASSIGN_OR_RETURN(read, Clone(read, Device()));
    }
    if (BitwiseEqual(read, second.tensor)) continue;
    return Invalid("tensors ", Quote(first->name), " and ", Quote(second.name),
                   " have one target, but differ in the checkpoint");
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
