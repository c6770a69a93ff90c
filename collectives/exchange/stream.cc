#include "shardkit/collectives/exchange/stream.h"

#include <algorithm>
#include <utility>

namespace shardkit::internal {

void Stream::Append(ByteRange range) {
  size_ += range.part.size();
  on_device_ |= range.bytes.on_device();
  casts_on_device_ |= range.bytes.on_device() && range.bytes.casts();
  ranges_.push_back(std::move(range));
}

void Stream::Clear() {
  ranges_.clear();
  size_ = 0;
  on_device_ = false;
  casts_on_device_ = false;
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

std::byte* Stream::Contiguous(const Message& message) const {
  const ByteRange& range = ranges_[message.range];
  std::byte* first = range.bytes.contiguous();
  if (first == nullptr || message.offset + message.size > range.part.size()) {
    return nullptr;
  }
  return first + range.part.begin + message.offset;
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
