#include "shardkit/collectives/exchange/stream.h"

#include <algorithm>
#include <utility>

namespace shardkit::internal {

void Stream::Append(Piece piece) {
  size_ += piece.range.size();
  on_device_ |= piece.bytes.on_device();
  pieces_.push_back(std::move(piece));
}

Stream::Message Stream::Next(const Message& previous,
                             int64_t chunk_bytes) const {
  Message next{previous.piece, previous.offset + previous.size, 0};
  const auto size_of = [&](size_t i) { return pieces_[i].range.size(); };
  while (next.piece < pieces_.size() && next.offset >= size_of(next.piece)) {
    next.offset -= size_of(next.piece++);
  }
  const int64_t large = chunk_bytes / 2;
  if (next.piece < pieces_.size() && size_of(next.piece) >= large) {
    next.size = std::min(chunk_bytes, size_of(next.piece) - next.offset);
    return next;
  }
  for (size_t i = next.piece; i < pieces_.size() && size_of(i) < large &&
                              next.size + size_of(i) <= chunk_bytes;
       ++i) {
    next.size += size_of(i);
  }
  return next;
}

std::byte* Stream::Contiguous(const Message& message) const {
  const Piece& piece = pieces_[message.piece];
  std::byte* first = piece.bytes.contiguous();
  if (first == nullptr || message.offset + message.size > piece.range.size()) {
    return nullptr;
  }
  return first + piece.range.begin + message.offset;
}

bool Stream::NeedsPacking() const {
  if (on_device_) return false;
  return pieces_.size() > 1 ||
         (pieces_.size() == 1 && pieces_[0].bytes.contiguous() == nullptr);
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
