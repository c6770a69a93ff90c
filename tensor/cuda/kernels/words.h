#ifndef SHARDKIT_TENSOR_CUDA_KERNELS_WORDS_H_
#define SHARDKIT_TENSOR_CUDA_KERNELS_WORDS_H_

// How one thread of a kernel reads and writes memory.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "shardkit/tensor/cuda/kernels/launches.h"
#include "shardkit/tensor/elements/bits.h"
#include "shardkit/tensor/elements/formats.h"

#ifdef __CUDA_ARCH__
#define SHARDKIT_UNROLL _Pragma("unroll")
#else
#define SHARDKIT_UNROLL
#endif

// Lets the next template call back into either host or device code.
#ifdef __CUDACC__
#define SHARDKIT_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define SHARDKIT_EITHER_SIDE
#endif

namespace shardkit::internal::kernel {

inline constexpr int kBlockThreads = 256;

SHARDKIT_ANYWHERE int64_t DivideUp(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

// Consecutive values that a thread reads or writes with few instructions.
template <typename T, int kLanes>
struct alignas(sizeof(T) * kLanes < 16 ? sizeof(T) * kLanes : 16) Pack {
  T lane[kLanes];
};

template <typename T>
SHARDKIT_ANYWHERE T LoadAligned(const std::byte* at) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(at);
#else
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
#endif
}

template <typename T>
SHARDKIT_ANYWHERE void StoreAligned(std::byte* at, const T& value) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<T*>(at) = value;
#else
  std::memcpy(at, &value, sizeof(T));
#endif
}

template <typename T>
SHARDKIT_ANYWHERE bool IsAlignedFor(const std::byte* at) {
  return reinterpret_cast<uintptr_t>(at) % alignof(T) == 0;
}

// These two take any address, since a GPU faults on an unaligned one. Single
// bytes are volatile, or nvcc would merge their branch into the aligned one.
template <typename T, int kLanes>
SHARDKIT_ANYWHERE Pack<T, kLanes> LoadPack(const std::byte* at) {
  if (IsAlignedFor<Pack<T, kLanes>>(at))
    return LoadAligned<Pack<T, kLanes>>(at);
  Pack<T, kLanes> pack;
  if (IsAlignedFor<T>(at)) {
    SHARDKIT_UNROLL
    for (int i = 0; i < kLanes; ++i)
      pack.lane[i] = LoadAligned<T>(at + i * sizeof(T));
    return pack;
  }
  const volatile std::byte* const from = at;
  std::byte bytes[sizeof(pack)];
  SHARDKIT_UNROLL
  for (size_t i = 0; i < sizeof(pack); ++i) bytes[i] = from[i];
  std::memcpy(&pack, bytes, sizeof(pack));
  return pack;
}

template <typename T, int kLanes>
SHARDKIT_ANYWHERE void StorePack(std::byte* at, const Pack<T, kLanes>& pack) {
  if (IsAlignedFor<Pack<T, kLanes>>(at)) return StoreAligned(at, pack);
  if (IsAlignedFor<T>(at)) {
    SHARDKIT_UNROLL
    for (int i = 0; i < kLanes; ++i)
      StoreAligned(at + i * sizeof(T), pack.lane[i]);
    return;
  }
  volatile std::byte* const to = at;
  std::byte bytes[sizeof(pack)];
  std::memcpy(bytes, &pack, sizeof(pack));
  SHARDKIT_UNROLL
  for (size_t i = 0; i < sizeof(pack); ++i) to[i] = bytes[i];
}

// A mover says what a word is. A thread loads several, so that their latencies
// overlap, and then stores them.

template <typename Word>
struct Copier {
  using Value = Word;

  template <int kCount>
  SHARDKIT_ANYWHERE static void Load(Number, const std::byte* const* from,
                                     Value* values) {
    SHARDKIT_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = LoadAligned<Word>(from[i]);
  }

  template <int kCount>
  SHARDKIT_ANYWHERE static void Store(Number, const Value* values,
                                      std::byte* const* to) {
    SHARDKIT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (to[i] != nullptr) StoreAligned(to[i], values[i]);
    }
  }
};

// Every cast goes by way of F32. Its two formats are chosen at run time, which
// costs little and saves having a kernel for each pair.
template <int kLanes>
struct Caster {
  using Value = Pack<float, kLanes>;

  template <int kCount>
  SHARDKIT_ANYWHERE static void Load(Number number,
                                     const std::byte* const* from,
                                     Value* values) {
    WithFormat(number, [&](auto format) {
      using Format = decltype(format);
      Pack<typename Format::Stored, kLanes> stored[kCount];
      SHARDKIT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        stored[i] = LoadPack<typename Format::Stored, kLanes>(from[i]);
      }
      SHARDKIT_UNROLL
      for (int i = 0; i < kCount * kLanes; ++i) {
        values[i / kLanes].lane[i % kLanes] =
            Format::ToF32(stored[i / kLanes].lane[i % kLanes]);
      }
    });
  }

  template <int kCount>
  SHARDKIT_ANYWHERE static void Store(Number number, const Value* values,
                                      std::byte* const* to) {
    WithFormat(number, [&](auto format) {
      using Format = decltype(format);
      SHARDKIT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        Pack<typename Format::Stored, kLanes> stored;
        SHARDKIT_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          stored.lane[lane] = Format::FromF32(values[i].lane[lane]);
        }
        if (to[i] != nullptr) StorePack(to[i], stored);
      }
    });
  }

 private:
  template <typename Visit>
  SHARDKIT_ANYWHERE static void WithFormat(Number number, Visit visit) {
    if (number == Number::kF32) return visit(F32Format());
    if (number == Number::kBF16) return visit(BF16Format());
    if (number == Number::kF16) return visit(F16Format());
    if (number == Number::kF8E4M3) return visit(E4M3Format());
    if (number == Number::kF8E5M2) return visit(E5M2Format());
    return visit(F64FormatByBits());
  }
};

// Calls `visit` with the mover that `loop` needs.
SHARDKIT_EITHER_SIDE
template <typename Loop, typename Visit>
SHARDKIT_ANYWHERE auto WithMover(const Loop& loop, Visit visit) {
  if (loop.from_number != Number::kRaw) {
    return loop.width == 4 ? visit(Caster<4>()) : visit(Caster<1>());
  }
  if (loop.width == 16) return visit(Copier<Pack<uint64_t, 2>>());
  if (loop.width == 8) return visit(Copier<uint64_t>());
  if (loop.width == 4) return visit(Copier<uint32_t>());
  if (loop.width == 2) return visit(Copier<uint16_t>());
  return visit(Copier<uint8_t>());
}

}  // namespace shardkit::internal::kernel

#endif  // SHARDKIT_TENSOR_CUDA_KERNELS_WORDS_H_
