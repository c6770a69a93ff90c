#include "shardkit/collectives/transport/in_process/scheduler.h"

#include <numeric>
#include <thread>
#include <utility>

#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {

void Scheduler::Run(absl::FunctionRef<void(int rank)> body) {
  runnable_.resize(ranks_.size());
  std::iota(runnable_.begin(), runnable_.end(), 0);
  std::vector<std::thread> threads;
  threads.reserve(ranks_.size());
  for (const int rank : runnable_) {
    threads.emplace_back([this, body, rank] {
      AwaitTurn(rank);
      body(rank);
      PassOn();
    });
  }
  PassOn();
  for (std::thread& thread : threads) thread.join();
}

void Scheduler::MaybeYield(int rank) {
  if (runnable_.empty() || !OneIn(8)) return;
  runnable_.push_back(rank);
  PassOn();
  AwaitTurn(rank);
}

absl::Status Scheduler::Await(int rank, absl::FunctionRef<bool()> done) {
  MaybeYield(rank);
  while (true) {
    SHARDKIT_RETURN_IF_ERROR(error_);
    if (done()) return absl::OkStatus();
    ranks_[rank].blocked = true;
    PassOn();
    AwaitTurn(rank);
  }
}

void Scheduler::Wake(int rank) {
  if (std::exchange(ranks_[rank].blocked, false)) runnable_.push_back(rank);
}

absl::Status Scheduler::Fail(const absl::Status& error) {
  error_.Update(error);
  for (size_t rank = 0; rank < ranks_.size(); ++rank)
    Wake(static_cast<int>(rank));
  return error_;
}

void Scheduler::PassOn() {
  if (runnable_.empty()) {
    std::vector<int> blocked;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (ranks_[rank].blocked) blocked.push_back(static_cast<int>(rank));
    }
    if (blocked.empty()) return;
    Fail(absl::DeadlineExceededError("deadlock: " + RankList(blocked) +
                                     " would wait forever"))
        .IgnoreError();
  }
  std::swap(runnable_[random_() % runnable_.size()], runnable_.back());
  const int next = runnable_.back();
  runnable_.pop_back();
  {
    const std::lock_guard lock(mutex_);
    running_ = next;
  }
  ranks_[next].chosen.notify_one();
}

void Scheduler::AwaitTurn(int rank) {
  std::unique_lock lock(mutex_);
  ranks_[rank].chosen.wait(lock, [&] { return running_ == rank; });
}

}  // namespace shardkit::internal
