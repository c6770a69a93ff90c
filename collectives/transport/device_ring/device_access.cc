#include "shardkit/collectives/transport/device_ring/device_access.h"

namespace shardkit::internal {

// It lends a contiguous message where it lies, and no other.
struct DeviceAccess::Kernels {
  struct Reader final : StreamReader {
    explicit Reader(Kernels& kernels) : of(kernels) {}

    void Read(const Stream& stream, const Message& message,
              std::byte* out) override {
      stream.ForEachPart(message, [&](const ByteView& view, int64_t begin,
                                      int64_t count, int64_t at) {
        of.queue->Pack(view, begin, count, out + at);
      });
    }
    const std::byte* Lend(const Stream& stream,
                          const Message& message) override {
      return stream.ContiguousOnDevice(message);
    }
    void Reclaim(const std::byte*) override {}

    Kernels& of;
  };

  struct Writer final : StreamWriter {
    explicit Writer(Kernels& kernels) : of(kernels) {}

    void Write(const Stream& stream, const Message& message,
               const std::byte* in) override {
      stream.ForEachPart(message, [&](const ByteView& view, int64_t begin,
                                      int64_t count, int64_t at) {
        of.queue->Unpack(view, begin, count, in + at);
      });
    }
    std::byte* Lend(const Stream& stream, const Message& message) override {
      return stream.ContiguousOnDevice(message);
    }
    void Accept(const Stream&, const Message&, const std::byte*) override {}

    Kernels& of;
  };

  struct Sums final : Accumulators {
    explicit Sums(Kernels& kernels) : of(kernels) {}

    std::byte* Slot(int index) const override {
      return of.pairs.sums() + index * of.pairs.slot_bytes();
    }
    void Copy(const std::byte* from, std::byte* to, int64_t bytes) override {
      of.queue->CopyBytes(of.device, from, to, bytes);
    }
    void Step(const Reduction& reduction, const std::byte* lhs,
              const std::byte* rhs, std::byte* out, int64_t count, bool first,
              bool last) override {
      of.queue->Reduce(
          of.device, PlanReduce(reduction.reducer, lhs, rhs, out, count, first,
                                last, reduction.divisor));
    }

    Kernels& of;
  };

  Kernels(int its_device, const DevicePairs& its_pairs)
      : device(its_device), pairs(its_pairs) {}

  const int device;
  const DevicePairs& pairs;
  Reader reader{*this};
  Writer writer{*this};
  Sums sums{*this};
  std::optional<CopyQueue> queue;  // During a run.
};

DeviceAccess::DeviceAccess(std::unique_ptr<TensorAccess> staged,
                           Channel& channel, const DevicePairs& pairs,
                           int device)
    : staged_(std::move(staged)),
      kernels_(std::make_unique<Kernels>(device, pairs)),
      route_(channel, pairs) {}

DeviceAccess::~DeviceAccess() = default;

StreamReader& DeviceAccess::ReaderFor(const StreamUse& use) {
  return use.in_device_memory ? kernels_->reader : staged_->ReaderFor(use);
}

StreamWriter& DeviceAccess::WriterFor(const StreamUse& use) {
  return use.in_device_memory ? kernels_->writer : staged_->WriterFor(use);
}

Accumulators& DeviceAccess::AccumulatorsFor(const StreamUse& use) {
  return use.in_device_memory ? kernels_->sums : staged_->AccumulatorsFor(use);
}

absl::Status DeviceAccess::BeginRun(
    const Exchange& exchange, absl::FunctionRef<absl::Status()> keep_waiting) {
  route_.BeginRun(kernels_->queue.emplace(CopyQueue::Packed::kOnDevice));
  return staged_->BeginRun(exchange, keep_waiting);
}

void DeviceAccess::EndRun() {
  kernels_->queue.reset();
  staged_->EndRun();
}

absl::Status DeviceAccess::status() const {
  const absl::Status& own = kernels_->queue->status();
  return own.ok() ? staged_->status() : absl::InternalError(own.message());
}

}  // namespace shardkit::internal
