#include "shardkit/collectives/exchange/stream.h"

#include <algorithm>
#include <utility>

namespace shardkit::internal {

void Stream::Append(ByteRange range) {
  size_ += range.part.size();
  on_device_ |= range.bytes.on_device();
  const int device = range.bytes.device();
  only_device_ = ranges_.empty() || only_device_ == device ? device : -1;
  ranges_.push_back(std::move(range));
}

void Stream::Clear() {
  ranges_.clear();
  size_ = 0;
  on_device_ = false;
  only_device_ = -1;
}

Stream::Message Stream::Next(const Message& previous,
                             int64_t chunk_bytes) const {
  Message next{previous.range, previous.offset + previous.size, 0};
  const auto size_of = [&](size_t i) { return ranges_[i].part.size(); };
  while (next.range < ranges_.size() && next.offset >= size_of(next.range)) {
    next.offset -= size_of(next.range++);
  }
  const int64_t large = chunk_bytes / 2;
  if (next.range < ranges_.size() && size_of(next.range) >= large) {
    next.size = std::min(chunk_bytes, size_of(next.range) - next.offset);
    return next;
  }
  for (size_t i = next.range; i < ranges_.size() && size_of(i) < large &&
                              next.size + size_of(i) <= chunk_bytes;
       ++i) {
    next.size += size_of(i);
  }
  return next;
}

std::byte* Stream::Within(std::byte* run, const Message& message) const {
  const Relay::Range& part = ranges_[message.range].part;
  if (run == nullptr || message.offset + message.size > part.size())
    return nullptr;
  return run + part.begin + message.offset;
}

std::byte* Stream::Contiguous(const Message& message) const {
  return Within(ranges_[message.range].bytes.contiguous(), message);
}

std::byte* Stream::ContiguousOnDevice(const Message& message) const {
  return Within(ranges_[message.range].bytes.contiguous_on_device(), message);
}

bool Stream::NeedsPacking() const {
  return ranges_.size() > 1 ||
         (ranges_.size() == 1 && ranges_[0].bytes.contiguous() == nullptr);
}

void Stream::Pack(const Message& message, std::byte* out) const {
  ForEachPart(message, [&](const ByteView& bytes, int64_t begin, int64_t count,
                           int64_t at) { bytes.Pack(begin, count, out + at); });
}

void Stream::Unpack(const Message& message, const std::byte* in) const {
  ForEachPart(message,
              [&](const ByteView& bytes, int64_t begin, int64_t count,
                  int64_t at) { bytes.Unpack(begin, count, in + at); });
}

}  // namespace shardkit::internal
