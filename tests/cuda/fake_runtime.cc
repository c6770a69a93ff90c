#include "shardkit/tests/cuda/fake_runtime.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tests/cuda/fake_kernels.h"
#include "shardkit/tests/cuda/fake_memory.h"

namespace shardkit::fake_gpu {
namespace {

using internal::CudaStream;
using Kind = Memory::Kind;
using Place = Memory::Place;
constexpr int kPinned = Memory::kPinned;

struct Operation {
  std::function<void()> run;
  bool to_host;
  bool from_host;
};

struct FakeStream {
  int device;
  std::deque<Operation> pending = {};
  int64_t completed = 0;
  absl::Time stalled_until = absl::InfinitePast();

  int64_t submitted() const {
    return completed + static_cast<int64_t>(pending.size());
  }

  void RunUntil(int64_t count) {
    for (; completed < count && !pending.empty(); ++completed) {
      pending.front().run();
      pending.pop_front();
    }
  }
};

struct FakeEvent {
  int device;
  FakeStream* stream = nullptr;
  int64_t position = 0;
  int queries = 0;
};

// A block goes back to the pool once every stream has got this far.
struct QueuedFree {
  std::byte* block;
  std::vector<int64_t> positions;
};

thread_local int current_device = 0;

class FakeRuntime final : public internal::CudaRuntime {
 public:
  FakeRuntime() {
    for (int device = 0; device < kDevices; ++device)
      streams.push_back({device});
  }

  absl::StatusOr<int> CountDevices() override {
    return Call([]() -> absl::StatusOr<int> { return kDevices; },
                /*needs_context=*/false);
  }

  absl::StatusOr<int> GetDevice() override {
    return Call([]() -> absl::StatusOr<int> { return current_device; },
                /*needs_context=*/false);
  }

  absl::Status SetDevice(int device) override {
    return Call([&] {
      if (device < 0 || device >= kDevices) return Misuse("no such device");
      current_device = device;
      return absl::OkStatus();
    });
  }

  absl::StatusOr<int64_t> MaxPitch(int) override {
    return Call([]() -> absl::StatusOr<int64_t> { return kMaxPitch; });
  }

  absl::Status LoadKernels() override {
    return Call([&] {
      kernels_loaded[current_device] = true;
      return absl::OkStatus();
    });
  }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    return Call([&]() -> absl::StatusOr<std::byte*> {
      std::byte* const block = bytes > limit - memory.BytesInUse(Kind::kPooled)
                                   ? nullptr
                                   : memory.Allocate(current_device, bytes);
      if (block != nullptr) return block;
      return absl::ResourceExhaustedError("out of memory");
    });
  }

  absl::StatusOr<std::byte*> AllocatePinned(int64_t bytes) override {
    return Call([&]() -> absl::StatusOr<std::byte*> {
      return memory.Allocate(kPinned, bytes);
    });
  }

  absl::Status Free(std::byte* block) override {
    return Call([&] {
      const std::optional<Place> place = memory.Find(block, 1);
      if (!place || place->device != current_device)
        return Misuse("a bad free");
      QueuedFree& free = frees.emplace_back(QueuedFree{block, {}});
      for (const FakeStream& stream : streams) {
        free.positions.push_back(stream.submitted());
      }
      return absl::OkStatus();
    });
  }

  absl::Status FreePinned(std::byte* block) override {
    return FreeNow(block, Kind::kHost);
  }

  absl::StatusOr<std::byte*> AllocateExported(int64_t bytes,
                                              IpcHandle& handle) override {
    return Call([&]() -> absl::StatusOr<std::byte*> {
      if (ipc == Ipc::kNoExport)
        return absl::ResourceExhaustedError("out of memory");
      return memory.Export(current_device, bytes, handle);
    });
  }

  absl::StatusOr<std::byte*> Import(const IpcHandle& handle) override {
    return Call([&]() -> absl::StatusOr<std::byte*> {
      ++counts.imports;
      IpcHandle other;
      std::byte* const block = ipc == Ipc::kNoImport ? nullptr
                               : ipc == Ipc::kWrongMemory
                                   ? memory.Export(current_device, 4096, other)
                                   : memory.Import(current_device, handle);
      if (block != nullptr) return block;
      return absl::InternalError("invalid resource handle");
    });
  }

  absl::Status CloseImport(std::byte* block) override {
    return ipc == Ipc::kWrongMemory ? absl::OkStatus()
                                    : FreeNow(block, Kind::kImported);
  }

  absl::StatusOr<Location> Locate(const std::byte* address) override {
    return Call([&]() -> absl::StatusOr<Location> {
      const std::optional<Place> place = memory.Find(address, 1);
      if (!place) return Location{Memory::kPageable, -1};
      if (place->device == kPinned) return Location{Memory::kPinned, 0};
      return Location{Memory::kDevice, place->device};
    });
  }

  absl::StatusOr<CudaStream> CreateStream() override {
    return Call([&]() -> absl::StatusOr<CudaStream> {
      return CudaStream{&streams.emplace_back(FakeStream{current_device})};
    });
  }

