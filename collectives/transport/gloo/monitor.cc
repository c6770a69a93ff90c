#include "shardkit/collectives/transport/gloo/monitor.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <system_error>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/time/clock.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/collectives/transport/gloo/signal_guard.h"
#include "shardkit/collectives/transport/skeleton.h"

namespace shardkit::internal {
namespace {

constexpr std::chrono::milliseconds kTick{10};

// How long closing waits for a peer that takes nothing, such as a stopped one.
constexpr absl::Duration kNoticePatience = absl::Milliseconds(250);
// How long a failure may take to come round by way of other ranks.
constexpr absl::Duration kNewsPatience = absl::Seconds(1);
constexpr absl::Duration kFarewellPatience = absl::Seconds(2);

Letter NoticeOf(const absl::Status& error) {
  Letter letter;
  letter.kind = Letter::kNotice;
  letter.number = static_cast<uint64_t>(error.code());
  error.message().copy(letter.text.data(), letter.text.size());
  return letter;
}

void PollUntil(absl::Duration patience, absl::FunctionRef<bool()> done) {
  const absl::Time deadline = absl::Now() + patience;
  while (!done() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(1));
  }
}

absl::string_view TextOf(const Letter& letter) {
  return {letter.text.data(), strnlen(letter.text.data(), letter.text.size())};
}

}  // namespace

Monitor::Monitor(Connections& connections, bool tells_launcher)
    : connections_(connections),
      out_of_memory_(absl::AbortedError(absl::StrCat(
          "rank ", connections.rank(), " ran out of memory inside Gloo"))),
      tells_launcher_(tells_launcher),
      skeleton_(SkeletonOf(connections.rank(), connections.size())),
      mailbox_(connections),
      peers_(connections.size()) {
  to_probe_.reserve(peers_.size());
}

Monitor::~Monitor() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  if (!failed()) {
    PollUntil(kFarewellPatience, [&] { return !connections_.HasUnsent(); });
    connections_.Close();
  }
  lock.unlock();
  wake_.notify_all();
  if (thread_.joinable()) thread_.join();
}

absl::Status Monitor::StartThread() {
  try {
    const AllSignalsBlocked inherited_by_the_thread;
    thread_ = std::thread(&Monitor::Run, this);
  } catch (const std::system_error& error) {
    return Fail(CannotStartThread(connections_.rank(), error));
  }
  return absl::OkStatus();
}

absl::Status Monitor::Fail(const absl::Status& error) {
  const SigpipeGuard guard;
  const std::lock_guard lock(mutex_);
  if (failed()) return error_;
  // A peer that failed first has left its reason in the mail.
  IgnoreExceptions([&] { ReadMail(); });
  FailLocked(news_.ok() ? error : news_);
  return error_;
}

absl::Status Monitor::FailForLossOf(int peer) {
  if (!std::binary_search(skeleton_.begin(), skeleton_.end(), peer)) {
    PollUntil(kNewsPatience, [&] { return failed(); });
  }
  const int rank = connections_.rank();
  return Fail(absl::UnavailableError(absl::StrCat(
      "rank ", peer, " has died or left the job: ",
      connections_.IsLinked(peer)
          ? absl::StrCat("its connection to rank ", rank, " closed")
          : absl::StrCat("rank ", rank, " cannot connect to it (",
                         connections_.board().WhyRefused(peer), ")"))));
}

absl::Status Monitor::status() {
  if (!failed()) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  return error_;
}

uint64_t Monitor::Probe(int peer, CallId call) {
  const std::lock_guard lock(mutex_);
  Peer& state = peers_[peer];
  const uint64_t next = state.probes + 1;
  if (state.report.serial == state.probes && !failed()) {
    to_probe_.push_back(peer);
    state.probes = next;
    state.asked = call;
  }
  return next;
}

Monitor::Report Monitor::LatestReport(int peer) {
  const std::lock_guard lock(mutex_);
  return peers_[peer].report;
}

void Monitor::Track(uint64_t channel, const std::atomic<uint64_t>* calls) {
  const std::lock_guard lock(mutex_);
  calls_[channel] = calls;
}

void Monitor::Untrack(uint64_t channel) {
  const std::lock_guard lock(mutex_);
  calls_.erase(channel);
}

void Monitor::SetRespondent(uint64_t channel, Respondent* respondent) {
  const std::lock_guard lock(mutex_);
  if (respondent == nullptr) {
    respondents_.erase(channel);
  } else {
    respondents_[channel] = respondent;
  }
}

uint64_t Monitor::Ask(uint64_t channel, absl::Span<const Question> questions) {
  const SigpipeGuard guard;
  const std::lock_guard lock(mutex_);
  const uint64_t first = questions_asked_;
  for (const Question& question : questions) {
    Letter letter;
    letter.kind = Letter::kQuestion;
    letter.channel = channel;
    letter.number = questions_asked_++;
    std::memcpy(letter.text.data(), &question.words, sizeof(question.words));
    if (!failed()) mailbox_.Send(question.peer, letter);
  }
  return first;
}

