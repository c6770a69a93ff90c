#ifndef SHARDKIT_COLLECTIVES_CALL_PAIR_LINES_H_
#define SHARDKIT_COLLECTIVES_CALL_PAIR_LINES_H_

// Where a group's sends and receives travel.
//
// Blocking ones share the group's line with the collectives. That needs no
// set-up, and a mistake meets the other rank's vote at once. But a started one
// must not hold that line, so the first of them *separates* its pair of ranks.
// From then on the pair has a line for each direction, which carries all its
// sends and receives, blocking or not.
//
// The peer may be computing then, or already waiting on the shared line. So its
// transport is asked to separate, and answers whether it has begun one more
// call there than this rank. If so, this rank votes in that call only to call
// it off, and the peer makes it again on the pair's line.

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/collectives/call/line.h"
#include "shardkit/collectives/transport/question.h"

namespace shardkit::internal {

// Thread-safe. Peers are group ranks, and `sends` is this rank's part.
class PairLines final : private Respondent {
 public:
  // The arguments, which must outlive this, are those of the `shared` line.
  PairLines(Line& shared, uint64_t id, const std::vector<int>& members,
            const GroupOptions& options);
  ~PairLines();

  // Null until it has been opened.
  Line* Find(int peer, bool sends) const {
    return pairs_[peer].lines[sends].load(std::memory_order_acquire);
  }

  void ForEachLine(absl::FunctionRef<void(const Line&)> visit) const;

  // Queues a started call. An error has not reached the peer.
  absl::StatusOr<std::shared_ptr<Task>> Push(int peer, bool sends,
                                             Task::Body& body);

  // Makes a blocking call, as Line::Run, wherever it belongs. This thread has
  // entered the shared line.
  Line::Outcome RunBlocking(Operation& operation, Call* prepared, Note& note,
                            const Stopwatch& began);

 private:
  struct Pair {
    // Twice the calls begun on the shared line, plus kSeparated.
    std::atomic<uint64_t> state{0};
    std::atomic<bool> must_separate{false};
    std::atomic<bool> called_off{false};  // The latest of those calls.
    // The number of the blocking call that is on each line, or 0.
    std::array<std::atomic<uint64_t>, 2> blocked_in{};
    // Whether that call has crossed with the peer's, which is waiting for us.
    std::atomic<bool> crossed{false};
    std::array<std::atomic<Line*>, 2> lines{};  // Owned.
  };
  static constexpr uint64_t kSeparated = 1;

  enum class Topic : uint8_t { kSeparate, kStalled };
  enum Verdict : uint8_t { kNothing, kCalledOff, kCrossed, kInCollective };

  // May throw std::bad_alloc.
  Line& Open(int peer, bool sends);
  bool AwaitsSeparation(int peer) const;
  // For a thread that holds the shared line's queue.
  void Separate();
  // For a thread that has entered the shared line. A failure ends the group.
  void SeparateThoseThatMust();
  absl::Status AskToSeparate();
  Line::Outcome RunBlockingOnOwnLine(Operation& operation, Note& note);
  uint64_t Respond(int asker, const Question::Words& words) override;

  // In pair_referee.cc. A blocking call on a pair's line meets no vote if its
  // peer makes the wrong call. So while one is stalled, a thread asks the peer.
  void EnsureReferee();
  void Referee();
  absl::Status Investigate(int peer, bool sends, uint64_t number);
  Verdict Judge(int asker, const Question::Words& words);
  void RefuseCrossedCall(int peer, bool sends);
  uint64_t CallsBegun(int peer, bool sends) const;
  bool NoneIsStarted() const;

  Line& shared_;
  const uint64_t id_;
  const std::vector<int>& members_;
  const GroupOptions& options_;
  std::vector<Pair> pairs_;  // By peer.

  std::mutex mutex_;
  std::condition_variable closing_changed_;
  bool closing_ = false;
  std::thread referee_;  // Made by a thread that has entered the shared line.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_PAIR_LINES_H_
