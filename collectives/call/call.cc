#include "shardkit/collectives/call/call.h"

#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/stopwatch.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/base/trace/trace.h"
#include "shardkit/collectives/transport/cuda/staging.h"
#include "shardkit/collectives/transport/device_ring/device_access.h"

namespace shardkit::internal {
namespace {

// Made in advance, for when there is no memory to say more.
const auto& kAbandoned =
    *new absl::Status(absl::AbortedError("a rank could not go on with a call"));

}  // namespace

absl::Status AbandonCall(CallContext& context, const absl::Status& cause) {
  absl::Status error = CatchExceptions([&] {
    return absl::AbortedError(absl::StrCat(
        "rank ", context.global_rank,
        " could not go on in the middle of a call: ", cause.message()));
  });
  return context.transport.Fail(absl::IsAborted(error) ? error : kAbandoned);
}

CallContext::CallContext(Transport& transport, uint64_t id,
                         const std::vector<int>& members, int rank,
                         const GroupOptions& options)
    : transport(transport),
      rank(rank),
      global_rank(members[rank]),
      size(static_cast<int>(members.size())),
      window(options.window),
      channel(transport.OpenChannel(id, members)),
      agreement(transport, *channel, members, rank),
      vote_route(agreement),
      device_pairs(*channel, members, rank, options) {}

Call::Call(CallContext& context, bool repeated)
    : context_(context),
      scratch_(context.scratch_pool),
      host_(scratch_, context.copy_thread, repeated),
      engine_(context.rank, context.size, context.channel->chunk_bytes()) {}

void Call::Prepare(Operation& operation) {
  operation_ = &operation;
  exchange_.Clear();
  totals_ = {};
  devices_.reset();
  problem_ = CatchExceptions([&]() -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(operation.Build(exchange_));
    totals_ = exchange_.TotalsFor(context_.rank);
    Signature signature;
    Describe(signature);
    digest_ = signature.digest();
    unlabelled_ = digest_[0];
    Reuse(operation);
    pairs_ = signature.pairs();
    note_.size = 0;
    operation.WriteNote(note_);
    if (totals_.uses_device) {
      device_routes_ = context_.device_pairs.Propose(exchange_);
    } else if (proposes_device_ring_) {
      device_routes_ = {};
    }
    proposes_device_ring_ = !device_routes_.empty();
    return Bind();
  });
}

void Call::Refuse(Operation& operation, const absl::Status& problem) {
  operation_ = &operation;
  problem_ = problem;
}

void Call::Describe(Signature& signature) const {
  signature.Add("the operation",
                operation_->partner() ? "Send or Receive" : operation_->name());
  operation_->Describe(signature);
}

absl::Status Call::Bind() {
  Channel& channel = *context_.channel;
  const int version = channel.routes_version();
  const int64_t payload_limit =
      context_.agreement.PayloadLimit(operation_->partner());
  host_.Prepare(exchange_);
  if (totals_.uses_device) {
    devices_ = std::make_unique<DeviceStaging>(host_, channel.chunk_bytes(),
                                               context_.window);
  }
  Route* device_route = nullptr;
  if (!device_routes_.empty()) {
    auto direct = std::make_unique<DeviceAccess>(std::move(devices_), channel,
                                                 context_.device_pairs,
                                                 device_routes_.device);
    device_route = &direct->route();
    devices_ = std::move(direct);
  }
  const auto choose = [&](size_t stage, int peer, bool sends,
                          const Stream& stream) -> Route& {
    if (stage == 0 && stream.size() <= payload_limit)
      return context_.vote_route;
    if (device_route != nullptr && context_.device_pairs.IsLarge(stream) &&
        (sends ? device_routes_.to : device_routes_.from).count(peer) > 0) {
      return *device_route;
    }
    return channel.RouteFor(peer, stream);
  };
  engine_.Prepare(exchange_, choose, access(), scratch_);
  SHARDKIT_RETURN_IF_ERROR(scratch_.Allocate());
  routes_version_ = version;
  return absl::OkStatus();
}

