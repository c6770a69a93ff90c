#ifndef SHARDKIT_BASE_PROCESS_ID_H_
#define SHARDKIT_BASE_PROCESS_ID_H_

#include <sys/types.h>

#include <atomic>
#include <memory>

namespace shardkit::internal {

// As getpid, but with no system call, for telling a forked child from its
// parent in every call.
pid_t ProcessId();

// For a pointer to something with threads. A forked child has none of them, and
// must leave it alone.
struct DeleteInOwnProcess {
  template <typename T>
  void operator()(T* object) const {
    if (process == ProcessId()) delete object;
  }
  pid_t process = ProcessId();
};

// The process's one T, which is never destroyed. A forked child gets a new one,
// since its parent's may have had a thread or a held lock.
template <typename T>
T& OfThisProcess() {
  struct Instance {
    pid_t process = ProcessId();
    Instance* parents = nullptr;  // For leak checkers.
    T value;
  };
  static std::atomic<Instance*> latest{nullptr};
  Instance* known = latest.load();
  while (known == nullptr || known->process != ProcessId()) {
    auto made = std::make_unique<Instance>();
    made->parents = known;
    if (latest.compare_exchange_strong(known, made.get()))
      known = made.release();
  }
  return known->value;
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_PROCESS_ID_H_
