#ifndef SHARDKIT_COLLECTIVES_RECORD_CALL_LOG_H_
#define SHARDKIT_COLLECTIVES_RECORD_CALL_LOG_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "shardkit/base/stopwatch.h"
#include "shardkit/collectives/operation/operation.h"

namespace shardkit::internal {

// One call, as a log gives it back.
struct LoggedCall {
  // Among its line's collective calls, or among the others.
  uint64_t number = 0;
  uint64_t repeats = 0;  // How many like it came just before it.
  std::string operation;
  std::string about;  // Its label, or else its tensors.
  std::optional<int> partner;
  bool sends = false;
  uint64_t digest = 0;  // Of what ranks must agree on, or 0 if it has no vote.
  int64_t bytes = 0;    // Sent and received.
  absl::Duration age;
  bool in_background = false;  // If it has had to wait, nobody waited for it.
  std::optional<absl::StatusCode> outcome;  // None while it is under way.
};

// The last calls of one line, in a fixed ring. The thread that is in a call
// writes it, with no lock and no allocation, and any thread may read it.
class CallLog {
 public:
  static constexpr size_t kCalls = 64;

  CallLog() = default;
  CallLog(const CallLog&) = delete;
  CallLog& operator=(const CallLog&) = delete;

  // What is known of a call once it is prepared.
  struct Facts {
    uint64_t digest = 0;
    int64_t bytes = 0;
    const std::string* tensors = nullptr;
  };

  void Begin(const Operation& operation, const Stopwatch& began);

  // These concern the latest call.
  void Describe(const Facts& facts);
  void SetInBackground(bool is) {
    state_ = is ? state_ | kInBackground : state_ & ~kInBackground;
    Put(latest_->state, state_);
  }
  void End(absl::StatusCode outcome) {
    if (outcome != absl::StatusCode::kOk) repeatable_ = 0;
    Put(latest_->state, state_ | (1 + static_cast<uint64_t>(outcome)));
  }

  // Does what Begin and Describe would, if the latest call was a collective
  // just like this one and succeeded. They then share an entry, which is
  // quicker.
  bool Repeat(const Facts& facts, const Stopwatch& began) {
    if (repeatable_ != facts.digest + facts.bytes) return false;
    state_ += uint64_t{1} << kStateBits;
    Put(latest_->began, began.start());
    Put(latest_->state, state_);
    return true;
  }

  LoggedCall Latest() const {
    return Read(latest_ - entries_.data()).value_or(LoggedCall());
  }

  // Forgets the calls so far, and numbers the next as 1.
  void Clear();

  // In no order. A call that is being overwritten is left out.
  std::vector<LoggedCall> ReadAll() const;

 private:
  using Word = std::atomic<uint64_t>;

  static constexpr int kStateBits = 8;
  static constexpr uint64_t kDescribed = 1 << 7;
  static constexpr uint64_t kInBackground = 1 << 6;

  struct alignas(64) Entry {
    // The call's serial among all of this line, those two flags, and 1 more
    // than its status code once it has one. It is 0 while the rest is changing.
    Word state{0};
    Word began{0};
    Word skipped{0};  // The earlier calls that its number does not count.
    Word partner{0};
    Word digest{0};
    Word bytes{0};
    Word first{0};  // The serial of the first call that shares this entry.
    uint64_t text_key = 0;  // For the writer alone.
  };
  struct Texts {
    std::array<Word, 5> operation{};
    std::array<Word, sizeof(Label::text) / sizeof(Word)> about{};
  };

  static uint64_t Get(const Word& word) {
    return word.load(std::memory_order_acquire);
  }
  static void Put(Word& word, uint64_t value) {
    word.store(value, std::memory_order_release);
  }

  std::optional<LoggedCall> Read(size_t index) const;

  std::array<Entry, kCalls> entries_;
  std::array<Texts, kCalls> texts_;
  // These are for the writer alone.
  Entry* latest_ = entries_.data();
  uint64_t state_ = 0;  // That entry's, without the outcome.
  uint64_t repeatable_ = 0;
  uint64_t pair_calls_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RECORD_CALL_LOG_H_
