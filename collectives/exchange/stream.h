#ifndef SHARDKIT_COLLECTIVES_EXCHANGE_STREAM_H_
#define SHARDKIT_COLLECTIVES_EXCHANGE_STREAM_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "shardkit/base/topology/relay.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// Consecutive bytes of a tensor's elements, taken in row-major order.
struct ByteRange {
  explicit ByteRange(const StridedArray& tensor)
      : bytes(tensor), part{0, bytes.size()} {}
  ByteRange(const StridedArray& tensor, Relay::Range part)
      : bytes(tensor), part(part) {}

  // These travel as `wire`, for which CanCast holds: Pack casts to it and
  // Unpack from it. `part` counts its bytes, and splits no element, as a
  // Relay's never does. Both ends of a cast take WireDType.
  ByteRange(const StridedArray& tensor, DType wire)
      : bytes(ByteView(tensor).As(wire)), part{0, bytes.size()} {}
  ByteRange(const StridedArray& tensor, DType wire, Relay::Range part)
      : bytes(ByteView(tensor).As(wire)), part(part) {}

  ByteView bytes;
  Relay::Range part;
};

// All the bytes that one rank sends to another in a stage, or receives from it.
// Both ends list ranges of the same sizes, though with strides of their own.
class Stream {
 public:
  // The part of a stream that travels at one time: `size` bytes, starting
  // `offset` bytes into range number `range`.
  struct Message {
    size_t range = 0;
    int64_t offset = 0;
    int64_t size = 0;
  };

  void Append(ByteRange range);
  void Clear();

  int64_t size() const { return size_; }
  size_t num_ranges() const { return ranges_.size(); }

  // Whether any range is on a CUDA device, where Pack and Unpack cannot reach.
  bool on_device() const { return on_device_; }

  // The CUDA device that all its ranges are on, or -1.
  int only_device() const { return only_device_; }

  // The whole stream as one message.
  Message All() const { return {0, 0, size_}; }

  // The message after `previous`, which is empty at the end. Start from an
  // empty one. Large ranges are cut into messages of their own, so that they
  // can travel straight between tensors; small ones are packed together. Cuts
  // depend on sizes alone, so both ends make the same. They split no element,
  // since `chunk_bytes` is a multiple of 64.
  Message Next(const Message& previous, int64_t chunk_bytes) const;

  // The message's memory if it is one run, on the host or on a device;
  // otherwise null.
  std::byte* Contiguous(const Message& message) const;
  std::byte* ContiguousOnDevice(const Message& message) const;

  // Whether Contiguous can be null for some message.
  bool NeedsPacking() const;

  void Pack(const Message& message, std::byte* out) const;
  void Unpack(const Message& message, const std::byte* in) const;

  // Calls visit(view, begin, count, at) for each range's share of the message,
  // which starts at its byte `at`.
  template <typename Visit>
  void ForEachPart(const Message& message, Visit visit) const {
    int64_t offset = message.offset;
    int64_t done = 0;
    for (size_t i = message.range; done < message.size; ++i, offset = 0) {
      const ByteRange& range = ranges_[i];
      const int64_t count =
          std::min(message.size - done, range.part.size() - offset);
      visit(range.bytes, range.part.begin + offset, count, done);
      done += count;
    }
  }

 private:
  std::byte* Within(std::byte* run, const Message& message) const;

  std::vector<ByteRange> ranges_;
  int64_t size_ = 0;
  bool on_device_ = false;
  int only_device_ = -1;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_EXCHANGE_STREAM_H_
