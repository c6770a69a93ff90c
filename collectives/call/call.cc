#include "shardkit/collectives/call/call.h"

#include <optional>

#include "absl/cleanup/cleanup.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/stopwatch.h"
#include "shardkit/collectives/transport/cuda/staging.h"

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
      vote_route(agreement) {}

Call::Call(CallContext& context, bool repeated)
    : context_(context),
      scratch_(context.scratch_pool),
      host_(scratch_, context.copy_thread, repeated),
      engine_(context.rank, context.size, context.channel->chunk_bytes()) {}

void Call::Prepare(Operation& operation) {
  operation_ = &operation;
  exchange_.Clear();
  totals_ = {};
  staging_.reset();
  problem_ = CatchExceptions([&]() -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(operation.Build(exchange_));
    totals_ = exchange_.TotalsFor(context_.rank);
    Signature signature;
    Describe(signature);
    digest_ = signature.digest();
    pairs_ = signature.pairs();
    note_.size = 0;
    operation.WriteNote(note_);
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
    staging_ = std::make_unique<DeviceStaging>(host_, channel.chunk_bytes(),
                                               context_.window);
  }
  const auto choose = [&](size_t stage, int peer,
                          const Stream& stream) -> Route& {
    if (stage == 0 && stream.size() <= payload_limit)
      return context_.vote_route;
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
  const absl::Cleanup end_run = [&] { access().EndRun(); };
  context_.agreement.Open(operation_->partner());
  const absl::Status problem =
      problem_.ok() ? CatchExceptions([&] { return StartRun(); }) : problem_;
  try {
    return AgreeAndMove(problem);
  } catch (...) {
    // This closes the connections while the memory posted on them still exists.
    return AbandonCall(context_, CurrentExceptionAsStatus());
  }
}

absl::StatusOr<bool> Call::AgreeAndMove(const absl::Status& problem) {
  Agreement& agreement = context_.agreement;
  const bool accepts_single_copy =
      !JudgesCopies() ||
      context_.copy_trials.AcceptsSingleCopy(digest_[0] ^ pairs_);
  SHARDKIT_ASSIGN_OR_RETURN(
      const Agreement::Verdict verdict,
      agreement.Reach({problem, digest_, pairs_, totals_.uses_device, &note_,
                       accepts_single_copy},
                      [&](Signature& signature) { Describe(signature); }));
  if (!verdict.pairs_match) return false;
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
  Channel& channel = *context_.channel;
  if (!JudgesCopies()) return engine_.Run(channel, single_copy);
  const Stopwatch stopwatch;
  absl::Status moved = engine_.Run(channel, single_copy);
  context_.copy_trials.Record(digest_[0] ^ pairs_, single_copy,
                              stopwatch.Elapsed());
  return moved;
}

bool Call::Trim() {
  constexpr int64_t kScratchToKeep = 1 << 20;  // An all-reduce's, on one host.
  if (scratch_.Trim(kScratchToKeep)) routes_version_ = -1;
  staging_.reset();
  // A device's memory can be freed, and its address used for another's.
  return !totals_.uses_device;
}

}  // namespace shardkit::internal
