#include "shardkit/collectives/transport/cuda/read_ahead.h"

namespace shardkit::internal {

void ReadAhead::Announce(const Stream& stream, const Stream::Message& first) {
  if (first.size > 0) {
    announced_.push_back({&stream, first});
  }
}

void ReadAhead::Refill() {
  while (!announced_.empty() &&
         taken_ + static_cast<int>(started_.size()) < slots_.count()) {
    Read& read = started_.emplace_back(announced_.front());
    announced_.pop_front();
    const Stream& stream = *read.stream;
    Announce(stream, stream.Next(read.message, chunk_bytes_));
    read.slot = slots_.Next();
    stream.ForEachPart(read.message, [&](const ByteView& view, int64_t begin,
                                         int64_t count, int64_t at) {
      queue_.Pack(view, begin, count, read.slot + at);
    });
    read.filled = queue_.Mark();
  }
}

std::byte* ReadAhead::Take(const Stream& stream,
                           const Stream::Message& message) {
  Refill();
  const Read read = started_.at(0);
  started_.pop_front();
  ++taken_;
  if (read.stream != &stream || read.message.range != message.range ||
      read.message.offset != message.offset) {
    order_ = absl::InternalError("a device's messages were read out of order");
  }
  queue_.Wait(read.filled);
  return read.slot;
}

void ReadAhead::Release() {
  --taken_;
  Refill();
}

absl::Status ReadAhead::status() const {
  return order_.ok() ? queue_.status() : order_;
}

}  // namespace shardkit::internal
