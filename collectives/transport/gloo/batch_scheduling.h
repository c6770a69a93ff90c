#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_BATCH_SCHEDULING_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_BATCH_SCHEDULING_H_

#include <sched.h>

namespace shardkit::internal {

// A thread that is started while this lives gets its usual share of a core, but
// does not take the core from another thread when it wakes.
//
// Gloo's I/O thread needs that. If it finds a connection locked, it calls
// epoll_wait again at once. So where it has displaced the lock's holder, it
// spins for a whole time slice.
//
// A policy that the user chose is left alone, and a refusal only costs time.
class BatchScheduling {
 public:
  BatchScheduling()
      : changed_(sched_getscheduler(0) == SCHED_OTHER && Set(SCHED_BATCH)) {}
  ~BatchScheduling() {
    if (changed_) Set(SCHED_OTHER);
  }
  BatchScheduling(const BatchScheduling&) = delete;
  BatchScheduling& operator=(const BatchScheduling&) = delete;

 private:
  static bool Set(int policy) {
    const sched_param no_priority = {};
    return sched_setscheduler(0, policy, &no_priority) == 0;
  }

  const bool changed_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_BATCH_SCHEDULING_H_
