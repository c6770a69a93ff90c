#include "shardkit/collectives/transport/cuda/staging.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/cuda/read_ahead.h"
#include "shardkit/collectives/transport/cuda/write_behind.h"
#include "shardkit/tensor/cuda/stream_pool.h"

namespace shardkit::internal {

struct DeviceStaging::Reader final : StreamReader {
  explicit Reader(int window) : free_loans(window) {}

  void Expect(const Stream& stream, const Message& first) override {
    downloads->Announce(stream, first);
  }

  void Read(const Stream& stream, const Message& message,
            std::byte* out) override {
    std::memcpy(out, downloads->Take(stream, message), message.size);
    downloads->Release();
  }

  const std::byte* Lend(const Stream& stream, const Message& message) override {
    if (free_loans == 0) return nullptr;
    --free_loans;
    return downloads->Take(stream, message);
  }

  void Reclaim(const std::byte*) override {
    ++free_loans;
    downloads->Release();
  }

  int64_t slot_bytes = 0;
  int free_loans;
  std::optional<ReadAhead> downloads;  // During a run.
};

struct DeviceStaging::Writer final : StreamWriter {
  explicit Writer(int window) : free_loans(window) {}

  void Write(const Stream& stream, const Message& message,
             const std::byte* in) override {
    std::byte* const slot = uploads->Reserve();
    std::memcpy(slot, in, message.size);
    uploads->Upload(stream, message, slot);
  }

  std::byte* Lend(const Stream&, const Message&) override {
    if (free_loans == 0) return nullptr;
    --free_loans;
    return uploads->Reserve();
  }

  void Accept(const Stream& stream, const Message& message,
              const std::byte* data) override {
    ++free_loans;
    uploads->Upload(stream, message, data);
  }

  int64_t slot_bytes = 0;
  int free_loans;
  std::optional<WriteBehind> uploads;  // During a run.
};

namespace {

template <typename End>
End& StagedEnd(std::map<int, std::unique_ptr<End>>& ends, const StreamUse& use,
               int window) {
  std::unique_ptr<End>& end = ends[use.queue];
  if (end == nullptr) end = std::make_unique<End>(window);
  end->slot_bytes = std::max(end->slot_bytes, use.largest_message);
  return *end;
}

}  // namespace

DeviceStaging::DeviceStaging(TensorAccess& host, int64_t chunk_bytes,
                             int window)
    : host_(host), chunk_bytes_(chunk_bytes), window_(window) {}

DeviceStaging::~DeviceStaging() = default;

StreamReader& DeviceStaging::ReaderFor(const StreamUse& use) {
  if (!use.stream->on_device()) return host_.ReaderFor(use);
  return StagedEnd(readers_, use, window_);
}

StreamWriter& DeviceStaging::WriterFor(const StreamUse& use) {
  if (!use.stream->on_device()) return host_.WriterFor(use);
  return StagedEnd(writers_, use, window_);
}

absl::Status DeviceStaging::BeginRun(
    const Exchange& exchange, absl::FunctionRef<absl::Status()> keep_waiting) {
  SHARDKIT_RETURN_IF_ERROR(host_.BeginRun(exchange, keep_waiting));
  copied_ = absl::OkStatus();
  copier_.emplace();
  std::set<int> devices;
  for (const Stage& stage : exchange.stages()) {
    devices.insert(stage.devices().begin(), stage.devices().end());
    for (const auto& [from, to] : stage.device_copies()) {
      SHARDKIT_RETURN_IF_ERROR(copier_->Reserve(from, to));
    }
  }
  // One slot more than can be on loan, for the device to work on meanwhile.
  for (const auto& [queue, reader] : readers_) {
    PinnedSlots& slots = reader->downloads.emplace(chunk_bytes_).slots();
    SHARDKIT_RETURN_IF_ERROR(slots.Allocate(window_ + 1, reader->slot_bytes));
  }
  for (const auto& [queue, writer] : writers_) {
    PinnedSlots& slots = writer->uploads.emplace().slots();
    SHARDKIT_RETURN_IF_ERROR(slots.Allocate(window_ + 1, writer->slot_bytes));
  }
  for (const int device : devices) {
    SHARDKIT_RETURN_IF_ERROR(AwaitCallerStream(device, keep_waiting));
  }
  return absl::OkStatus();
}

void DeviceStaging::EndRun() {
  for (const auto& [queue, reader] : readers_) reader->downloads.reset();
  for (const auto& [queue, writer] : writers_) writer->uploads.reset();
  copier_.reset();
  host_.EndRun();
}

absl::Status DeviceStaging::status() const {
  absl::Status first = copied_;
  for (const auto& [queue, reader] : readers_) {
    first.Update(reader->downloads->status());
  }
  for (const auto& [queue, writer] : writers_) {
    first.Update(writer->uploads->status());
  }
  return first.ok() ? first : absl::InternalError(first.message());
}

void DeviceStaging::BeginStage(const Stage& stage) {
  host_.BeginStage(stage);
  for (const auto& [queue, reader] : readers_) reader->downloads->Refill();
  for (const auto& [from, to] : stage.device_copies()) copier_->Add(from, to);
  copier_->Launch();
}

bool DeviceStaging::CopyInGap(int64_t bytes) {
  return copier_->Step() || host_.CopyInGap(bytes);
}

bool DeviceStaging::CopyRest(int64_t bytes) {
  return copier_->Step() || host_.CopyRest(bytes);
}

void DeviceStaging::EndStage() {
  for (const auto& [queue, writer] : writers_) writer->uploads->WaitForAll();
  copied_.Update(copier_->Finish());
  host_.EndStage();
}

}  // namespace shardkit::internal