  absl::Status SynchronizeStream(CudaStream stream) override {
    return Call([&] {
      StreamOf(stream).RunUntil(StreamOf(stream).submitted());
      return absl::OkStatus();
    });
  }

  absl::StatusOr<Event> CreateEvent() override {
    return Call([&]() -> absl::StatusOr<Event> {
      return Event{&events.emplace_back(FakeEvent{current_device})};
    });
  }

  absl::Status RecordEvent(Event handle, CudaStream stream) override {
    return Call([&] {
      FakeEvent& event = *static_cast<FakeEvent*>(handle);
      FakeStream& in = StreamOf(stream);
      if (event.device != in.device) return Misuse("another device's event");
      event = {event.device, &in, in.submitted()};
      return absl::OkStatus();
    });
  }

  absl::StatusOr<bool> QueryEvent(Event handle) override {
    return Call([&]() -> absl::StatusOr<bool> {
      FakeEvent& event = *static_cast<FakeEvent*>(handle);
      if (event.stream == nullptr) return Misuse("an event was not recorded");
      if (absl::Now() < event.stream->stalled_until) return false;
      if (event.stream->completed < event.position && ++event.queries < 3) {
        return false;
      }
      event.stream->RunUntil(event.position);
      return true;
    });
  }

  absl::Status SynchronizeEvent(Event handle) override {
    return Call([&] {
      const FakeEvent& event = *static_cast<FakeEvent*>(handle);
      if (event.stream == nullptr) return Misuse("an event was not recorded");
      if (!ignore_waits) event.stream->RunUntil(event.position);
      return absl::OkStatus();
    });
  }

  absl::Status Copy(const std::byte* from, std::byte* to, int64_t bytes,
                    CudaStream stream) override {
    return Call([&] {
      ++counts.plain_copies;
      return CopyRows(from, bytes, to, bytes, bytes, 1, stream);
    });
  }

  absl::Status Copy2D(const std::byte* from, int64_t from_pitch, std::byte* to,
                      int64_t to_pitch, int64_t width, int64_t height,
                      CudaStream stream) override {
    return Call([&] {
      ++counts.copies_2d;
      if (std::min(from_pitch, to_pitch) < width ||
          std::max(from_pitch, to_pitch) > kMaxPitch) {
        return Misuse("a bad pitch");
      }
      return CopyRows(from, from_pitch, to, to_pitch, width, height, stream);
    });
  }

  absl::Status CopyBetween(const std::byte* from, int from_device,
                           std::byte* to, int to_device, int64_t bytes,
                           CudaStream stream) override {
    return Call([&] {
      ++counts.plain_copies;
      return CopyRows(from, bytes, to, bytes, bytes, 1, stream,
                      std::pair(from_device, to_device));
    });
  }

  absl::Status Launch(const internal::KernelLaunch& launch,
                      CudaStream handle) override {
    return Call([&] {
      ++counts.kernels;
      counts.tiled_kernels +=
          std::holds_alternative<internal::KernelTiles>(launch);
      FakeStream& stream = StreamOf(handle);
      if (!kernels_loaded[current_device])
        return Misuse("a kernel loaded late");
      if (stream.device != current_device)
        return Misuse("another device's stream");
      const auto on_host = HostLaunch::Of(launch, memory, current_device);
      if (!on_host) return Misuse("a kernel's illegal address");
      Submit(stream, on_host->bytes_from_host, on_host->bytes_to_host,
             [on_host] { on_host->Run(); });
      return absl::OkStatus();
    });
  }

  void CompleteFrees() {
    for (; !frees.empty(); frees.pop_front()) {
      const auto& [block, positions] = frees.front();
      for (size_t i = 0; i < positions.size(); ++i) {
        if (streams[i].completed < positions[i]) return;
      }
      if (!memory.Free(block, Kind::kPooled)) ++counts.misuses;
    }
  }

  FakeStream& StreamOf(CudaStream stream) {
    return stream == nullptr ? streams[current_device]
                             : *static_cast<FakeStream*>(stream);
  }

  std::mutex mutex;
  fake_gpu::Memory memory;
  std::deque<FakeStream> streams;  // First each device's default one.
  std::deque<FakeEvent> events;
  std::deque<QueuedFree> frees;
  Counters counts;
  Ipc ipc = Ipc::kWorks;
  bool dies = false;
  int64_t limit = int64_t{1} << 30;
  int calls_to_failure = -1;
  bool fatal = false;
  bool failed = false;
  bool ignore_waits = false;
  bool kernels_loaded[kDevices] = {};
  bool has_context[kDevices] = {};

