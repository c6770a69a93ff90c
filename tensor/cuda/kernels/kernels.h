#ifndef SHARDKIT_TENSOR_CUDA_KERNELS_KERNELS_H_
#define SHARDKIT_TENSOR_CUDA_KERNELS_KERNELS_H_

// The bodies of the CUDA kernels. Both nvcc and the host compiler read them, so
// tests without a GPU run the very same arithmetic.
//
// A kernel is a struct with:
//   Launch  its arguments, from launches.h;
//   Shared  its shared memory;
//   Tasks   how many pieces of work a launch has, each for one block;
//   Run     does one of them. `block.ForEachThread(f)` has each thread call f
//           with its number, and `block.Synchronize()` is __syncthreads.

#include <cstdint>
#include <type_traits>
#include <variant>

#include "shardkit/tensor/cuda/kernels/copy_kernels.h"
#include "shardkit/tensor/cuda/kernels/launches.h"
#include "shardkit/tensor/cuda/kernels/reduce_kernel.h"

namespace shardkit::internal::kernel {

// Enough to fill any GPU many times over. Beyond that, blocks loop.
inline constexpr int64_t kMaxBlocks = 1 << 16;

// What block `index` of `blocks` does.
template <typename Kernel, typename Block>
SHARDKIT_ANYWHERE void RunBlock(const typename Kernel::Launch& launch,
                                int64_t tasks, int64_t index, int64_t blocks,
                                const Block& block,
                                typename Kernel::Shared& shared) {
  for (int64_t task = index; task < tasks; task += blocks) {
    Kernel::Run(launch, task, block, shared);
  }
}

// Calls visit(kernel, arguments) with the kernel that `launch` needs.
template <typename Visit>
auto WithKernel(const KernelLaunch& launch, Visit visit) {
  if (const auto* copy = std::get_if<KernelCopy>(&launch)) {
    return WithMover(*copy, [&](auto mover) {
      using Mover = decltype(mover);
      return copy->wide_index ? visit(Flat<Mover, uint64_t>(), *copy)
                              : visit(Flat<Mover, uint32_t>(), *copy);
    });
  }
  if (const auto* tiles = std::get_if<KernelTiles>(&launch)) {
    return WithMover(*tiles, [&](auto mover) {
      return visit(Tiles<decltype(mover)>(), *tiles);
    });
  }
  if (const auto* step = std::get_if<KernelReduce>(&launch)) {
    return WithAddends(step->number, [&](auto kind) {
      return visit(Reduce<decltype(kind)>(), *step);
    });
  }
  return visit(Batch(), *std::get_if<KernelBatch>(&launch));
}

// Calls `visit` with a launch of every kernel that there is, some repeatedly.
template <typename Visit>
void ForEachKernel(Visit visit) {
  visit(KernelBatch());
  for (int i = 0; i <= static_cast<int>(Number::kC128); ++i) {
    KernelReduce step{};
    step.number = static_cast<Number>(i);
    visit(step);
  }
  KernelCopy copy;
  for (const Number number : {Number::kRaw, Number::kF32}) {
    copy.from_number = number;
    for (copy.width = 1; copy.width <= 16; copy.width *= 2) {
      visit(KernelTiles{copy});
      for (const bool wide_index : {false, true}) {
        copy.wide_index = wide_index;
        visit(copy);
      }
    }
  }
}

}  // namespace shardkit::internal::kernel

#endif  // SHARDKIT_TENSOR_CUDA_KERNELS_KERNELS_H_
