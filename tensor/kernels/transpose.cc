#include "shardkit/tensor/kernels/transpose.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace shardkit::internal {
namespace {

// Both SSE2 and NEON have registers of this size.
constexpr int64_t kVectorBytes = 16;

template <typename T>
class Transposer {
 public:
  static bool Run(const std::byte* from, std::byte* to, Axis read, Axis write) {
    if (read.size < kLanes || write.size < kLanes) return false;
    ForEachStart(read.size, kTile, [&](int64_t r, int64_t reads) {
      ForEachStart(write.size, kTile, [&](int64_t w, int64_t writes) {
        Tile(from + r * kSize + w * write.from_stride, write.from_stride,
             to + r * read.to_stride + w * kSize, read.to_stride, reads,
             writes);
      });
    });
    return true;
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kLanes = kVectorBytes / kSize;
  static constexpr int64_t kTile = kSize <= 2 ? 128 : 64;
  static constexpr int64_t kPitch = kTile * kSize;

  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from an alias.
  typedef T Vector __attribute__((vector_size(kVectorBytes)));

  // Covers [0, size) with pieces of up to `step`. A last piece shorter than a
  // vector starts early instead, and so copies some elements twice.
  template <typename Visit>
  static void ForEachStart(int64_t size, int64_t step, Visit visit) {
    for (int64_t i = 0; i < size; i += step) {
      const int64_t start = std::min(i, size - kLanes);
      visit(start, std::min(step, size - start));
    }
  }

  // Alternates the lanes of `a` and `b`, from lane kFirst on.
  template <size_t kFirst, size_t... kI>
  static Vector Interleave(Vector a, Vector b, std::index_sequence<kI...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b,
                                   (kFirst + kI / 2 + kI % 2 * kLanes)...);
#else
    return __builtin_shuffle(a, b,
                             Vector{(kFirst + kI / 2 + kI % 2 * kLanes)...});
#endif
  }

  // Transposes kLanes by kLanes elements.
  static void Square(const std::byte* from, int64_t from_pitch, std::byte* to) {
    constexpr auto kIndices = std::make_index_sequence<kLanes>();
    Vector rows[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      std::memcpy(&rows[i], from + i * from_pitch, kVectorBytes);
    }
    for (int round = 1; round < kLanes; round *= 2) {
      Vector mixed[kLanes];
      for (int64_t i = 0; i < kLanes / 2; ++i) {
        const Vector a = rows[i];
        const Vector b = rows[i + kLanes / 2];
        mixed[2 * i] = Interleave<0>(a, b, kIndices);
        mixed[2 * i + 1] = Interleave<kLanes / 2>(a, b, kIndices);
      }
      for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
    }
    for (int i = 0; i < kLanes; ++i) {
      std::memcpy(to + i * kPitch, &rows[i], kVectorBytes);
    }
  }

  // Goes through a buffer so that each cache line of either side is used whole,
  // at once. With a pitch that is a power of two, all rows of a tile compete
  // for one cache set, and a line would not survive until a second visit.
  static void Tile(const std::byte* from, int64_t from_pitch, std::byte* to,
                   int64_t to_pitch, int64_t reads, int64_t writes) {
    alignas(kCacheLineBytes) std::byte buffer[kTile * kPitch];
    ForEachStart(writes, kLanes, [&](int64_t w, int64_t) {
      ForEachStart(reads, kLanes, [&](int64_t r, int64_t) {
        Square(from + w * from_pitch + r * kSize, from_pitch,
               buffer + r * kPitch + w * kSize);
      });
    });
    for (int64_t r = 0; r < reads; ++r) {
      ForEachStart(writes, kLanes, [&](int64_t w, int64_t) {
        std::memcpy(to + r * to_pitch + w * kSize,
                    buffer + r * kPitch + w * kSize, kVectorBytes);
      });
    }
  }
};

}  // namespace

bool TryTranspose(const std::byte* from, std::byte* to, Axis read, Axis write,
                  int64_t run) {
  if (read.from_stride != run || write.to_stride != run) return false;
  switch (run) {
    case 1:
      return Transposer<uint8_t>::Run(from, to, read, write);
    case 2:
      return Transposer<uint16_t>::Run(from, to, read, write);
    case 4:
      return Transposer<uint32_t>::Run(from, to, read, write);
    case 8:
      return Transposer<uint64_t>::Run(from, to, read, write);
    default:
      return false;
  }
}

}  // namespace shardkit::internal
