#include "shardkit/tests/cuda/fake_kernels.h"

#include <algorithm>
#include <cstring>
#include <variant>

#include "shardkit/tensor/cuda/kernels/kernels.h"
#include "shardkit/tensor/kernels/float_mode.h"

namespace shardkit::fake_gpu {
namespace {

using internal::Number;
namespace kernel = internal::kernel;

struct HostBlock {
  template <typename Work>
  void ForEachThread(Work work) const {
    for (int thread = kernel::kBlockThreads - 1; thread >= 0; --thread)
      work(thread);
  }
  void Synchronize() const {}
};

int64_t BytesOf(Number number) {
  if (number == Number::kRaw || number == Number::kF8E4M3 ||
      number == Number::kF8E5M2) {
    return 1;
  }
  return kernel::WithAddends(number, [](auto kind) -> int64_t {
    return sizeof(typename decltype(kind)::Addend);
  });
}

// Visits a launch, and returns whether all its addresses are good.
struct Translator {
  template <typename Byte>
  bool Translate(Byte*& address, int64_t span, int64_t bytes) const {
    const auto place = memory.Find(address, span);
    constexpr bool kWrites = !std::is_const_v<Byte>;
    if (!place || (kWrites && place->kind == Memory::Kind::kImported))
      return false;
    address = place->bytes;
    if (place->device != Memory::kPinned) return place->device == device;
    (kWrites ? result.bytes_to_host : result.bytes_from_host) += bytes;
    return true;
  }

  template <int kAxes>
  bool operator()(internal::WordLoop<kAxes>& loop) const {
    const auto side = [&](auto*& first, const int64_t* strides, Number number) {
      const int64_t word = loop.width * BytesOf(number);
      int64_t span = word;
      auto bits = static_cast<int64_t>(reinterpret_cast<uintptr_t>(first));
      for (int axis = 0; axis < loop.axes; ++axis) {
        span += (loop.size[axis] - 1) * strides[axis];
        bits |= strides[axis];
      }
      return (number != Number::kRaw || bits % word == 0) &&
             Translate(first, span, loop.words * word);
    };
    return loop.words > 0 &&
           (loop.from == nullptr ||
            side(loop.from, loop.from_stride, loop.from_number)) &&
           side(loop.to, loop.to_stride, loop.to_number);
  }

  bool operator()(internal::KernelBatch& batch) const {
    return batch.count > 0 &&
           std::all_of(batch.jobs, batch.jobs + batch.count, *this);
  }

  bool operator()(internal::KernelReduce& step) const {
    const auto side = [&](auto*& first, bool accumulates) {
      const bool is_half =
          step.number == Number::kF16 || step.number == Number::kBF16;
      const int64_t bytes =
          step.count * (accumulates && is_half ? 4 : BytesOf(step.number));
      return Translate(first, bytes, bytes);
    };
    return step.count > 0 && side(step.lhs, step.lhs_accumulates) &&
           side(step.rhs, false) && side(step.out, step.out_accumulates);
  }

  const Memory& memory;
  int device;
  HostLaunch& result;
};

}  // namespace

std::optional<HostLaunch> HostLaunch::Of(const internal::KernelLaunch& launch,
                                         const Memory& memory, int device) {
  HostLaunch result{launch};
  if (!std::visit(Translator{memory, device, result}, result.launch)) {
    return std::nullopt;
  }
  // Real copies need 64-bit indices only from 4 GiB.
  if (auto* copy = std::get_if<internal::KernelCopy>(&result.launch)) {
    copy->wide_index |= copy->words % 2 == 1;
  }
  return result;
}

void HostLaunch::Run() const {
  const internal::DefaultFloatMode float_mode;
  kernel::WithKernel(launch, [](auto body, const auto& arguments) {
    using Kernel = decltype(body);
    const int64_t tasks = Kernel::Tasks(arguments);
    const int64_t blocks = std::min<int64_t>(tasks, 3);
    for (int64_t index = blocks - 1; index >= 0; --index) {
      typename Kernel::Shared shared;
      std::memset(static_cast<void*>(&shared), 0xdb, sizeof(shared));
      kernel::RunBlock<Kernel>(arguments, tasks, index, blocks, HostBlock(),
                               shared);
    }
  });
}

}  // namespace shardkit::fake_gpu
