#include "shardkit/shard/plan.h"

#include <atomic>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/mapping/placed_mapping.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {

using internal::Exchange;
using internal::PieceSide;
using internal::Signature;

struct Plan::State {
  explicit State(ProcessGroup group) : group(std::move(group)) {}

  // Agrees on a new plan. `fill` sets its `moves`, or its `mapped`.
  static absl::StatusOr<Plan> Create(
      const ProcessGroup& group, absl::string_view operation,
      absl::FunctionRef<absl::Status(State&)> fill) {
    std::shared_ptr<State> state;
    const auto prepare = [&](Exchange&) -> absl::Status {
      state = std::make_shared<State>(group);
      SHARDKIT_RETURN_IF_ERROR(fill(*state));
      return state->MakeSchedule();
    };
    SHARDKIT_RETURN_IF_ERROR(group.communicator().Run(
        operation, prepare,
        [&](Signature& signature) { state->Describe(signature); }));
    return Plan(std::move(state));
  }

  absl::Status MakeSchedule() {
    const internal::Communicator& communicator = group.communicator();
    const GlobalRank rank = group.global_rank();
    const absl::Span<const int> hosts = communicator.job_hosts();
    SHARDKIT_RETURN_IF_ERROR(mapped ? CheckRanks(mapped->moves, communicator)
                                    : CheckRanks(moves, communicator));
    SHARDKIT_ASSIGN_OR_RETURN(
        schedule, mapped ? PlanMappedMoves(mapped->moves, rank, hosts)
                         : internal::PlanRank(moves, rank, hosts));
    // A rank could not make a buffer that ends inside a byte, so it would never
    // call Run and the others would wait.
    absl::Status status;
    for (const PieceSide side : {internal::kInSource, internal::kInResult}) {
      ForEachLocal(
          side, [&](absl::string_view name, DType dtype, const Shape& shape) {
            status.Update(
                internal::AboutTensor(name, ByteSize(dtype, shape).status()));
          });
    }
    Signature signature;
    DescribeContents(signature);
    digest = signature.digest();
    return status;
  }

  void ForEachLocal(
      PieceSide side,
      absl::FunctionRef<void(absl::string_view, DType, const Shape&)> visit)
      const {
    const auto visit_locals = [&](const auto& tensor, const Layout& layout) {
      for (const auto& local : layout.tiling().LocalsOf(group.global_rank())) {
        visit(tensor.name, tensor.dtype, local.shape);
      }
    };
    const bool source = side == internal::kInSource;
    if (!mapped) {
      for (const Move& move : moves)
        visit_locals(move, source ? move.from : move.to);
    } else if (source) {
      for (const auto& each : mapped->moves.sources)
        visit_locals(each, each.layout);
    } else {
      for (const auto& each : mapped->moves.targets)
        visit_locals(each, each.layout);
    }
  }

  std::vector<TensorType> LocalTypes(PieceSide side) const {
    std::vector<TensorType> types;
    ForEachLocal(side, [&](absl::string_view, DType dtype, const Shape& shape) {
      types.push_back({dtype, shape});
    });
    return types;
  }

  void DescribeContents(Signature& signature) const {
    if (!mapped)
      return internal::DescribeMoves(signature, moves, [](size_t) {});
    DescribeMappedMoves(signature, mapped->moves);
    signature.Add("the mapping's hash",
                  static_cast<int64_t>(FingerprintOf(mapped->lowered) >> 1));
  }

  void Describe(Signature& signature) const {
    if (signature.wants_text()) DescribeContents(signature);
    for (const uint64_t word : digest) signature.Mix(word);
  }

  static int64_t NextSerial() {
    static std::atomic<int64_t> count{0};
    return ++count;
  }

  ProcessGroup group;
  // Unlike its address, this is never another plan's.
  const int64_t serial = NextSerial();
  std::vector<Move> moves;
  std::unique_ptr<const internal::PlacedMapping> mapped;  // In their place.
  internal::Schedule schedule;
  internal::Digest digest = {};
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
    if (plan_.mapped) {
      return BindSchedule(group_, plan_.mapped->moves, plan_.schedule, sources_,
                          targets_, exchange);
    }
    return BindSchedule(group_, plan_.moves, plan_.schedule, sources_, targets_,
                        exchange);
  }

  bool ListArguments(internal::ArgumentList& list) const override {
    list.Add(plan_.serial);
    list.AddAll(sources_);
    list.AddAll(targets_);
    return true;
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
  return State::Create(group, "Plan::Create", [&](State& state) {
    state.moves = std::move(moves);
    return absl::OkStatus();
  });
}

absl::StatusOr<Plan> Plan::CreateMapped(const ProcessGroup& group,
                                        const Mapping& mapping,
                                        const PlacedDict& sources,
                                        const PlacedDict& targets) {
  return State::Create(
      group, "Plan::CreateMapped", [&](State& state) -> absl::Status {
        SHARDKIT_ASSIGN_OR_RETURN(
            state.mapped, internal::PlaceForwards(mapping, sources, targets));
        return absl::OkStatus();
      });
}

absl::StatusOr<Plan> Plan::CreateReversed(const ProcessGroup& group,
                                          const Mapping& mapping,
                                          const PlacedDict& sources,
                                          const PlacedDict& targets) {
  return State::Create(
      group, "Plan::CreateReversed", [&](State& state) -> absl::Status {
        SHARDKIT_ASSIGN_OR_RETURN(
            state.mapped, internal::PlaceBackwards(mapping, sources, targets));
        return absl::OkStatus();
      });
}

std::vector<TensorType> Plan::source_types() const {
  return state_->LocalTypes(internal::kInSource);
}

std::vector<TensorType> Plan::target_types() const {
  return state_->LocalTypes(internal::kInResult);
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
  const absl::Span<const int> hosts = state_->group.communicator().job_hosts();
  if (state_->mapped)
    return TrafficOfMapped(state_->mapped->moves, rank, hosts);
  return internal::TrafficOnHosts(state_->moves, rank, hosts);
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
