#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_CHECKSUM_AVX2_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_CHECKSUM_AVX2_H_

#include <cstddef>
#include <cstdint>

namespace shardkit::internal {

#ifdef __x86_64__
// XXH3-64, only for a processor with AVX2.
uint64_t Xxh3WithAvx2(const void* data, size_t size);
#endif

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_CHECKSUM_AVX2_H_
