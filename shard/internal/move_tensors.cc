#include "shardkit/shard/internal/move_tensors.h"

#include "absl/container/inlined_vector.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/plan/allocate_locals.h"
#include "shardkit/shard/plan/planner.h"

namespace shardkit::internal {

std::vector<Source> Source::Alone() && {
  std::vector<Source> sources;
  sources.push_back(std::move(*this));
  return sources;
}

std::vector<Source> Source::Of(const DistributedDictView& tensors) {
  std::vector<Source> sources;
  sources.reserve(tensors.entries().size());
  for (const auto& [name, tensor] : tensors.entries()) {
    sources.push_back(Of(*tensor, *name));
  }
  return sources;
}

absl::StatusOr<std::vector<std::vector<Tensor>>> MoveAll(
    const ProcessGroup& group, absl::string_view operation,
    const absl::StatusOr<std::vector<Source>>& sources,
    absl::FunctionRef<absl::StatusOr<Target>(const Source&)> choose,
    Describe facts) {
  Communicator& communicator = group.communicator();
  // Most calls have one tensor, and for a small one the heap is a real cost.
  absl::InlinedVector<Move, 1> moves;
  absl::InlinedVector<Target, 1> targets;
  std::vector<std::vector<Tensor>> results;
  Binding binding;

  const auto prepare = [&](Exchange& exchange) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(sources.status());
    for (const Source& source : *sources) {
      if (source.made_on) {
        SHARDKIT_RETURN_IF_ERROR(AboutTensor(
            source.name, CheckSameRank(*source.made_on, group.global_rank())));
      }
      absl::StatusOr<Target> target = choose(source);
      SHARDKIT_RETURN_IF_ERROR(AboutTensor(source.name, target.status()));
      moves.push_back({source.name, source.properties.dtype, source.layout,
                       target->layout});
      targets.push_back(*std::move(target));
    }
    SHARDKIT_RETURN_IF_ERROR(CheckRanks(moves, communicator));
    SHARDKIT_ASSIGN_OR_RETURN(const Schedule schedule,
                              PlanRank(moves, group.global_rank()));
    absl::InlinedVector<LocalsRequest, 1> requests;
    for (size_t i = 0; i < moves.size(); ++i) {
      requests.push_back({moves[i].name,
                          targets[i].locals ? nullptr : &moves[i].to,
                          (*sources)[i].properties, targets[i].device});
    }
    SHARDKIT_ASSIGN_OR_RETURN(results,
                              AllocateLocals(requests, group.global_rank()));
    absl::InlinedVector<ConstTensorView, 1> from;
    absl::InlinedVector<TensorView, 1> to;
    for (size_t i = 0; i < moves.size(); ++i) {
      const ConstTensorViews& locals = (*sources)[i].locals;
      from.insert(from.end(), locals.begin(), locals.end());
      if (const auto& given = targets[i].locals) {
        to.insert(to.end(), given->begin(), given->end());
      }
      to.insert(to.end(), results[i].begin(), results[i].end());
    }
    return binding.Bind(communicator, moves, schedule, from, to, exchange);
  };
  const auto describe = [&](Signature& signature) {
    facts(signature);
    DescribeMoves(signature, moves, [&](size_t i) {
      DescribeProperties(signature, (*sources)[i].properties);
      signature.Mix(targets[i].unseen);
      if (signature.wants_text() && targets[i].spec) {
        signature.Explain("the spec", targets[i].spec());
      }
    });
  };
  SHARDKIT_RETURN_IF_ERROR(communicator.Call(operation, prepare, describe));
  return results;
}

}  // namespace shardkit::internal
