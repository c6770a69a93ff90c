#include "shardkit/tests/support/allocations.h"

#include <cstdlib>
#include <new>

#include "absl/cleanup/cleanup.h"

namespace shardkit {
namespace {

thread_local int64_t allocations_made = 0;
thread_local int64_t allocation_to_fail = -1;

void* TryAllocate(size_t bytes) noexcept {
  if (allocations_made++ == allocation_to_fail) return nullptr;
  return std::malloc(bytes == 0 ? 1 : bytes);
}

void* AllocateOrThrow(size_t bytes) {
  void* const memory = TryAllocate(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

int64_t CountAllocations(absl::FunctionRef<void()> body) {
  const int64_t before = allocations_made;
  body();
  return allocations_made - before;
}

bool FailAllocation(int64_t index, absl::FunctionRef<void()> body) {
  allocation_to_fail = index < 0 ? -1 : allocations_made + index;
  const absl::Cleanup disarm = [] { allocation_to_fail = -1; };
  const int64_t made = CountAllocations(body);
  return index >= 0 && made > index;
}

}  // namespace shardkit

void* operator new(size_t bytes) { return shardkit::AllocateOrThrow(bytes); }
void* operator new[](size_t bytes) { return shardkit::AllocateOrThrow(bytes); }
void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  return shardkit::TryAllocate(bytes);
}
void* operator new[](size_t bytes, const std::nothrow_t&) noexcept {
  return shardkit::TryAllocate(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }

// Abseil builds its table of error texts on first use, and leaks the part that
// it has built if an allocation fails.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() {
  return "leak:absl_strerror\nleak:base_internal::StrError";
}
