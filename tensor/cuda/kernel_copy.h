#ifndef SHARDKIT_TENSOR_CUDA_KERNEL_COPY_H_
#define SHARDKIT_TENSOR_CUDA_KERNEL_COPY_H_

// The body of the CUDA kernel that copies strided data. Both nvcc and the host
// compiler read this, so tests without a GPU run the very same arithmetic.

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define SHARDKIT_ANYWHERE __host__ __device__
#else
#define SHARDKIT_ANYWHERE
#endif

namespace shardkit::internal {

// Moves `words` words of `width` bytes: 1, 2, 4, 8 or 16. Both addresses and
// every stride are multiples of the width.
struct KernelCopy {
  static constexpr int kMaxAxes = 8;
  static constexpr int kPatternBytes = 16;
  static constexpr int kBlockThreads = 256;

  // If null, the source is `pattern`, repeated without end.
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int64_t words = 0;
  int width = 1;

  // Innermost first, and at least one. Strides are in bytes.
  int axes = 0;
  int64_t size[kMaxAxes] = {};
  int64_t from_stride[kMaxAxes] = {};
  int64_t to_stride[kMaxAxes] = {};

  alignas(kPatternBytes) std::byte pattern[kPatternBytes] = {};

  // Enough to fill any GPU many times over. Beyond that, threads loop.
  int64_t blocks() const {
    constexpr int64_t kMaxBlocks = 1 << 14;
    const int64_t wanted = (words + kBlockThreads - 1) / kBlockThreads;
    return wanted < kMaxBlocks ? wanted : kMaxBlocks;
  }
};

struct alignas(16) WideWord {
  uint64_t low;
  uint64_t high;
};

struct WordOffsets {
  int64_t from = 0;
  int64_t to = 0;
};

// `Index` holds the number of words. A GPU divides 32 bits much faster than 64.
template <typename Index>
SHARDKIT_ANYWHERE WordOffsets LocateWord(const KernelCopy& copy, Index word) {
  WordOffsets at;
  for (int axis = 0; axis < copy.axes; ++axis) {
    const auto size = static_cast<Index>(copy.size[axis]);
    const Index rest = axis + 1 < copy.axes ? word / size : 0;
    const auto index = static_cast<int64_t>(word - rest * size);
    at.from += index * copy.from_stride[axis];
    at.to += index * copy.to_stride[axis];
    word = rest;
  }
  return at;
}

// What thread number `thread` of `threads` does. Neighbours take neighbouring
// words, so that their accesses coalesce.
template <typename Word, typename Index>
SHARDKIT_ANYWHERE void RunCopyThread(const KernelCopy& copy, int64_t thread,
                                     int64_t threads) {
  for (int64_t word = thread; word < copy.words; word += threads) {
    const WordOffsets at = LocateWord(copy, static_cast<Index>(word));
    const std::byte* const from =
        copy.from != nullptr
            ? copy.from + at.from
            : copy.pattern + at.from % KernelCopy::kPatternBytes;
#ifdef __CUDA_ARCH__
    *reinterpret_cast<Word*>(copy.to + at.to) =
        *reinterpret_cast<const Word*>(from);
#else
    std::memcpy(copy.to + at.to, from, sizeof(Word));
#endif
  }
}

// Calls `visit` with a value of the Word and of the Index that `copy` needs.
template <typename Visit>
auto WithKernelTypes(const KernelCopy& copy, Visit visit) {
  const auto with_word = [&](auto word) {
    return copy.words <= UINT32_MAX ? visit(word, uint32_t{})
                                    : visit(word, uint64_t{});
  };
  if (copy.width == 16) return with_word(WideWord{});
  if (copy.width == 8) return with_word(uint64_t{});
  if (copy.width == 4) return with_word(uint32_t{});
  if (copy.width == 2) return with_word(uint16_t{});
  return with_word(uint8_t{});
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_KERNEL_COPY_H_
