#ifndef SHARDKIT_TENSOR_CUDA_KERNELS_COPY_KERNELS_H_
#define SHARDKIT_TENSOR_CUDA_KERNELS_COPY_KERNELS_H_

// The kernels that copy and cast; see kernels.h for what a kernel has.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/cuda/kernels/launches.h"
#include "shardkit/tensor/cuda/kernels/words.h"

namespace shardkit::internal::kernel {

struct WordOffsets {
  int64_t from = 0;
  int64_t to = 0;
};

// Where the word of that number lies, counting only the axes from `first_axis`.
template <typename Loop, typename Index>
SHARDKIT_ANYWHERE WordOffsets LocateWord(const Loop& loop, Index word,
                                         int first_axis = 0) {
  WordOffsets at;
  for (int axis = first_axis; axis < loop.axes; ++axis) {
    const auto size = static_cast<Index>(loop.size[axis]);
    const Index rest = axis + 1 < loop.axes ? word / size : 0;
    const auto index = static_cast<int64_t>(word - rest * size);
    at.from += index * loop.from_stride[axis];
    at.to += index * loop.to_stride[axis];
    word = rest;
  }
  return at;
}

// Moves kCount words, a block's width apart, as far as the loop reaches.
template <typename Mover, typename Index, int kCount, typename Loop>
SHARDKIT_ANYWHERE void MoveWords(const Loop& loop, int64_t first,
                                 const std::byte* pattern) {
  if (first >= loop.words) return;
  const std::byte* from[kCount];
  std::byte* to[kCount];
  SHARDKIT_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const int64_t word = first + int64_t{i} * kBlockThreads;
    const bool inside = word < loop.words;
    const WordOffsets at =
        LocateWord(loop, static_cast<Index>(inside ? word : first));
    from[i] = loop.from != nullptr
                  ? loop.from + at.from
                  : pattern + at.from % KernelCopy::kPatternBytes;
    to[i] = inside ? loop.to + at.to : nullptr;
  }
  typename Mover::Value values[kCount];
  Mover::template Load<kCount>(loop.from_number, from, values);
  Mover::template Store<kCount>(loop.to_number, values, to);
}

template <typename Mover, typename Index>
struct Flat {
  using Launch = KernelCopy;
  struct Shared {};

  static int64_t Tasks(const Launch& copy) {
    return DivideUp(copy.words, kTaskWords);
  }

  template <typename Block>
  SHARDKIT_ANYWHERE static void Run(const Launch& copy, int64_t task,
                                    const Block& block, Shared&) {
    block.ForEachThread([&](int thread) {
      MoveWords<Mover, Index, kThreadWords>(copy, task * kTaskWords + thread,
                                            copy.pattern);
    });
  }

 private:
  static constexpr int kThreadWords = 4;
  static constexpr int kTaskWords = kThreadWords * kBlockThreads;
};

// The jobs take turns at the tasks, each of which is a block's width of words.
struct Batch {
  using Launch = KernelBatch;
  struct Shared {};

  static int64_t Tasks(const Launch& batch) {
    int64_t most = 0;
    for (int i = 0; i < batch.count; ++i) {
      most = std::max(most, batch.jobs[i].words);
    }
    return batch.count * DivideUp(most, kBlockThreads);
  }

  template <typename Block>
  SHARDKIT_ANYWHERE static void Run(const Launch& batch, int64_t task,
                                    const Block& block, Shared&) {
    const auto number = static_cast<int>(task);
    const Launch::Job& job = batch.jobs[number % batch.count];
    const int first = number / batch.count * kBlockThreads;
    if (first >= job.words) return;
    WithMover(job, [&](auto mover) {
      block.ForEachThread([&](int thread) {
        MoveWords<decltype(mover), uint32_t, 1>(job, first + thread, nullptr);
      });
    });
  }
};

// A task is one tile. Its rows run along axis 0.
template <typename Mover>
struct Tiles {
  using Launch = KernelTiles;
  using Value = typename Mover::Value;
  static constexpr int kSide = sizeof(Value) <= 4 ? 64 : 32;

  struct Shared {
    // The padding puts a column's words in different banks.
    Value tile[kSide][kSide + (sizeof(Value) < 4 ? 4 / sizeof(Value) : 1)];
  };

  static int64_t Tasks(const Launch& loop) {
    return DivideUp(loop.size[0], kSide) * DivideUp(loop.size[1], kSide) *
           (loop.words / loop.size[0] / loop.size[1]);
  }

  template <typename Block>
  SHARDKIT_ANYWHERE static void Run(const Launch& loop, int64_t task,
                                    const Block& block, Shared& shared) {
    const int64_t across = DivideUp(loop.size[0], kSide);
    const int64_t down = DivideUp(loop.size[1], kSide);
    const int64_t left = task % across * kSide;
    const int64_t top = task / across % down * kSide;
    const WordOffsets plane = LocateWord(loop, task / across / down, 2);
    const std::byte* const from = loop.from + plane.from +
                                  left * loop.from_stride[0] +
                                  top * loop.from_stride[1];
    std::byte* const to =
        loop.to + plane.to + left * loop.to_stride[0] + top * loop.to_stride[1];
    const auto columns =
        static_cast<int>(std::min(loop.size[0] - left, int64_t{kSide}));
    const auto rows =
        static_cast<int>(std::min(loop.size[1] - top, int64_t{kSide}));

    // Beyond the loop's edge, a thread reads the last word again.
    block.ForEachThread([&](int thread) {
      const int row = thread % kSide;
      const std::byte* at[kThreadWords];
      SHARDKIT_UNROLL
      for (int i = 0; i < kThreadWords; ++i) {
        at[i] = from + std::min(row, rows - 1) * loop.from_stride[1] +
                std::min(Line(thread, i), columns - 1) * loop.from_stride[0];
      }
      Value values[kThreadWords];
      Mover::template Load<kThreadWords>(loop.from_number, at, values);
      SHARDKIT_UNROLL
      for (int i = 0; i < kThreadWords; ++i) {
        shared.tile[row][Line(thread, i)] = values[i];
      }
    });
    block.Synchronize();
    block.ForEachThread([&](int thread) {
      const int column = thread % kSide;
      std::byte* at[kThreadWords];
      Value values[kThreadWords];
      SHARDKIT_UNROLL
      for (int i = 0; i < kThreadWords; ++i) {
        const int row = Line(thread, i);
        values[i] = shared.tile[row][column];
        at[i] = row < rows && column < columns
                    ? to + row * loop.to_stride[1] + column * loop.to_stride[0]
                    : nullptr;
      }
      Mover::template Store<kThreadWords>(loop.to_number, values, at);
    });
    block.Synchronize();
  }

 private:
  static constexpr int kThreadWords = kSide * kSide / kBlockThreads;

  // The column that a thread reads, or the row that it writes, in step `i`.
  SHARDKIT_ANYWHERE static int Line(int thread, int i) {
    return thread / kSide + i * (kBlockThreads / kSide);
  }
};

}  // namespace shardkit::internal::kernel

#endif  // SHARDKIT_TENSOR_CUDA_KERNELS_COPY_KERNELS_H_
