#include "shardkit/collectives/transport/host/host_access.h"

#include <cstring>

namespace shardkit::internal {

struct HostAccess::Queue {
  struct Reader final : StreamReader {
    void Read(const Stream& stream, const Message& message,
              std::byte* out) override {
      stream.Pack(message, out);
    }

    const std::byte* Lend(const Stream& stream,
                          const Message& message) override {
      if (const std::byte* data = stream.Contiguous(message)) return data;
      std::byte* const slot = slots->Take();
      if (slot != nullptr) stream.Pack(message, slot);
      return slot;
    }

    void Reclaim(const std::byte* data) override {
      if (slots->Contains(data)) slots->GiveBack();
    }

    ScratchSlots* slots = nullptr;
  } reader;

  struct Writer final : StreamWriter {
    void Write(const Stream& stream, const Message& message,
               const std::byte* in) override {
      stream.Unpack(message, in);
    }

    std::byte* Lend(const Stream& stream, const Message& message) override {
      std::byte* const data = stream.Contiguous(message);
      return data != nullptr ? data : slots->Take();
    }

    void Accept(const Stream& stream, const Message& message,
                const std::byte* data) override {
      if (!slots->Contains(data)) return;
      stream.Unpack(message, data);
      slots->GiveBack();
    }

    ScratchSlots* slots = nullptr;
  } writer;
};

HostAccess::HostAccess(Scratch& scratch, CopyThread& copy_thread, bool repeated)
    : scratch_(scratch), copy_thread_(copy_thread), repeated_(repeated) {}

HostAccess::~HostAccess() = default;

void HostAccess::Prepare(const Exchange& exchange) {
  copies_.Prepare(exchange);
  helped_ = nullptr;
  for (const Stage& stage : exchange.stages()) {
    if (LocalCopies::WantsHelp(stage) &&
        (!repeated_ || copy_thread_.EnsureKept())) {
      helped_ = &stage;
      return;
    }
  }
}

HostAccess::Queue& HostAccess::QueueFor(const StreamUse& use) {
  while (queues_.size() <= static_cast<size_t>(use.queue)) {
    queues_.push_back(std::make_unique<Queue>());
  }
  Queue& queue = *queues_[use.queue];
  queue.reader.slots = queue.writer.slots =
      &scratch_.Require(use.queue, use.stream->NeedsPacking() ? use.loans : 0,
                        use.largest_message);
  return queue;
}

StreamReader& HostAccess::ReaderFor(const StreamUse& use) {
  return QueueFor(use).reader;
}

StreamWriter& HostAccess::WriterFor(const StreamUse& use) {
  return QueueFor(use).writer;
}

Accumulators& HostAccess::AccumulatorsFor(const StreamUse& use) {
  accumulators_.slots =
      &scratch_.Require(use.queue, Accumulators::kSlots, use.largest_message);
  return accumulators_;
}

void HostAccess::HostAccumulators::Copy(const std::byte* from, std::byte* to,
                                        int64_t bytes) {
  std::memcpy(to, from, bytes);
}

void HostAccess::HostAccumulators::Step(const Reduction& reduction,
                                        const std::byte* lhs,
                                        const std::byte* rhs, std::byte* out,
                                        int64_t count, bool first, bool last) {
  reduction.reducer.Step(lhs, rhs, out, count, first, last, reduction.divisor);
}

void HostAccess::BeginStage(const Stage& stage) {
  copies_.Begin(stage, &stage == helped_ ? &copy_thread_ : nullptr, repeated_);
}

bool HostAccess::CopyInGap(int64_t bytes) {
  return !copies_.has_helper() && CopyRest(bytes);
}

bool HostAccess::CopyRest(int64_t bytes) {
  if (copies_.done()) return false;
  copies_.Copy(bytes);
  return true;
}

}  // namespace shardkit::internal
