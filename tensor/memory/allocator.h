#ifndef SHARDKIT_TENSOR_MEMORY_ALLOCATOR_H_
#define SHARDKIT_TENSOR_MEMORY_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

// Host memory for tensors and scratch. Faulting in fresh 4 KiB pages takes
// several times as long as filling them, so large blocks are mapped on huge
// pages, and a few freed pages are kept for the next request.
//
// Safe on any thread, and in the child of a fork. Under AddressSanitizer every
// block comes from the heap, so that overruns are seen.

namespace shardkit::internal {

inline constexpr int64_t kBlockAlignment = 64;

// Uninitialised memory. Never null, even for no bytes.
using Block = std::shared_ptr<std::byte>;

// Returns ResourceExhausted if the system refuses, or for an impossible size.
absl::StatusOr<Block> Allocate(int64_t bytes);

// One block for each size, side by side in one mapping if together they fill a
// huge page. Each page is given up as soon as no block lies on it.
absl::StatusOr<std::vector<Block>> AllocateMany(
    absl::Span<const int64_t> sizes);

// False under AddressSanitizer.
bool AllocatorMapsPages();

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_MEMORY_ALLOCATOR_H_
