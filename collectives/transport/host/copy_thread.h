#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_HOST_COPY_THREAD_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_HOST_COPY_THREAD_H_

#include <condition_variable>
#include <mutex>
#include <thread>

namespace shardkit::internal {

class LocalCopies;

// A group's second thread for copies within the rank.
//
// A prepared run must not allocate, so it wakes a thread that the group keeps.
// A plain call starts one of its own, which measures up to a tenth faster when
// the threads outnumber the cores.
class CopyThread {
 public:
  ~CopyThread();

  // Starts the thread that is kept, and returns whether it runs. Any thread may
  // call this.
  bool EnsureKept();

  // Has the kept thread, or a new one, work on `copies` until none are left,
  // which Join waits for. If a new one cannot start, the caller does them all.
  void Help(LocalCopies& copies, bool with_kept_thread);
  void Join();

 private:
  void Run();

  std::mutex mutex_;
  std::condition_variable changed_;
  LocalCopies* work_ = nullptr;
  bool stopping_ = false;
  std::thread kept_;
  std::thread temporary_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_HOST_COPY_THREAD_H_
