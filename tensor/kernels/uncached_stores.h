#ifndef SHARDKIT_TENSOR_KERNELS_UNCACHED_STORES_H_
#define SHARDKIT_TENSOR_KERNELS_UNCACHED_STORES_H_

#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/kernels/copy_loop.h"

namespace shardkit::internal {

// A copy this large displaces the caches anyway, so its target may as well
// bypass them. That saves reading each line before overwriting it.
inline constexpr int64_t kMinUncachedBytes = int64_t{16} << 20;

// Copies a plane of runs with stores that bypass the caches, and orders them
// before any later store. Returns false, having done nothing, if the processor
// has no such stores or the runs are too short to gain from them.
bool TryCopyUncached(const std::byte* from, std::byte* to, Axis outer,
                     Axis inner, int64_t run);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_UNCACHED_STORES_H_