bool Monitor::AwaitAnswer(uint64_t serial, Question& question) {
  std::unique_lock lock(mutex_);
  if (!answered_.wait_for(lock, kTick,
                          [&] { return answers_.count(serial) > 0; })) {
    return !connections_.IsOpen(question.peer);
  }
  question.answer = answers_.extract(serial).mapped();
  return true;
}

void Monitor::SendProbes() {
  for (const int peer : to_probe_) {
    const Peer& state = peers_[peer];
    Letter letter;
    letter.kind = Letter::kProbe;
    letter.channel = state.asked.channel;
    letter.number = state.asked.number;
    mailbox_.Send(peer, letter);
  }
  to_probe_.clear();
}

void Monitor::ReadMail() {
  mailbox_.Collect([&](int peer, const Letter& letter) { Read(peer, letter); });
}

void Monitor::Read(int peer, const Letter& letter) {
  Peer& state = peers_[peer];
  switch (letter.kind) {
    case Letter::kProbe: {
      if (failed()) break;
      const auto calls = calls_.find(letter.channel);
      Letter report;
      report.kind = Letter::kReport;
      report.entered =
          calls != calls_.end() && calls->second->load() >= letter.number;
      report.waiting = waiters_.load(std::memory_order_relaxed) > 0;
      report.channel =
          static_cast<uint32_t>(awaited_.load(std::memory_order_relaxed));
      report.number = progress_.load(std::memory_order_relaxed);
      mailbox_.Send(peer, report);
      break;
    }
    case Letter::kReport:
      state.report = {state.probes,   state.asked,
                      letter.entered, letter.waiting,
                      letter.number,  static_cast<int>(letter.channel)};
      break;
    case Letter::kQuestion: {
      if (failed()) break;
      Question::Words words;
      std::memcpy(&words, letter.text.data(), sizeof(words));
      Letter answer;
      answer.kind = Letter::kAnswer;
      answer.number = letter.number;
      if (const auto found = respondents_.find(letter.channel);
          found != respondents_.end()) {
        answer.channel = found->second->Respond(peer, words);
      }
      mailbox_.Send(peer, answer);
      break;
    }
    case Letter::kAnswer:
      answers_[letter.number] = letter.channel;
      answered_.notify_all();
      break;
    case Letter::kNotice:
      state.failed = true;
      news_.Update(absl::Status(static_cast<absl::StatusCode>(letter.number),
                                TextOf(letter)));
      break;
  }
}

void Monitor::FailLocked(const absl::Status& error) {
  error_ = error;
  failed_.store(true, std::memory_order_release);
  // Every rank repeats the notice, so each peer in the skeleton has the first
  // cause before it sees this rank's connection close.
  const Letter notice = NoticeOf(error);
  try {
    for (const int peer : skeleton_) mailbox_.Send(peer, notice);
    if (tells_launcher_ && absl::IsUnavailable(error))
      launcher_.ReportLostPeer();
    std::vector<int> told = skeleton_;
    PollUntil(kNoticePatience, [&] {
      ReadMail();
      if (told.size() == skeleton_.size() && SkeletonHasGap())
        TellOtherLinks(notice, told);
      return AllKnow(told);
    });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The peers still see the connections close, though without the cause.
  }
  connections_.Close();
}

// Whether a peer in it has gone without passing the news on.
bool Monitor::SkeletonHasGap() {
  return std::any_of(skeleton_.begin(), skeleton_.end(), [&](int peer) {
    return !peers_[peer].failed && !connections_.IsOpen(peer);
  });
}

void Monitor::TellOtherLinks(const Letter& notice, std::vector<int>& told) {
  const Switchboard& board = connections_.board();
  for (int i = 0; i < board.num_links(); ++i) {
    const int peer = board.linked_peer(i);
    if (std::binary_search(skeleton_.begin(), skeleton_.end(), peer)) continue;
    told.push_back(peer);
    mailbox_.Send(peer, notice);
  }
}

bool Monitor::AllKnow(absl::Span<const int> peers) {
  return std::all_of(peers.begin(), peers.end(), [&](int peer) {
    return peers_[peer].failed || !connections_.IsOpen(peer);
  });
}

void Monitor::Run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    try {
      if (!failed()) {
        SendProbes();
        ReadMail();
        if (const absl::Status stuck = connections_.board().status();
            !stuck.ok()) {
          news_.Update(absl::AbortedError(stuck.message()));
        }
        if (!news_.ok()) FailLocked(news_);
      }
    } catch (const std::bad_alloc&) {
      // The mail may now be incomplete, so the job cannot go on.
      FailLocked(out_of_memory_);
    }
    connections_.Tick();
    wake_.wait_for(lock, kTick);
  }
}

}  // namespace shardkit::internal
