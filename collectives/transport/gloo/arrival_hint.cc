#include "shardkit/collectives/transport/gloo/arrival_hint.h"

#include <chrono>
#include <cstring>

#include "shardkit/base/spin.h"

namespace shardkit::internal {
namespace {

constexpr int kMark = 0xa5;
constexpr std::chrono::microseconds kSpinTime{300};

// The kernel may be writing these bytes.
__attribute__((no_sanitize("thread"), noinline)) bool IsMarked(
    const volatile std::byte* buffer) {
  for (int i = 0; i < ArrivalHint::kBytes; ++i) {
    if (buffer[i] != std::byte{kMark}) return false;
  }
  return true;
}

}  // namespace

ArrivalHint::ArrivalHint(std::byte* buffer) : buffer_(buffer) {
  std::memset(buffer, kMark, kBytes);
}

void ArrivalHint::Spin() const {
  if (buffer_ != nullptr)
    SpinUntil([&] { return !IsMarked(buffer_); }, kSpinTime);
}

}  // namespace shardkit::internal
