#include "shardkit/tensor/kernels/uncached_stores.h"

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace shardkit::internal {

#ifdef __x86_64__
namespace {

// Shorter runs gain in reused memory, but lose in fresh pages, which the kernel
// has just cleared through the caches.
constexpr int64_t kMinRun = 4096;

// Bypasses the caches only for whole lines: a partial one is cheaper cached.
__attribute__((target("avx"))) void CopyRunUncached(const std::byte* from,
                                                    std::byte* to,
                                                    int64_t run) {
  auto done =
      static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLineBytes);
  if (done > 0) std::memcpy(to, from, done);
  for (; done + kCacheLineBytes <= run; done += kCacheLineBytes) {
    const auto* source = reinterpret_cast<const __m256i*>(from + done);
    auto* target = reinterpret_cast<__m256i*>(to + done);
    _mm256_stream_si256(target, _mm256_loadu_si256(source));
    _mm256_stream_si256(target + 1, _mm256_loadu_si256(source + 1));
  }
  if (done < run) std::memcpy(to + done, from + done, run - done);
}

}  // namespace

bool TryCopyUncached(const std::byte* from, std::byte* to, Axis outer,
                     Axis inner, int64_t run) {
  if (run < kMinRun || !__builtin_cpu_supports("avx")) return false;
  for (int64_t i = 0; i < outer.size; ++i) {
    for (int64_t j = 0; j < inner.size; ++j) {
      CopyRunUncached(from + i * outer.from_stride + j * inner.from_stride,
                      to + i * outer.to_stride + j * inner.to_stride, run);
    }
  }
  _mm_sfence();
  return true;
}

#else

bool TryCopyUncached(const std::byte*, std::byte*, Axis, Axis, int64_t) {
  return false;
}

#endif  // __x86_64__

}  // namespace shardkit::internal
