#ifndef SHARDKIT_COLLECTIVES_CALL_RECENT_CALLS_H_
#define SHARDKIT_COLLECTIVES_CALL_RECENT_CALLS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "shardkit/collectives/call/call.h"
#include "shardkit/collectives/operation/argument_list.h"
#include "shardkit/collectives/operation/operation.h"

namespace shardkit::internal {

// Prepares a group's plain calls, and keeps the latest few. One that comes
// again with the very same arguments is already prepared. Any other takes the
// place, and the memory, of the oldest. Each rank decides this alone, since the
// votes and messages are the same either way.
class RecentCalls {
 public:
  static constexpr int kCount = 8;

  explicit RecentCalls(CallContext& context) : context_(context) {}

  // A call that is ready to run `operation`, or to vote what went wrong.
  Call& Prepare(Operation& operation);

  // Follows that call's run, and frees what is too large to keep.
  void Finish();

 private:
  struct Slot {
    ArgumentList arguments;
    std::optional<Call> call;
    bool repeatable = false;  // Whether `arguments` are those of `call`.
    int64_t last_use = 0;
    size_t entries = 0;  // The most that its lists have had to hold.
  };

  Slot& Choose(const Operation& operation);
  void Empty(Slot& slot);

  CallContext& context_;
  ArgumentList arguments_;
  std::array<Slot, kCount> slots_;
  Slot unlisted_;  // For the operations that do not list their arguments.
  Slot* current_ = nullptr;
  int64_t uses_ = 0;
  size_t entries_ = 0;  // Of all slots.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_RECENT_CALLS_H_
