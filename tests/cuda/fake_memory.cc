#include "shardkit/tests/cuda/fake_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <iterator>
#include <utility>

#include "shardkit/collectives/transport/same_host/segment.h"

namespace shardkit::fake_gpu {
namespace {

using internal::Segment;

struct Exported {
  Segment::Handle segment;
  int64_t size;
};

}  // namespace

std::byte* Memory::Add(Allocation allocation) {
  void* address = allocation.place.bytes;
  if (allocation.place.device != kPinned) {
    // One byte more, so that the next allocation does not follow at once.
    address = mmap(nullptr, allocation.size + 1, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return nullptr;
  }
  auto* const first = static_cast<std::byte*>(address);
  allocations_.emplace(first, std::move(allocation));
  return first;
}

std::byte* Memory::Allocate(int device, int64_t size) {
  constexpr uintptr_t kAlignment = 256;
  std::shared_ptr<std::byte[]> storage(new std::byte[size + kAlignment]);
  std::byte* const bytes =
      storage.get() + -reinterpret_cast<uintptr_t>(storage.get()) % kAlignment;
  std::memset(bytes, 0xdb, size);
  return Add({{device, bytes, device == kPinned ? Kind::kHost : Kind::kPooled},
              size,
              std::move(storage)});
}

std::byte* Memory::Export(int device, int64_t size, Handle& handle) {
  const auto segment = std::make_shared<Segment>(Segment::Create(size).value());
  const Exported exported{segment->handle(), size};
  std::memcpy(handle.data(), &exported, sizeof(exported));
  return Add({{device, segment->data(), Kind::kExported}, size, segment});
}

std::byte* Memory::Import(int device, const Handle& handle) {
  Exported exported;
  std::memcpy(static_cast<void*>(&exported), handle.data(), sizeof(exported));
  absl::StatusOr<Segment> attached = Segment::Attach(exported.segment);
  if (!attached.ok() || exported.segment.process == getpid()) return nullptr;
  const auto segment = std::make_shared<Segment>(*std::move(attached));
  return Add(
      {{device, segment->data(), Kind::kImported}, exported.size, segment});
}

bool Memory::Free(std::byte* address, Kind kind) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end() || found->second.place.kind != kind)
    return false;
  if (kind != Kind::kHost) munmap(address, found->second.size + 1);
  allocations_.erase(found);
  return true;
}

std::optional<Memory::Place> Memory::Find(const std::byte* address,
                                          int64_t size) const {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return std::nullopt;
  const auto& [first, allocation] = *std::prev(after);
  const auto offset =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) -
                           reinterpret_cast<uintptr_t>(first));
  if (offset + size > allocation.size) return std::nullopt;
  Place place = allocation.place;
  place.bytes += offset;
  return place;
}

int64_t Memory::BytesInUse(Kind kind) const {
  int64_t total = 0;
  for (const auto& [first, allocation] : allocations_) {
    if (allocation.place.kind == kind) total += allocation.size;
  }
  return total;
}

}  // namespace shardkit::fake_gpu
