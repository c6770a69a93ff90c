#ifndef SHARDKIT_COLLECTIVES_CALL_COPY_TRIALS_H_
#define SHARDKIT_COLLECTIVES_CALL_COPY_TRIALS_H_

#include <array>
#include <chrono>
#include <cstdint>

#include "absl/status/status.h"

namespace shardkit::internal {

// Finds out which of a group's calls are faster with a single copy between
// ranks that share memory. That depends on the processor, on the size of the
// tensors' pages and on who else has work, so no rule predicts it. Instead, a
// call that is repeated is timed both ways now and then. The single copy is
// used if every rank votes for it.
//
// SHARDKIT_SINGLE_COPY=always or never takes the place of the trials.
class CopyTrials {
 public:
  // Returns InvalidArgument if that variable has an unknown value.
  static absl::Status CheckSetting();

  CopyTrials();

  // This rank's vote in the next run of the call that `key` stands for.
  bool AcceptsSingleCopy(uint64_t key);

  // After that run, which went as the ranks decided.
  void Record(uint64_t key, bool single_copy, std::chrono::nanoseconds time);

 private:
  struct Way {
    int runs = 0;
    std::chrono::nanoseconds best = std::chrono::nanoseconds::max();
  };

  struct Trial {
    uint64_t key = 0;
    int64_t runs = 0;
    int64_t last_use = 0;
    Way ring;
    Way single_copy;
  };

  Trial& TrialOf(uint64_t key);

  const bool always_;
  const bool never_;
  int64_t uses_ = 0;
  std::array<Trial, 32> trials_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_COPY_TRIALS_H_
