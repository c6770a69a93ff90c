// A second copy of xxHash, for processors with AVX2: the library picks its
// instructions when it is compiled, not when it runs.

#include "shardkit/shard/checkpoint/format/checksum_avx2.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <cassert>
#include <climits>
#include <cstdlib>
#include <cstring>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2"))), \
                             apply_to = function)
#else
#pragma GCC target("avx2")
#endif

#define XXH_INLINE_ALL
#define XXH_VECTOR XXH_AVX2
#include "xxhash.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

namespace shardkit::internal {

uint64_t Xxh3WithAvx2(const void* data, size_t size) {
  return XXH3_64bits(data, size);
}

}  // namespace shardkit::internal

#endif  // __x86_64__
