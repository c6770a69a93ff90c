#ifndef SHARDKIT_TENSOR_KERNELS_TRANSPOSE_H_
#define SHARDKIT_TENSOR_KERNELS_TRANSPOSE_H_

#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/kernels/copy_loop.h"

namespace shardkit::internal {

// Copies a plane of `run`-byte elements that are consecutive along `read` in
// the source and along `write` in the target, by shuffling vector registers.
// Returns false, having done nothing, if the elements are not consecutive, have
// no vector form or are too few to fill a register.
bool TryTranspose(const std::byte* from, std::byte* to, Axis read, Axis write,
                  int64_t run);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_TRANSPOSE_H_