// The work before the vote. An error here is voted, like a bad argument.
absl::Status Call::StartRun() {
  Channel& channel = *context_.channel;
  if (routes_version_ != channel.routes_version()) {
    SHARDKIT_RETURN_IF_ERROR(Bind());
  }
  SHARDKIT_RETURN_IF_ERROR(
      access().BeginRun(exchange_, [&] { return channel.NoteProgress(); }));
  engine_.SendWithVote();
  return access().status();
}

absl::StatusOr<bool> Call::Run() {
  const absl::Cleanup end_run = [&] {
    access().EndRun();
    context_.device_pairs.EndRun();
  };
  try {
    return AgreeAndMove();
  } catch (...) {
    // This closes the connections while the memory posted on them still exists.
    return AbandonCall(context_, CurrentExceptionAsStatus());
  }
}

// A rank that proposes a device ring knows that all will vote again once that
// is settled, so it starts its run only then.
absl::StatusOr<Agreement::Verdict> Call::Agree(bool settled) {
  context_.agreement.Open(operation_->partner());
  const bool proposes = proposes_device_ring_ && !settled;
  const absl::Status problem = problem_.ok() && !proposes
                                   ? CatchExceptions([&] { return StartRun(); })
                                   : problem_;
  const bool accepts_single_copy =
      !JudgesCopies() ||
      context_.copy_trials.AcceptsSingleCopy(unlabelled_ ^ pairs_);
  const TraceSpan span("wait");
  return context_.agreement.Reach(
      {problem, digest_, pairs_, totals_.uses_device, &note_,
       accepts_single_copy, proposes},
      [&](Signature& signature) {
        const Label& label = operation_->label();
        signature.Add("the label",
                      label.hash == 0 ? "none" : Quote(label.text.data()));
        Describe(signature);
        signature.Add("the start of a long label, by its hash",
                      static_cast<int64_t>(label.hash >> 1));
      });
}

absl::StatusOr<Agreement::Verdict> Call::SettleAndAgreeAgain() {
  access().EndRun();
  absl::StatusOr<DeviceRoutes> routes = context_.device_pairs.Settle(exchange_);
  if (!routes.ok()) return context_.transport.Fail(routes.status());
  if (!(*routes == device_routes_)) routes_version_ = -1;
  device_routes_ = *std::move(routes);
  proposes_device_ring_ |= !device_routes_.empty();
  return Agree(/*settled=*/true);
}

absl::StatusOr<bool> Call::AgreeAndMove() {
  Agreement& agreement = context_.agreement;
  SHARDKIT_ASSIGN_OR_RETURN(Agreement::Verdict verdict,
                            Agree(/*settled=*/false));
  if (!verdict.pairs_match) return false;
  if (verdict.any_proposes_device_ring) {
    SHARDKIT_ASSIGN_OR_RETURN(verdict, SettleAndAgreeAgain());
  }
  if (const absl::Status moved = Move(verdict.all_accept_single_copy);
      !moved.ok()) {
    return context_.transport.Fail(moved);
  }
  if (!verdict.any_may_fail_later) return true;
  // Some rank uses a GPU, which can fail after the agreement. So all vote
  // again.
  agreement.Open(operation_->partner());
  SHARDKIT_RETURN_IF_ERROR(
      agreement.Reach({access().status()}, [](Signature&) {}).status());
  return true;
}

// A rank that only sends would always prefer the ring, which lets it leave
// before its data has arrived.
bool Call::JudgesCopies() const {
  return !engine_.needs_only_the_vote() && totals_.bytes_received > 0;
}

absl::Status Call::Move(bool single_copy) {
  const TraceSpan span("move");
  Channel& channel = *context_.channel;
  if (!JudgesCopies()) return engine_.Run(channel, single_copy);
  const Stopwatch stopwatch;
  absl::Status moved = engine_.Run(channel, single_copy);
  context_.copy_trials.Record(unlabelled_ ^ pairs_, single_copy,
                              stopwatch.Elapsed());
  return moved;
}

bool Call::Trim() {
  constexpr int64_t kScratchToKeep = 1 << 20;  // An all-reduce's, on one host.
  if (scratch_.Trim(kScratchToKeep)) routes_version_ = -1;
  devices_.reset();
  // A device's memory can be freed, and its address used for another's.
  return !totals_.uses_device;
}

}  // namespace shardkit::internal
