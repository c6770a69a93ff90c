#include "shardkit/tensor/memory/allocator.h"

#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/config.h"
#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/memory/huge_pages.h"

namespace shardkit::internal {
namespace {

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr bool kMapPages = false;
#else
constexpr bool kMapPages = true;
#endif

// The largest request that we try, so that rounding and adding cannot overflow.
// AddressSanitizer's heap aborts rather than fail, so it gets a tighter bound.
int64_t MaxBytes() {
  return kMapPages ? int64_t{1} << 47
                   : int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
}

absl::Status OutOfMemory(int64_t bytes) {
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot allocate ", bytes, " bytes of host memory"));
}

int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t Padded(int64_t bytes) {
  return CeilDiv(bytes, kBlockAlignment) * kBlockAlignment;
}

Block EmptyBlock() {
  alignas(kBlockAlignment) static std::byte nothing;
  return Block(Block(), &nothing);
}

// Pages that several blocks lie on, with a count of the blocks on each.
class SharedPages {
 public:
  SharedPages(std::byte* base, int64_t pages) : base_(base), users_(pages) {}

  // All blocks must be made before any is destroyed.
  static Block MakeBlock(const std::shared_ptr<SharedPages>& pages,
                         int64_t offset, int64_t bytes) {
    const int64_t first = offset / kHugePageBytes;
    const int64_t end = CeilDiv(offset + bytes, kHugePageBytes);
    for (int64_t page = first; page < end; ++page) ++pages->users_[page];
    return Block(pages->base_ + offset,
                 [pages, first, end](std::byte*) { pages->Leave(first, end); });
  }

 private:
  void Leave(int64_t first, int64_t end) {
    // Only the pages at the two ends can have other users.
    const bool one_page = end - first == 1;
    if (--users_[first] > 0) ++first;
    if (!one_page && --users_[end - 1] > 0) --end;
    if (first < end) {
      ReleaseHugePages(base_ + first * kHugePageBytes, end - first);
    }
  }

  std::byte* const base_;
  std::vector<std::atomic<int64_t>> users_;
};

}  // namespace

absl::StatusOr<Block> Allocate(int64_t bytes) {
  if (bytes == 0) return EmptyBlock();
  if (bytes < 0 || bytes > MaxBytes()) return OutOfMemory(bytes);
  if (kMapPages && bytes < kHugePageBytes) {
    // Several times faster than posix_memalign, which splits a free chunk.
    auto* const memory =
        static_cast<std::byte*>(std::malloc(bytes + kBlockAlignment));
    if (memory == nullptr) return OutOfMemory(bytes);
    return Block(
        memory + -reinterpret_cast<uintptr_t>(memory) % kBlockAlignment,
        [memory](std::byte*) { std::free(memory); });
  }
  if (!kMapPages) {
    void* memory = nullptr;
    if (posix_memalign(&memory, kBlockAlignment, bytes) != 0) {
      return OutOfMemory(bytes);
    }
    return Block(static_cast<std::byte*>(memory),
                 [](std::byte* block) { std::free(block); });
  }
  const int64_t pages = CeilDiv(bytes, kHugePageBytes);
  std::byte* const first = AcquireHugePages(pages);
  if (first == nullptr) return OutOfMemory(bytes);
  return Block(first,
               [pages](std::byte* block) { ReleaseHugePages(block, pages); });
}

absl::StatusOr<std::vector<Block>> AllocateMany(
    absl::Span<const int64_t> sizes) {
  const int64_t limit = MaxBytes();
  int64_t total = 0;
  for (int64_t bytes : sizes) {
    if (bytes < 0 || bytes > limit) return OutOfMemory(bytes);
    total += Padded(bytes);
    if (total > limit) return OutOfMemory(total);
  }
  std::vector<Block> blocks(sizes.size());
  if (!kMapPages || total < kHugePageBytes) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      SHARDKIT_ASSIGN_OR_RETURN(blocks[i], Allocate(sizes[i]));
    }
    return blocks;
  }
  const int64_t count = CeilDiv(total, kHugePageBytes);
  std::byte* const base = AcquireHugePages(count);
  if (base == nullptr) return OutOfMemory(total);
  int64_t end = 0;
  // If an allocation below throws, the blocks so far release their own pages,
  // and this releases the rest.
  const absl::Cleanup release_unused = [&] {
    const int64_t used = CeilDiv(end, kHugePageBytes);
    if (used < count)
      ReleaseHugePages(base + used * kHugePageBytes, count - used);
  };
  const auto pages = std::make_shared<SharedPages>(base, count);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t offset = std::exchange(end, end + Padded(sizes[i]));
    blocks[i] = sizes[i] == 0 ? EmptyBlock()
                              : SharedPages::MakeBlock(pages, offset, sizes[i]);
  }
  return blocks;
}

bool AllocatorMapsPages() { return kMapPages; }

}  // namespace shardkit::internal
