#include "shardkit/shard/plan.h"

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/plan/planner.h"

namespace shardkit {

using internal::Exchange;
using internal::Signature;

namespace {

// A rank could not even make a buffer that ends inside a byte, and would leave
// the others waiting in Run.
absl::Status CheckLocalSizes(const std::vector<Move>& moves, GlobalRank rank) {
  for (const Move& move : moves) {
    if (BitWidth(move.dtype) % 8 == 0) continue;
    for (const Layout* layout : {&move.from, &move.to}) {
      for (const Shape& shape : layout->LocalShapes(rank)) {
        SHARDKIT_RETURN_IF_ERROR(internal::AboutTensor(
            move.name, ByteSize(move.dtype, shape).status()));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

struct Plan::State {
  ProcessGroup group;
  std::vector<Move> moves;
  internal::Schedule schedule;
  internal::Digest digest;

  void Describe(Signature& signature) const {
    if (signature.wants_text()) {
      internal::DescribeMoves(signature, moves, [](size_t) {});
    }
    for (const uint64_t word : digest) signature.Mix(word);
  }
};

absl::StatusOr<Plan> Plan::Create(const ProcessGroup& group,
                                  std::vector<Move> moves) {
  auto state = std::make_shared<State>(State{group, std::move(moves), {}, {}});
  const auto prepare = [&](Exchange&) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(
        internal::CheckRanks(state->moves, group.communicator()));
    SHARDKIT_ASSIGN_OR_RETURN(
        state->schedule, internal::PlanRank(state->moves, group.global_rank()));
    SHARDKIT_RETURN_IF_ERROR(
        CheckLocalSizes(state->moves, group.global_rank()));
    Signature signature;
    internal::DescribeMoves(signature, state->moves, [](size_t) {});
    state->digest = signature.digest();
    return absl::OkStatus();
  };
  SHARDKIT_RETURN_IF_ERROR(group.communicator().Call(
      "Plan::Create", prepare,
      [&](Signature& signature) { state->Describe(signature); }));
  return Plan(std::move(state));
}

std::vector<TensorType> Plan::source_types() const {
  return internal::LocalTypes(state_->moves, &Move::from,
                              state_->group.global_rank());
}

std::vector<TensorType> Plan::target_types() const {
  return internal::LocalTypes(state_->moves, &Move::to,
                              state_->group.global_rank());
}

absl::Status Plan::Run(const ConstTensorViews& sources,
                       const TensorViews& targets) const {
  internal::Communicator& group = state_->group.communicator();
  internal::Binding binding;
  return group.Call(
      "Plan::Run",
      [&](Exchange& exchange) {
        return binding.Bind(group, state_->moves, state_->schedule, sources,
                            targets, exchange);
      },
      [&](Signature& signature) { state_->Describe(signature); });
}

absl::StatusOr<Traffic> Plan::traffic(GlobalRank rank) const {
  SHARDKIT_RETURN_IF_ERROR(state_->group.ToGroupRank(rank).status());
  return TrafficOf(state_->moves, rank);
}

std::string Plan::ToString() const {
  std::string text;
  for (const GlobalRank rank : state_->group.ranks()) {
    // Create has checked all that could fail.
    absl::StrAppend(&text, "rank ", rank.value(), " ",
                    traffic(rank).value_or(Traffic()).ToString(), "\n");
  }
  return text;
}

}  // namespace shardkit
