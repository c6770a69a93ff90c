#ifndef SHARDKIT_BASE_SPIN_H_
#define SHARDKIT_BASE_SPIN_H_

#include <chrono>

#include "absl/functional/function_ref.h"

namespace shardkit::internal {

// Polls `done` for at most `limit`, offering the core to others in between, and
// returns its last answer. For a wait that is often shorter than waking from
// sleep. Goes on for ten times as long while nobody takes the offer, and gives
// up early where other programs are keeping the cores busy.
bool SpinUntil(absl::FunctionRef<bool()> done, std::chrono::microseconds limit);

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_SPIN_H_
