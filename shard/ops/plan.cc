#include "shardkit/shard/plan.h"

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/plan/planner.h"

namespace shardkit {

using internal::Exchange;
using internal::Signature;

namespace {

// Refuses a local tensor that would end inside a byte. Its rank could not make
// such a buffer, so it would never call Run and the others would wait.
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

class Plan::RunOperation : public internal::Operation {
 public:
  RunOperation(const internal::Communicator& group, const Plan& plan,
               const ConstTensorViews& sources, const TensorViews& targets)
      : Operation("Plan::Run"),
        group_(group),
        plan_(*plan.state_),
        sources_(sources),
        targets_(targets) {}

  absl::Status Build(Exchange& exchange) override {
    return BindSchedule(group_, plan_.moves, plan_.schedule, sources_, targets_,
                        exchange);
  }

  void Describe(Signature& signature) const override {
    plan_.Describe(signature);
  }

 private:
  const internal::Communicator& group_;
  const State& plan_;
  const ConstTensorViews& sources_;
  const TensorViews& targets_;
};

absl::StatusOr<Plan> Plan::Create(const ProcessGroup& group,
                                  std::vector<Move> moves) {
  std::shared_ptr<State> state;
  const auto prepare = [&](Exchange&) -> absl::Status {
    state = std::make_shared<State>(State{group, std::move(moves), {}, {}});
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
  SHARDKIT_RETURN_IF_ERROR(group.communicator().Run(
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
  return group.Run(RunOperation(group, *this, sources, targets));
}

PreparedCall Plan::Prepare(const ConstTensorViews& sources,
                           const TensorViews& targets) const {
  return PrepareCall(state_->group.communicator(),
                     internal::kMake<RunOperation>, *this, sources, targets);
}

absl::StatusOr<Traffic> Plan::traffic(GlobalRank rank) const {
  SHARDKIT_RETURN_IF_ERROR(state_->group.ToGroupRank(rank).status());
  return TrafficOf(state_->moves, rank);
}

std::string Plan::ToString() const {
  std::string text;
  for (const GlobalRank rank : state_->group.ranks()) {
    const absl::StatusOr<Traffic> total = traffic(rank);
    absl::StrAppend(&text, "rank ", rank.value(), " ",
                    total.ok() ? total->ToString() : total.status().ToString(),
                    "\n");
  }
  return text;
}

}  // namespace shardkit
