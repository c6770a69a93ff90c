#include "shardkit/shard/gather.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/plan/allocate_locals.h"

namespace shardkit {
namespace {

// In these, no `root` means that every rank gathers.

bool Gathers(const ProcessGroup& group, std::optional<GroupRank> root) {
  return !root || *root == group.rank();
}

// `add_targets` gives this rank's memory for the moves to the whole tensors.
absl::Status RunGather(
    const ProcessGroup& group, const DistributedDictView& tensors,
    std::optional<GroupRank> root,
    absl::FunctionRef<absl::Status(internal::MoveList&,
                                   absl::Span<const internal::NamedTensor>)>
        add_targets) {
  const auto list_moves = [&](internal::MoveList& list) -> absl::Status {
    absl::Span<const GlobalRank> holders = group.ranks();
    if (root) {
      SHARDKIT_RETURN_IF_ERROR(
          group.communicator().CheckRank("the root", *root));
      holders = holders.subspan(root->value(), 1);
    }
    const std::vector<internal::NamedTensor> entries = tensors.entries();
    SHARDKIT_RETURN_IF_ERROR(list.AddMovesFrom(entries, group.global_rank()));
    for (Move& move : list.moves) {
      SHARDKIT_ASSIGN_OR_RETURN(move.to,
                                Layout::Replicated(move.from.shape(), holders));
    }
    return add_targets(list, entries);
  };
  return internal::RunMoves(group, root ? "Gather" : "AllGather", list_moves,
                            [&](internal::Signature& signature) {
                              if (root)
                                signature.Add("the root", root->value());
                            });
}

absl::StatusOr<TensorDict> GatherToNew(const ProcessGroup& group,
                                       const DistributedDictView& tensors,
                                       std::optional<GroupRank> root) {
  TensorDict results;
  const auto allocate =
      [&](internal::MoveList& list,
          absl::Span<const internal::NamedTensor> entries) -> absl::Status {
    if (!Gathers(group, root)) return absl::OkStatus();
    internal::Allocations wanted;
    for (const auto& [name, tensor] : entries) {
      SHARDKIT_RETURN_IF_ERROR(internal::AboutTensor(
          *name, ByteSize(tensor->dtype(), tensor->shape()).status()));
      const std::vector<Tensor>& locals = tensor->local_tensors();
      wanted.push_back(
          {{tensor->dtype(), tensor->shape()},
           locals.empty() ? Device() : internal::HomeOf(locals.front())});
    }
    SHARDKIT_ASSIGN_OR_RETURN(std::vector<Tensor> wholes,
                              internal::AllocateAll(wanted));
    list.AddTargets(wholes);
    for (size_t i = 0; i < wholes.size(); ++i) {
      results.emplace_hint(results.end(), *entries[i].name,
                           std::move(wholes[i]));
    }
    return absl::OkStatus();
  };
  SHARDKIT_RETURN_IF_ERROR(RunGather(group, tensors, root, allocate));
  return results;
}

absl::Status GatherToExisting(const ProcessGroup& group,
                              const DistributedTensor& tensor,
                              std::optional<GroupRank> root,
                              const TensorView* out) {
  const auto add_out = [&](internal::MoveList& list,
                           absl::Span<const internal::NamedTensor>) {
    if (Gathers(group, root) != (out != nullptr)) {
      return internal::Invalid(out == nullptr
                                   ? "the root must pass an output"
                                   : "only the root may pass an output");
    }
    if (out != nullptr) list.targets.push_back(*out);
    return absl::OkStatus();
  };
  return RunGather(group, internal::TensorFactory::UnnamedView(tensor), root,
                   add_out);
}

}  // namespace

absl::StatusOr<std::optional<Tensor>> Gather(const ProcessGroup& group,
                                             const DistributedTensor& tensor,
                                             GroupRank root) {
  SHARDKIT_ASSIGN_OR_RETURN(
      TensorDict results,
      GatherToNew(group, internal::TensorFactory::UnnamedView(tensor), root));
  if (results.empty()) return std::optional<Tensor>();
  return std::optional<Tensor>(std::move(results.begin()->second));
}

absl::StatusOr<TensorDict> Gather(const ProcessGroup& group,
                                  const DistributedDictView& tensors,
                                  GroupRank root) {
  return GatherToNew(group, tensors, root);
}

absl::Status GatherInto(const ProcessGroup& group,
                        const DistributedTensor& tensor,
                        const std::optional<TensorView>& out, GroupRank root) {
  return GatherToExisting(group, tensor, root, out ? &*out : nullptr);
}

absl::StatusOr<Tensor> AllGather(const ProcessGroup& group,
                                 const DistributedTensor& tensor) {
  return internal::Only(GatherToNew(
      group, internal::TensorFactory::UnnamedView(tensor), std::nullopt));
}

absl::StatusOr<TensorDict> AllGather(const ProcessGroup& group,
                                     const DistributedDictView& tensors) {
  return GatherToNew(group, tensors, std::nullopt);
}

absl::Status AllGatherInto(const ProcessGroup& group,
                           const DistributedTensor& tensor,
                           const TensorView& out) {
  return GatherToExisting(group, tensor, std::nullopt, &out);
}

}  // namespace shardkit
