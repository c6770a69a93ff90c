#ifndef SHARDKIT_TENSOR_KERNELS_VECTOR_LOOP_H_
#define SHARDKIT_TENSOR_KERNELS_VECTOR_LOOP_H_

// How the kernels of casts and reductions are made. Each loop is written once,
// in scalar form, and inlined into one function for each instruction set, where
// the compiler vectorises it. Only those kernels include this.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "shardkit/tensor/kernels/instruction_set.h"

#define SHARDKIT_INLINE __attribute__((always_inline)) inline

// Promises that no iteration of the next loop reads what another writes, which
// holds even when the output is one of the inputs. Clang warns if it then does
// not vectorise, as under a sanitizer.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define SHARDKIT_IVDEP _Pragma("clang loop vectorize(assume_safety)")
#else
#define SHARDKIT_IVDEP _Pragma("GCC ivdep")
#endif

namespace shardkit::internal::vector_loop {

template <typename T>
SHARDKIT_INLINE T Load(const std::byte* array, int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
SHARDKIT_INLINE void Store(std::byte* array, int64_t index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

// `Set::Run<kLoop>` is that loop, compiled for that instruction set.
struct Baseline {
  template <auto kLoop, typename... Args>
  static void Run(Args... args) {
    kLoop(args...);
  }
};

#ifdef __x86_64__
#define SHARDKIT_AVX2 __attribute__((target("avx2,f16c")))
#define SHARDKIT_AVX512 \
  __attribute__((target("avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl")))

struct Avx2 {
  template <auto kLoop, typename... Args>
  SHARDKIT_AVX2 static void Run(Args... args) {
    kLoop(args...);
  }
};

struct Avx512 {
  template <auto kLoop, typename... Args>
  SHARDKIT_AVX512 static void Run(Args... args) {
    kLoop(args...);
  }
};
#endif  // __x86_64__

// Calls `visit` with the one of those structs that stands for `set`.
template <typename Visit>
auto WithSet([[maybe_unused]] InstructionSet set, Visit visit) {
#ifdef __x86_64__
  if (set == InstructionSet::kAvx512) return visit(Avx512());
  if (set == InstructionSet::kAvx2) return visit(Avx2());
#endif
  return visit(Baseline());
}

}  // namespace shardkit::internal::vector_loop

#endif  // SHARDKIT_TENSOR_KERNELS_VECTOR_LOOP_H_