 private:
  template <typename Body>
  auto Call(Body body, bool needs_context = true) -> decltype(body()) {
    const std::lock_guard lock(mutex);
    const absl::Cleanup set_up = [&] {
      has_context[current_device] |= needs_context;
    };
    CompleteFrees();
    const bool fails_now = calls_to_failure == 0;
    if (fails_now && dies) std::raise(SIGKILL);
    if (calls_to_failure >= 0) --calls_to_failure;
    failed |= fails_now;
    if (!fails_now && !(failed && fatal)) return body();
    if (fatal) {
      for (FakeStream& stream : streams) stream.pending.clear();
    }
    return absl::InternalError("an injected fault");
  }

  absl::Status Misuse(const char* what) {
    ++counts.misuses;
    return absl::InternalError(absl::StrCat("misuse of CUDA: ", what));
  }

  absl::Status FreeNow(std::byte* block, Kind kind) {
    return Call([&] {
      ++counts.device_synchronizations;
      for (FakeStream& stream : streams) {
        if (stream.stalled_until == absl::InfiniteFuture())
          return Misuse("a free that would never return");
        stream.RunUntil(stream.submitted());
      }
      return memory.Free(block, kind) ? absl::OkStatus() : Misuse("a bad free");
    });
  }

  void Submit(FakeStream& stream, int64_t from_host, int64_t to_host,
              std::function<void()> run) {
    stream.pending.push_back({std::move(run), to_host > 0, from_host > 0});
    counts.bytes_to_host += to_host;
    counts.bytes_from_host += from_host;
    int64_t down = 0;
    int64_t up = 0;
    for (const FakeStream& each : streams) {
      for (const Operation& operation : each.pending) {
        down += operation.to_host ? 1 : 0;
        up += operation.from_host ? 1 : 0;
      }
    }
    counts.overlapping_copies =
        std::max(counts.overlapping_copies, std::min(down, up));
  }

  absl::Status CopyRows(const std::byte* from, int64_t from_pitch,
                        std::byte* to, int64_t to_pitch, int64_t width,
                        int64_t height, CudaStream stream,
                        std::optional<std::pair<int, int>> between = {}) {
    const auto source = memory.Find(from, (height - 1) * from_pitch + width);
    const auto target = memory.Find(to, (height - 1) * to_pitch + width);
    if (!source || !target) return Misuse("a copy of pageable or no memory");
    const std::pair devices(source->device, target->device);
    const bool is_up = devices.first == kPinned;
    const bool is_down = devices.second == kPinned;
    if (between ? devices != *between
                : devices.first != devices.second && !is_up && !is_down) {
      return Misuse("a copy that does not name its two devices");
    }
    Submit(StreamOf(stream), is_up * width * height, is_down * width * height,
           [=] {
             for (int64_t row = 0; row < height; ++row) {
               std::memcpy(target->bytes + row * to_pitch,
                           source->bytes + row * from_pitch, width);
             }
           });
    return absl::OkStatus();
  }
};

FakeRuntime& Fake() {
  static auto* const fake = new FakeRuntime;
  return *fake;
}

__attribute__((constructor)) void Install() {
  internal::SetCudaRuntimeForTesting(&Fake());
}

}  // namespace

Counters counters() {
  const std::lock_guard lock(Fake().mutex);
  Counters counts = Fake().counts;
  for (const FakeStream& stream : Fake().streams) {
    counts.pending_operations += static_cast<int64_t>(stream.pending.size());
  }
  Fake().CompleteFrees();
  counts.device_bytes = Fake().memory.BytesInUse(Kind::kPooled);
  counts.exported_bytes = Fake().memory.BytesInUse(Kind::kExported);
  counts.imported_bytes = Fake().memory.BytesInUse(Kind::kImported);
  counts.pinned_bytes = Fake().memory.BytesInUse(Kind::kHost);
  return counts;
}

bool HasContext(int device) {
  const std::lock_guard lock(Fake().mutex);
  return Fake().has_context[device];
}

void ResetCounters() {
  const std::lock_guard lock(Fake().mutex);
  Fake().counts = {Fake().counts.misuses};
}

void FailAfter(int calls, bool fatal) {
  const std::lock_guard lock(Fake().mutex);
  Fake().calls_to_failure = calls;
  Fake().fatal = fatal;
}

void DieAfter(int calls) {
  const std::lock_guard lock(Fake().mutex);
  Fake().calls_to_failure = calls;
  Fake().dies = true;
}

void SetIpc(Ipc ipc) {
  const std::lock_guard lock(Fake().mutex);
  Fake().ipc = ipc;
}

bool Disarm() {
  const std::lock_guard lock(Fake().mutex);
  Fake().calls_to_failure = -1;
  return std::exchange(Fake().failed, false);
}

void LimitDeviceMemory(int64_t bytes) {
  const std::lock_guard lock(Fake().mutex);
  Fake().limit = bytes;
}

void Stall(internal::CudaStream stream, absl::Duration time) {
  const std::lock_guard lock(Fake().mutex);
  Fake().StreamOf(stream).stalled_until = absl::Now() + time;
}

void IgnoreEventWaits(bool ignore) {
  const std::lock_guard lock(Fake().mutex);
  Fake().ignore_waits = ignore;
}

}  // namespace shardkit::fake_gpu
