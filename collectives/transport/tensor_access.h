#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_TENSOR_ACCESS_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_TENSOR_ACCESS_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/exchange/stream.h"

namespace shardkit::internal {

// Gets the messages of outgoing streams out of their tensors.
class StreamReader {
 public:
  using Message = Stream::Message;

  // Announces a stream before its first message is asked for. The announced
  // streams are then read in rotation, a message of each at a time.
  virtual void Expect(const Stream& /*stream*/, const Message& /*first*/) {}

  // Copies a message to `out`.
  virtual void Read(const Stream& stream, const Message& message,
                    std::byte* out) = 0;

  // Or lends host memory that holds the message, if it can do so now; otherwise
  // returns null. Loans are reclaimed in the order in which they were made.
  virtual const std::byte* Lend(const Stream& stream,
                                const Message& message) = 0;
  virtual void Reclaim(const std::byte* data) = 0;

 protected:
  ~StreamReader() = default;
};

// Puts the messages of incoming streams into their tensors.
class StreamWriter {
 public:
  using Message = Stream::Message;

  // As for StreamReader.
  virtual void Expect(const Stream& /*stream*/, const Message& /*first*/) {}

  // Copies a message from `in`.
  virtual void Write(const Stream& stream, const Message& message,
                     const std::byte* in) = 0;

  // Or lends host memory for the message to be put in, if it can do so now;
  // otherwise returns null. Loans come back filled, in order, through Accept.
  virtual std::byte* Lend(const Stream& stream, const Message& message) = 0;
  virtual void Accept(const Stream& stream, const Message& message,
                      const std::byte* data) = 0;

 protected:
  ~StreamWriter() = default;
};

// The memory in which a reduction keeps a message's running result, and the
// processor that works on it.
class Accumulators {
 public:
  static constexpr int kSlots = 4;

  // Each has room for a message, and they lie side by side.
  virtual std::byte* Slot(int index) const = 0;

  virtual void Copy(const std::byte* from, std::byte* to, int64_t bytes) = 0;

  // As Reducer::Step.
  virtual void Step(const Reduction& reduction, const std::byte* lhs,
                    const std::byte* rhs, std::byte* out, int64_t count,
                    bool first, bool last) = 0;

 protected:
  ~Accumulators() = default;
};

// How a call is going to use one stream.
struct StreamUse {
  const Stream* stream;
  int64_t largest_message;
  // Streams with the same small number take turns on one reader or writer.
  int queue;
  // How many loans at a time that one must be able to make. With 0, it may
  // refuse them all.
  int loans;
  // Whether its messages, and so its loans, are in the memory of its device.
  bool in_device_memory;
};

// How one call reaches this rank's tensors: transport/host/ does so directly,
// transport/cuda/ through pinned memory, and transport/device_ring/ in kernels.
class TensorAccess {
 public:
  virtual ~TensorAccess() = default;

  // While the call is prepared. The results stay valid until it is prepared
  // again.
  virtual StreamReader& ReaderFor(const StreamUse& use) = 0;
  virtual StreamWriter& WriterFor(const StreamUse& use) = 0;
  virtual Accumulators& AccumulatorsFor(const StreamUse& use) = 0;

  // Starts a run, before the agreement. While it waits for the caller's own
  // work on the tensors, it calls `keep_waiting` and stops at its error.
  virtual absl::Status BeginRun(
      const Exchange& exchange,
      absl::FunctionRef<absl::Status()> keep_waiting) = 0;

  // Follows every BeginRun, even a failed one. Nothing touches the tensors once
  // this has returned.
  virtual void EndRun() = 0;

  // The first error of this run. Reading and writing go on after an error, with
  // unspecified bytes, so that no peer is left waiting.
  virtual absl::Status status() const = 0;

  // Starts a stage, once its streams have been announced.
  virtual void BeginStage(const Stage& stage) = 0;

  // Each does about `bytes` of the stage's copies within this rank, and returns
  // whether it did any. The first is for the gaps between messages, and leaves
  // the work to another thread if there is one.
  virtual bool CopyInGap(int64_t bytes) = 0;
  virtual bool CopyRest(int64_t bytes) = 0;

  // Returns once all that the stage wrote is in place.
  virtual void EndStage() = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_TENSOR_ACCESS_H_
