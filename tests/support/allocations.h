#ifndef SHARDKIT_TESTS_SUPPORT_ALLOCATIONS_H_
#define SHARDKIT_TESTS_SUPPORT_ALLOCATIONS_H_

// Linking this replaces operator new for the whole program.

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace shardkit {

// How many times the calling thread allocates during `body`.
int64_t CountAllocations(absl::FunctionRef<void()> body);

// Runs `body`, in which the calling thread's allocation number `index`, counted
// from 0, throws std::bad_alloc. None does if `index` is negative. Returns
// whether `body` got as far as that allocation.
bool FailAllocation(int64_t index, absl::FunctionRef<void()> body);

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SUPPORT_ALLOCATIONS_H_
