#include "shardkit/shard/internal/move_tensors.h"

#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/describe.h"

namespace shardkit::internal {

void MoveList::AddMove(std::string name, const TensorProperties& of_tensor,
                       const Layout& layout) {
  moves.push_back({std::move(name), of_tensor.dtype, layout, layout});
  properties.push_back(of_tensor);
}

absl::Status MoveList::AddMovesFrom(absl::Span<const NamedTensor> tensors,
                                    GlobalRank rank) {
  for (const auto& [name, tensor] : tensors) {
    SHARDKIT_RETURN_IF_ERROR(
        AboutTensor(*name, CheckSameRank(tensor->rank(), rank)));
    AddMove(*name, tensor->properties(), tensor->layout());
    sources.insert(sources.end(), tensor->local_tensors().begin(),
                   tensor->local_tensors().end());
  }
  return absl::OkStatus();
}

absl::Status RunMoves(const ProcessGroup& group, absl::string_view operation,
                      ListMoves list, Describe facts,
                      absl::FunctionRef<std::string(const Move&)> spec_of) {
  Communicator& communicator = group.communicator();
  MoveList listed;
  const auto& moves = listed.moves;
  const auto prepare = [&](Exchange& exchange) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(list(listed));
    SHARDKIT_RETURN_IF_ERROR(CheckRanks(moves, communicator));
    SHARDKIT_ASSIGN_OR_RETURN(
        const Schedule schedule,
        PlanRank(moves, group.global_rank(), communicator.job_hosts()));
    return BindSchedule(communicator, moves, schedule, listed.sources,
                        listed.targets, exchange);
  };
  const auto describe = [&](Signature& signature) {
    facts(signature);
    DescribeMoves(signature, moves, [&](size_t i) {
      DescribeProperties(signature, listed.properties[i]);
      if (!signature.wants_text()) return;
      const std::string spec = spec_of(moves[i]);
      if (!spec.empty()) signature.Explain("the spec", spec);
    });
  };
  return communicator.Run(operation, prepare, describe);
}

}  // namespace shardkit::internal
