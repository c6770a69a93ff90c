#ifndef SHARDKIT_TENSOR_KERNELS_STRIDED_COPY_H_
#define SHARDKIT_TENSOR_KERNELS_STRIDED_COPY_H_

#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/kernels/copy_loop.h"

namespace shardkit::internal {

enum class Stores : uint8_t {
  kCached,    // For a target that is about to be read, such as scratch.
  kFastest,   // A large target may bypass the caches.
  kUncached,  // For part of a large target.
};

// Carries out `loop`, in whatever order is fastest. The bytes written must be
// distinct from each other and from the bytes read.
void StridedCopy(CopyLoop&& loop, const std::byte* from, std::byte* to,
                 Stores stores = Stores::kFastest);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_STRIDED_COPY_H_
