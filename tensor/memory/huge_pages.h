#ifndef SHARDKIT_TENSOR_MEMORY_HUGE_PAGES_H_
#define SHARDKIT_TENSOR_MEMORY_HUGE_PAGES_H_

#include <cstddef>
#include <cstdint>

namespace shardkit::internal {

inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// The most freed memory that the process keeps for reuse.
inline constexpr int64_t kMaxCachedBytes = int64_t{16} << 20;

// Returns `count` consecutive pages, aligned to their size and with any
// contents, or null if the system refuses. Where transparent huge pages are
// off, ordinary pages back them.
std::byte* AcquireHugePages(int64_t count);

// Gives up acquired pages, which may be any part of what one call returned.
void ReleaseHugePages(std::byte* first, int64_t count);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_MEMORY_HUGE_PAGES_H_
