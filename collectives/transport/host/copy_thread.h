#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_HOST_COPY_THREAD_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_HOST_COPY_THREAD_H_

#include <condition_variable>
#include <mutex>
#include <thread>

namespace shardkit::internal {

class LocalCopies;

// A group's second thread for copies within the rank. It is started when a call
// that wants it is first prepared, and sleeps in between.
class CopyThread {
 public:
  ~CopyThread();

  // Returns whether the thread runs. Without it calls are only slower. Any
  // thread may call this.
  bool EnsureStarted();

  // The thread works on `copies` until none are left, which Join waits for.
  void Help(LocalCopies& copies);
  void Join();

 private:
  void Run();

  std::mutex mutex_;
  std::condition_variable changed_;
  LocalCopies* work_ = nullptr;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_HOST_COPY_THREAD_H_
