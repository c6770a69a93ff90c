#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_MONITOR_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_MONITOR_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/collectives/rendezvous/launcher_line.h"
#include "shardkit/collectives/transport/gloo/connections.h"
#include "shardkit/collectives/transport/gloo/mailbox.h"
#include "shardkit/collectives/transport/question.h"

namespace shardkit::internal {

// Names a call: the `number`th collective one on a channel.
struct CallId {
  uint64_t channel = 0;
  uint64_t number = 0;
};

// The health of the job as one rank sees it. A thread answers peers' probes,
// even while the program computes, spreads the first failure to all ranks along
// the skeleton, or all links where that has a gap, and ticks the connections so
// that no wait blocks for long. Thread-safe.
class Monitor {
 public:
  // A peer's answer to a probe.
  struct Report {
    uint64_t serial = 0;  // Of the probe. Serials ascend from 1 for each peer.
    CallId call;
    bool entered = false;   // It has entered `call`.
    bool waiting = false;   // It is waiting for some rank itself.
    uint64_t progress = 0;  // Changes as long as it moves data.
    int awaited = -1;       // As its latest NoteAwaited said.
  };

  Monitor(Connections& connections, bool tells_launcher);

  // Lets queued bytes leave, then closes the connections.
  ~Monitor();

  absl::Status StartThread();

  // Tells the peers and closes the connections, unless that has been done.
  // Returns the first error, and only once the connections are closed.
  absl::Status Fail(const absl::Status& error);

  // Fails because `peer`'s connection has closed, with the cause that it or
  // another rank gave, if any.
  absl::Status FailForLossOf(int peer);

  absl::Status FailForLackOfMemory() { return Fail(out_of_memory_); }

  bool failed() const { return failed_.load(std::memory_order_acquire); }

  // Waits for a failure that is under way, so an error implies that the
  // connections are closed.
  absl::Status status();

  // Has the thread ask `peer` about `call`, unless an earlier probe is still
  // unanswered. Returns the lowest serial that a probe made from now on can
  // have. Allocates nothing.
  uint64_t Probe(int peer, CallId call);
  Report LatestReport(int peer);

  // This rank's side of the reports. `calls` counts a channel's collective
  // calls and must stay valid until it is untracked.
  void Track(uint64_t channel, const std::atomic<uint64_t>* calls);
  void Untrack(uint64_t channel);
  // Threads may lose each other's counts, since only a change matters.
  void NoteProgress() {
    progress_.store(progress_.load(std::memory_order_relaxed) + 1,
                    std::memory_order_relaxed);
  }
  void NoteWaiting(int change) {
    waiters_.fetch_add(change, std::memory_order_relaxed);
  }

  // The rank that holds this one up, directly or through others, or -1.
  void NoteAwaited(int rank) {
    awaited_.store(rank, std::memory_order_relaxed);
  }

  // As for Transport.
  void SetRespondent(uint64_t channel, Respondent* respondent);

  // Sends the questions, whose serials ascend from the one that it returns.
  uint64_t Ask(uint64_t channel, absl::Span<const Question> questions);

  // Waits for about 10 ms. Returns true if the answer has come, or its peer has
  // gone.
  bool AwaitAnswer(uint64_t serial, Question& question);

 private:
  struct Peer {
    uint64_t probes = 0;
    CallId asked;
    Report report;
    bool failed = false;
  };

  // These need `mutex_`.
  void SendProbes();
  void ReadMail();
  void Read(int peer, const Letter& letter);
  void FailLocked(const absl::Status& error);
  bool SkeletonHasGap();
  void TellOtherLinks(const Letter& notice, std::vector<int>& told);
  bool AllKnow(absl::Span<const int> peers);

  void Run();

  Connections& connections_;
  const absl::Status out_of_memory_;
  const bool tells_launcher_;
  const LauncherLine launcher_;
  const std::vector<int> skeleton_;
  std::atomic<bool> failed_{false};
  std::atomic<uint64_t> progress_{0};
  std::atomic<int> waiters_{0};
  std::atomic<int> awaited_{-1};

  std::mutex mutex_;
  std::condition_variable wake_;
  Mailbox mailbox_;
  std::vector<Peer> peers_;
  std::vector<int> to_probe_;
  std::map<uint64_t, const std::atomic<uint64_t>*> calls_;
  std::map<uint64_t, Respondent*> respondents_;
  uint64_t questions_asked_ = 0;
  std::map<uint64_t, uint64_t> answers_;  // By serial.
  std::condition_variable answered_;
  absl::Status news_;  // The first failure that the mail has brought.
  absl::Status error_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_MONITOR_H_
