#ifndef SHARDKIT_TESTS_OUT_OF_MEMORY_EACH_ALLOCATION_H_
#define SHARDKIT_TESTS_OUT_OF_MEMORY_EACH_ALLOCATION_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "shardkit/tests/support/allocations.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {

// Repeats `call`, failing its first allocation, then its second, and so on
// until none is left to fail. That last time it must give `expected`, and
// before it either that or ResourceExhausted, which must come at least once.
// `check` runs after every call.
inline void FailEachAllocationOf(
    const char* text, absl::StatusCode expected,
    absl::FunctionRef<absl::Status()> call,
    absl::FunctionRef<void()> check = [] {}) {
  SCOPED_TRACE(text);
  bool exhausted = false;
  for (int64_t index = 0;; ++index) {
    absl::Status status;
    const bool failed = FailAllocation(index, [&] { status = call(); });
    check();
    if (failed && absl::IsResourceExhausted(status)) {
      exhausted = true;
      continue;
    }
    ASSERT_EQ(status.code(), expected) << "at " << index << ": " << status;
    if (!failed) break;
  }
  EXPECT_TRUE(exhausted);
}

}  // namespace shardkit

// For a call that succeeds, or gives `code`, if it has the memory.
#define EXPECT_SURVIVES(...) EXPECT_SURVIVES_WITH(kOk, __VA_ARGS__)
#define EXPECT_SURVIVES_WITH(code, ...)       \
  ::shardkit::FailEachAllocationOf(           \
      #__VA_ARGS__, ::absl::StatusCode::code, \
      [&] { return ::shardkit::StatusOf(__VA_ARGS__); })

#endif  // SHARDKIT_TESTS_OUT_OF_MEMORY_EACH_ALLOCATION_H_
