#include "shardkit/collectives/record/recorder.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/environment.h"
#include "shardkit/base/process_id.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::internal {

Recorder& Recorder::Get() { return OfThisProcess<Recorder>(); }

void Recorder::Add(Source* source) {
  const std::lock_guard turn(turn_);
  const std::lock_guard lock(mutex_);
  if (sources_.empty()) {
    directory_ = RecordDirectory::FromEnvironment();
    request_ = directory_.LatestRequest();
  }
  // So that nothing can fail once the thread has started.
  sources_.reserve(sources_.size() + 1);
  if (!thread_.joinable() && !directory_.path().empty()) {
    try {
      const AllSignalsBlocked inherited_by_the_thread;
      thread_ = std::thread(&Recorder::Watch, this);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // Failures are still recorded, and a reader says whose record it lacks.
    }
  }
  is_watching_ = thread_.joinable();
  sources_.push_back(source);
}

void Recorder::Remove(Source* source) {
  const std::lock_guard turn(turn_);
  std::unique_lock lock(mutex_);
  if (sources_.size() == 1 && is_stale_) Write();
  sources_.erase(std::find(sources_.begin(), sources_.end(), source));
  if (!sources_.empty()) return;
  lock.unlock();
  emptied_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Recorder::NoteFailure() {
  const std::lock_guard lock(mutex_);
  is_stale_ = true;
  WriteIfDue();
}

bool Recorder::AskEveryone() {
  is_to_ask_ = true;
  return is_watching_;
}

void Recorder::WriteIfDue() {
  bool ended = false;
  for (Source* source : sources_) ended |= source->HasJustEnded();
  if (ended || (is_stale_ && absl::Now() > written_ + absl::Milliseconds(750)))
    Write();
}

void Recorder::Write() {
  if (directory_.path().empty()) return;
  const bool is_first = written_ == absl::InfinitePast();
  written_ = absl::Now();
  is_stale_ = false;
  const absl::Status status = CatchExceptions([&] {
    if (is_first) directory_.Prune();
    std::string json = absl::StrFormat(
        R"({"format":1,"host":%s,"pid":%d,"time":%.3f,"groups":[)",
        QuoteJson(HostName()), getpid(),
        absl::ToDoubleSeconds(written_ - absl::UnixEpoch()));
    for (const Source* source : sources_)
      absl::StrAppend(&json, source == sources_.front() ? "\n" : ",\n",
                      source->ToJson());
    return directory_.Write(json + "]}\n");
  });
  if (status.ok() || status == OutOfMemory() ||
      std::exchange(has_warned_, true))
    return;
  absl::FPrintF(stderr,
                "shardkit: warning: the last calls are not recorded: %s; set "
                "SHARDKIT_RECORDS to a directory, or to 0\n",
                status.message());
}

void Recorder::Watch() {
  constexpr std::chrono::milliseconds kPeriod{250};
  std::unique_lock lock(mutex_);
  while (!emptied_.wait_for(lock, kPeriod, [&] { return sources_.empty(); })) {
    WriteIfDue();
    if (is_to_ask_.exchange(false))
      CatchExceptions([&] { return directory_.Request(); }).IgnoreError();
    const int64_t request = directory_.LatestRequest();
    if (std::exchange(request_, request) != request && request != 0) Write();
  }
}

}  // namespace shardkit::internal
