#ifndef SHARDKIT_TENSOR_CUDA_KERNELS_LAUNCHES_H_
#define SHARDKIT_TENSOR_CUDA_KERNELS_LAUNCHES_H_

// What a launch of each CUDA kernel is to do. These are its arguments.

#include <cstddef>
#include <cstdint>
#include <variant>

namespace shardkit::internal {

// The dtypes that kernels compute with. kRaw is for bytes that are only moved.
enum class Number : uint8_t {
  kRaw,
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kF8E4M3,
  kF8E5M2,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
};

// Moves `words` words, each by one thread. In a copy, a word is `width` bytes:
// 1, 2, 4, 8 or 16, of which both addresses and every stride are multiples. In
// a cast it is `width` elements, 1 or 4, which may be unaligned.
template <int kAxes>
struct WordLoop {
  static constexpr int kMaxAxes = kAxes;

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int64_t words = 0;
  int16_t width = 1;
  Number from_number = Number::kRaw;
  Number to_number = Number::kRaw;

  // Innermost first, and at least one. Strides are in bytes.
  int axes = 0;
  int64_t size[kAxes] = {};
  int64_t from_stride[kAxes] = {};
  int64_t to_stride[kAxes] = {};
};

// Neighbouring threads take neighbouring words of axis 0. If `from` is null,
// the source is `pattern`, repeated without end.
struct KernelCopy : WordLoop<8> {
  static constexpr int kPatternBytes = 16;

  alignas(kPatternBytes) std::byte pattern[kPatternBytes] = {};
  // Needed from 2^32 words. A GPU divides 32 bits much faster than 64.
  bool wide_index = false;
};

// A transpose: the target is densest along axis 0, and the source along axis 1.
// Square tiles pass through shared memory, so that both sides coalesce.
struct KernelTiles : WordLoop<8> {};

// Small loops that do not depend on each other, in one launch.
struct KernelBatch {
  using Job = WordLoop<2>;
  // A kernel's arguments have at most 4 KiB.
  static constexpr int kMaxJobs = 48;
  static constexpr int64_t kMaxWords = 1 << 16;

  int count = 0;
  Job jobs[kMaxJobs];
};

// Reducer::Step, on a device.
struct KernelReduce {
  enum class Op : uint8_t { kSum, kProduct, kMin, kMax, kAnd, kOr, kXor };

  const std::byte* lhs;
  const std::byte* rhs;
  std::byte* out;
  int64_t count;
  int64_t divisor;
  Number number;
  Op op;
  // Whether those two hold accumulators, rather than the type of the addends.
  bool lhs_accumulates;
  bool out_accumulates;
};

using KernelLaunch =
    std::variant<KernelCopy, KernelTiles, KernelBatch, KernelReduce>;

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_KERNELS_LAUNCHES_H_
