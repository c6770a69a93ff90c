#ifndef SHARDKIT_TESTS_COLLECTIVES_EVERY_CALL_H_
#define SHARDKIT_TESTS_COLLECTIVES_EVERY_CALL_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {

// One of the calls that fill the caller's memory, bound to tensors of its own.
struct BoundCall {
  std::string name;
  std::function<absl::Status()> plain;
  std::function<PreparedCall()> prepare;
  // Gives the inputs new values, which depend on the step.
  std::function<void(int step)> fill;
  // Expects the outputs to hold the results for those values.
  std::function<void(int step)> check;
  // How many calls the group counts. All but the first are plain ones.
  int calls = 1;
};

// Collective. Each of those calls, on pieces of `length` elements, which are
// strided in five dimensions if `strided`. A plan is among them. So are Send
// and Receive on ranks 0 and 1, which are then the last in the list.
std::vector<BoundCall> EveryCall(const ProcessGroup& group, int64_t length,
                                 bool strided);

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_COLLECTIVES_EVERY_CALL_H_
