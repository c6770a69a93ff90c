#ifndef SHARDKIT_TENSOR_ELEMENTS_BITS_H_
#define SHARDKIT_TENSOR_ELEMENTS_BITS_H_

#include <cstdint>
#include <cstring>

// Marks a function that is inlined into a host's vector loop or a CUDA kernel.
#ifdef __CUDACC__
#define SHARDKIT_ANYWHERE __host__ __device__ __forceinline__
#else
#define SHARDKIT_ANYWHERE __attribute__((always_inline)) inline
#endif

namespace shardkit::internal {

template <typename To, typename From>
SHARDKIT_ANYWHERE To SameBitsAs(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof(result));
  return result;
}

SHARDKIT_ANYWHERE uint32_t FloatToBits(float value) {
  return SameBitsAs<uint32_t>(value);
}

SHARDKIT_ANYWHERE float BitsToFloat(uint32_t bits) {
  return SameBitsAs<float>(bits);
}

// `yes` if `condition`, else `no`, in a form that compilers vectorise.
SHARDKIT_ANYWHERE uint32_t SelectBits(bool condition, uint32_t yes,
                                      uint32_t no) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

SHARDKIT_ANYWHERE uint16_t RoundToBF16(float value) {
  const uint32_t all = FloatToBits(value);
  const uint32_t rounded = all + 0x7fff + ((all >> 16) & 1);
  const bool nan = static_cast<int32_t>(all & 0x7fffffff) > 0x7f800000;
  return static_cast<uint16_t>((nan ? all | 0x00400000 : rounded) >> 16);
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_ELEMENTS_BITS_H_
