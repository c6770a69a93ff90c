#include "shardkit/shard/sync/bridge/audience.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/interruption.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/internal/share_metadata.h"

namespace shardkit::internal {
namespace {

// For a message of the bridge's group, whose ranks are those of both sides.
std::string WithRankHint(absl::string_view message, const Invitation& terms) {
  return absl::StrCat(message, " (its ranks count from ", terms.trainer_ranks,
                      " here)");
}

}  // namespace

absl::Status Audience::Listen(Endpoint& endpoint) {
  if (trainer_.leads()) {
    SHARDKIT_ASSIGN_OR_RETURN(lobby_, Lobby::Open(endpoint));
  }
  return absl::OkStatus();
}

absl::Status Audience::Serve(absl::string_view operation, Service service,
                             PublishReport& report) {
  const absl::Time deadline = absl::Now() + timeout_;
  const absl::StatusOr<std::string> invitations = trainer_.FromLeader(
      operation, CatchExceptions([&] { return CallApplicants(); }));
  absl::Status status = invitations.status();
  if (status.ok()) {
    const absl::Status begun =
        CatchExceptions([&] { return BeginAll(*invitations, service); });
    AwaitAll(deadline);
    status = DropFailed(operation, begun, report);
  }
  // The engines may have missed a version, so they must join again.
  if (!status.ok()) engines_.clear();
  return status;
}

absl::StatusOr<std::string> Audience::CallApplicants() {
  constexpr absl::Duration kTimeToAnswer = absl::Seconds(2);
  std::string text;
  if (lobby_ == nullptr) return text;
  const Invitation terms{"", 0, trainer_.group.size(),
                         trainer_.group.communicator().options().chunk_bytes};
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::vector<Invitation> admitted,
      lobby_->Admit(terms, kMaxEngines - size(),
                    std::min(kTimeToAnswer, timeout_ / 2)));
  for (const Invitation& invitation : admitted)
    AppendText(text, invitation.ToString());
  return text;
}

absl::Status Audience::BeginAll(absl::string_view invitations,
                                Service service) {
  for (MetadataReader reader(invitations); !reader.done();) {
    SHARDKIT_ASSIGN_OR_RETURN(Invitation invitation,
                              Invitation::Parse(reader.Text()));
    engines_.emplace_back(trainer_, std::move(invitation), ++admitted_);
  }
  for (Engine& engine : engines_) {
    engine.progress = Bridge::kUntouched;
    engine.bridge.Begin([&engine, service] {
      if (!engine.joined)
        SHARDKIT_RETURN_IF_ERROR(
            engine.bridge.JoinAsTrainer(engine.invitation));
      engine.joined = true;
      return service(engine.bridge, engine.progress);
    });
  }
  return absl::OkStatus();
}

void Audience::AwaitAll(absl::Time deadline) {
  constexpr absl::Duration kSlice = absl::Milliseconds(20);
  for (Engine& engine : engines_) {
    const Work& work = engine.bridge.work();
    while (!work.WaitFor(std::min(kSlice, deadline - absl::Now())) &&
           !engine.late) {
      engine.late = absl::Now() >= deadline || gave_up_ ||
                    InterruptionScope::CallerGivesUp();
      if (engine.late)
        engine.bridge.Cancel(
            "the engine was too slow for the publisher's timeout");
    }
  }
  for (const Engine& engine : engines_)
    engine.bridge.work().Wait().IgnoreError();
}

absl::Status Audience::DropFailed(absl::string_view operation,
                                  const absl::Status& begun,
                                  PublishReport& report) {
  // For each engine, whether it failed and then how far it came.
  std::array<int32_t, size_t{2} * kMaxEngines> outcomes{};
  size_t count = 0;
  for (const Engine& engine : engines_) {
    outcomes[count++] =
        engine.late || !engine.bridge.work().Wait().ok() ? 1 : 0;
    outcomes[count++] = engine.progress;
  }
  SHARDKIT_RETURN_IF_ERROR(
      trainer_.Greatest(operation, begun, {outcomes.data(), count}));
  const int32_t* outcome = outcomes.data();
  for (auto engine = engines_.begin(); engine != engines_.end(); outcome += 2) {
    const bool whole = outcome[1] == Bridge::kWhole;
    report.delivered += whole ? 1 : 0;
    if (outcome[0] != 0 && !whole) {
      IgnoreExceptions(
          [&] { report.warnings.push_back(WarningAbout(*engine)); });
    }
    if (whole) IgnoreExceptions([&] { WarnOfStaging(*engine, report); });
    engine = outcome[0] != 0 ? engines_.erase(engine) : std::next(engine);
  }
  return absl::OkStatus();
}

void Audience::WarnOfStaging(Engine& engine, PublishReport& report) {
  if (!engine.joined || engine.warned_of_staging) return;
  const std::string why = engine.bridge.WhyDeviceDataIsStaged();
  if (why.empty()) return;
  report.warnings.push_back(absl::StrCat(
      "engine ", engine.number,
      " is served slowly: ", WithRankHint(why, engine.invitation)));
  engine.warned_of_staging = true;
}

std::string Audience::WarningAbout(const Engine& engine) const {
  const absl::Status error = engine.bridge.work().Wait();
  return absl::StrCat(
      "engine ", engine.number,
      engine.joined ? " was dropped: " : " could not join: ",
      engine.late  ? absl::StrCat("it was not done within the timeout of ",
                                  absl::FormatDuration(timeout_))
      : error.ok() ? "it failed on another of the trainer's ranks"
                   : WithRankHint(error.message(), engine.invitation));
}

}  // namespace shardkit::internal
