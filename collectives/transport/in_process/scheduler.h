#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_SCHEDULER_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_SCHEDULER_H_

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace shardkit::internal {

// Runs each rank on a thread of its own, but only one at a time, and picks the
// next one at random. So a seed fixes the order of all events, the ranks'
// shared state needs no locks, and a deadlock is seen at once instead of by a
// timeout.
//
// Apart from Run, only the running rank may call these.
class Scheduler {
 public:
  Scheduler(int size, uint64_t seed) : random_(seed), ranks_(size) {}

  // Returns when `body` has returned on every rank.
  void Run(absl::FunctionRef<void(int rank)> body);

  // True about once in `n` times.
  bool OneIn(uint64_t n) { return random_() % n == 0; }

  // May let other ranks run first.
  void MaybeYield(int rank);

  // Lets others run until `done`, which is checked after each Wake of this
  // rank. Returns an error if the job fails first, as it does when no rank can
  // run.
  absl::Status Await(int rank, absl::FunctionRef<bool()> done);
  void Wake(int rank);

  // Ends the job. Returns the first error, which is kept.
  absl::Status Fail(const absl::Status& error);
  const absl::Status& status() const { return error_; }

 private:
  struct Rank {
    bool blocked = false;
    std::condition_variable chosen;
  };

  // Hands over to a random runnable rank, if any rank is left.
  void PassOn();
  void AwaitTurn(int rank);

  std::mt19937_64 random_;
  std::vector<Rank> ranks_;
  std::vector<int> runnable_;  // Without the running rank.
  absl::Status error_;
  std::mutex mutex_;
  int running_ = -1;  // Guarded by the mutex.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_SCHEDULER_H_
