#include "shardkit/shard/gather.h"

#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/move_tensors.h"

namespace shardkit {
namespace {

using internal::Source;
using internal::Target;

// Gathers on `root`, or on all ranks if there is none. Returns what this rank
// allocated, which is nothing if there is an `out`.
absl::StatusOr<TensorDict> GatherAll(
    const ProcessGroup& group, absl::StatusOr<std::vector<Source>> sources,
    std::optional<GroupRank> root, const std::optional<TensorViews>& out = {}) {
  std::vector<GlobalRank> holders;
  if (!root) {
    holders = group.ranks();
  } else if (absl::Status status =
                 group.communicator().CheckRank("the root", *root);
             !status.ok()) {
    sources = std::move(status);
  } else {
    holders = {*group.ToGlobalRank(*root)};
  }
  const auto choose = [&](const Source& source) -> absl::StatusOr<Target> {
    if (root && out && out->empty() == (group.rank() == *root)) {
      return internal::Invalid(out->empty()
                                   ? "the root must pass an output"
                                   : "only the root may pass an output");
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        Layout layout, Layout::Replicated(source.layout.shape(), holders));
    Target target(std::move(layout), out);
    target.device = source.locals.empty()
                        ? Device()
                        : internal::HomeOf(source.locals.front());
    return target;
  };
  const auto facts = [&](internal::Signature& signature) {
    if (root) signature.Add("the root", root->value());
  };
  SHARDKIT_ASSIGN_OR_RETURN(
      auto locals, internal::MoveAll(group, root ? "Gather" : "AllGather",
                                     sources, choose, facts));
  TensorDict results;
  for (size_t i = 0; i < locals.size(); ++i) {
    if (locals[i].empty()) continue;
    results.emplace((*sources)[i].name, std::move(locals[i].front()));
  }
  return results;
}

}  // namespace

absl::StatusOr<std::optional<Tensor>> Gather(const ProcessGroup& group,
                                             const DistributedTensor& tensor,
                                             GroupRank root) {
  SHARDKIT_ASSIGN_OR_RETURN(TensorDict results,
                            GatherAll(group, Source::Of(tensor).Alone(), root));
  if (results.empty()) return std::optional<Tensor>();
  return std::optional<Tensor>(std::move(results.begin()->second));
}

absl::StatusOr<TensorDict> Gather(const ProcessGroup& group,
                                  const DistributedDictView& tensors,
                                  GroupRank root) {
  return GatherAll(group, Source::Of(tensors), root);
}

absl::Status GatherInto(const ProcessGroup& group,
                        const DistributedTensor& tensor,
                        const std::optional<TensorView>& out, GroupRank root) {
  return GatherAll(group, Source::Of(tensor).Alone(), root,
                   out ? TensorViews{*out} : TensorViews())
      .status();
}

absl::StatusOr<Tensor> AllGather(const ProcessGroup& group,
                                 const DistributedTensor& tensor) {
  return internal::Only(
      GatherAll(group, Source::Of(tensor).Alone(), std::nullopt));
}

absl::StatusOr<TensorDict> AllGather(const ProcessGroup& group,
                                     const DistributedDictView& tensors) {
  return GatherAll(group, Source::Of(tensors), std::nullopt);
}

absl::Status AllGatherInto(const ProcessGroup& group,
                           const DistributedTensor& tensor,
                           const TensorView& out) {
  return GatherAll(group, Source::Of(tensor).Alone(), std::nullopt,
                   TensorViews{out})
      .status();
}

}  // namespace shardkit
