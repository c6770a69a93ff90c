#include "shardkit/collectives/transport/gloo/stall_watch.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/interruption.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

constexpr absl::Duration kLongestCountedGap = absl::Milliseconds(100);
constexpr absl::Duration kProbePeriod = absl::Milliseconds(100);
constexpr absl::Duration kCensusPatience = absl::Milliseconds(500);
constexpr size_t kMaxRanksInCensus = 64;

// Far more than a probe and its answer take.
constexpr uint64_t kLeastTraffic = 8 << 10;

}  // namespace

StallWatch::StallWatch(Connections& connections, Monitor& monitor,
                       const GroupOptions& options, CallState& call, int peer,
                       bool arrival, WaitObserver* observer)
    : connections_(connections),
      monitor_(monitor),
      options_(options),
      call_(call),
      peer_(peer),
      arrival_(arrival),
      observer_(observer),
      checked_(std::chrono::steady_clock::now()) {
  monitor_.NoteWaiting(+1);
}

StallWatch::~StallWatch() {
  monitor_.NoteWaiting(-1);
  monitor_.NoteAwaited(-1);
}

absl::Status StallWatch::Check() {
  SHARDKIT_RETURN_IF_ERROR(monitor_.status());
  if (InterruptionScope::CallerGivesUp()) {
    return monitor_.Fail(absl::AbortedError(
        absl::StrCat("rank ", connections_.rank(), " was interrupted")));
  }
  const auto now = std::chrono::steady_clock::now();
  const absl::Duration gap =
      std::min(absl::FromChrono(now - checked_), kLongestCountedGap);
  checked_ = now;
  silence_ += gap;
  since_probe_ += gap;

  Listen();
  if (CallIsDoomed()) return monitor_.FailForLossOf(gone_);
  if (since_probe_ >= std::min(kProbePeriod, options_.progress_timeout / 4)) {
    since_probe_ = absl::ZeroDuration();
    WatchTraffic();
    if (arrival_ && gone_ < 0) LookForGoneMember();
    monitor_.Probe(peer_, call_.id);
  }
  if (silence_ >= options_.progress_timeout) {
    return monitor_.Fail(absl::DeadlineExceededError(
        absl::StrCat("rank ", peer_, " is stopped, stuck or cut off: rank ",
                     connections_.rank(), " saw no progress from it for ",
                     absl::FormatDuration(options_.progress_timeout))));
  }
  if (arrival_) {
    call_.waited_for_arrival += gap;
    if (call_.waited_for_arrival >= options_.arrival_timeout) {
      return monitor_.Fail(absl::DeadlineExceededError(absl::StrCat(
          RankList(Missing()), " did not enter the call that rank ",
          connections_.rank(), " made within the arrival timeout of ",
          absl::FormatDuration(options_.arrival_timeout))));
    }
    monitor_.NoteAwaited(Culprit());
  }
  GiveNoticeIfDue();
  return absl::OkStatus();
}

// Before a peer enters the call, any answer is a sign of life. Afterwards it
// has to be moving data, or waiting for a rank that it watches in turn.
void StallWatch::Listen() {
  const Monitor::Report report = monitor_.LatestReport(peer_);
  if (report.serial == report_.serial) return;
  if (arrival_ || report.waiting || report.progress != report_.progress) {
    silence_ = absl::ZeroDuration();
  }
  report_ = report;
  traffic_.reset();
}

// Bytes on the connection are a sign of life too, since on a slow link the
// answer to a probe queues behind the data.
void StallWatch::WatchTraffic() {
  const uint64_t traffic = connections_.Traffic(peer_);
  if (traffic_ && traffic < *traffic_ + kLeastTraffic) return;
  if (traffic_) silence_ = absl::ZeroDuration();
  traffic_ = traffic;
}

// Whether some member has gone without taking part in this call. A closed
// connection alone does not show that, since a member may leave once it has
// finished. But nobody can finish before all have entered. So it is shown if,
// after the connection closed, the peer still reports that it has not entered.
bool StallWatch::CallIsDoomed() {
  // A peer that has finished, and dropped the subgroup, says the same. But then
  // our message is complete, and only an interruption can have hidden that.
  constexpr int kChecksToBeSure = 3;
  return gone_ >= 0 && Answers(report_, gone_serial_) && !report_.entered &&
         ++doomed_checks_ >= kChecksToBeSure;
}

void StallWatch::LookForGoneMember() {
  for (const int member : call_.members) {
    if (member == connections_.rank() || connections_.IsOpen(member)) continue;
    gone_ = member;
    gone_serial_ = monitor_.Probe(peer_, call_.id);
    break;
  }
}

void StallWatch::GiveNoticeIfDue() {
  const absl::Duration waited = arrival_ ? call_.waited_for_arrival : silence_;
  const absl::Duration due = std::max(options_.notice_after, 2 * call_.noticed);
  if (observer_ == nullptr) return;
  observer_->NoteStillWaiting();
  if (waited < due) return;
  call_.noticed = due;
  observer_->NoteLongWait(due, arrival_ ? Missing() : std::vector<int>{peer_});
}

// The peer, or the rank for which it is waiting in this same call.
int StallWatch::Culprit() const {
  const bool passes_on = !call_.members.empty() && Answers(report_, 1) &&
                         report_.entered && report_.awaited >= 0;
  return passes_on ? report_.awaited : peer_;
}

// The peer may only be waiting for others, so ask everyone. In a large group,
// that would have every rank connect to every other.
std::vector<int> StallWatch::Missing() {
  if (call_.members.size() > kMaxRanksInCensus) return {Culprit()};
  std::map<int, uint64_t> unanswered;
  for (const int member : call_.members) {
    if (member != connections_.rank()) {
      unanswered[member] = monitor_.Probe(member, call_.id);
    }
  }
  std::vector<int> missing;
  const absl::Time deadline = absl::Now() + kCensusPatience;
  while (!unanswered.empty() && !monitor_.failed() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(10));
    for (auto it = unanswered.begin(); it != unanswered.end();) {
      const Monitor::Report report = monitor_.LatestReport(it->first);
      if (Answers(report, it->second)) {
        if (!report.entered) missing.push_back(it->first);
        it = unanswered.erase(it);
      } else {
        monitor_.Probe(it->first, call_.id);
        ++it;
      }
    }
  }
  for (const auto& [member, serial] : unanswered) missing.push_back(member);
  if (missing.empty()) missing.push_back(peer_);
  std::sort(missing.begin(), missing.end());
  return missing;
}

bool StallWatch::Answers(const Monitor::Report& report, uint64_t serial) const {
  return report.serial >= serial && report.call.channel == call_.id.channel &&
         report.call.number == call_.id.number;
}

}  // namespace shardkit::internal
