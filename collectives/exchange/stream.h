#ifndef SHARDKIT_COLLECTIVES_EXCHANGE_STREAM_H_
#define SHARDKIT_COLLECTIVES_EXCHANGE_STREAM_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "shardkit/base/relay.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Consecutive bytes of a view's elements, in row-major order.
struct Piece {
  explicit Piece(const ConstTensorView& view)
      : bytes(view), range{0, bytes.size()} {}
  Piece(const ConstTensorView& view, Relay::Range part)
      : bytes(view), range(part) {}

  ByteView bytes;
  Relay::Range range;
};

// The pieces that one rank sends to another, or receives from it, in order.
// Both ends list pieces of the same sizes, though with strides of their own.
class Stream {
 public:
  // `size` bytes, starting `offset` bytes into piece number `piece`.
  struct Message {
    size_t piece = 0;
    int64_t offset = 0;
    int64_t size = 0;
  };

  void Append(Piece piece);

  int64_t size() const { return size_; }

  // Whether any piece is on a CUDA device. Such a stream is copied by a
  // DeviceStaging, and not by the methods here.
  bool on_device() const { return on_device_; }

  // The whole stream as one message.
  Message All() const { return {0, 0, size_}; }

  // The message after `previous`, which is empty at the end. Start from an
  // empty one. Large pieces are cut into messages of their own, so that they
  // can travel straight between tensors; small ones are packed together. Cuts
  // depend on sizes alone, so both ends make the same.
  Message Next(const Message& previous, int64_t chunk_bytes) const;

  // The message's memory if it is one run, otherwise null.
  std::byte* Contiguous(const Message& message) const;

  // Whether it is in host memory, and Contiguous can be null for some message.
  bool NeedsPacking() const;

  void Pack(const Message& message, std::byte* out) const;
  void Unpack(const Message& message, const std::byte* in) const;

  // Calls visit(view, begin, count, at) for each piece's share of the message,
  // which starts at its byte `at`.
  template <typename Visit>
  void ForEachPart(const Message& message, Visit visit) const {
    int64_t offset = message.offset;
    int64_t done = 0;
    for (size_t i = message.piece; done < message.size; ++i, offset = 0) {
      const Piece& piece = pieces_[i];
      const int64_t count =
          std::min(message.size - done, piece.range.size() - offset);
      visit(piece.bytes, piece.range.begin + offset, count, done);
      done += count;
    }
  }

 private:
  std::vector<Piece> pieces_;
  int64_t size_ = 0;
  bool on_device_ = false;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_EXCHANGE_STREAM_H_
