#include "shardkit/tensor/kernels/cast_kernels.h"

#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/elements/formats.h"
#include "shardkit/tensor/kernels/vector_loop.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace shardkit::internal {
namespace vector_loop {
namespace {

template <typename Format>
SHARDKIT_INLINE void CastToF32(const std::byte* in, std::byte* out,
                               int64_t count) {
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < count; ++i) {
    Store(out, i, Format::ToF32(Load<typename Format::Stored>(in, i)));
  }
}

template <typename Format>
SHARDKIT_INLINE void CastFromF32(const std::byte* in, std::byte* out,
                                 int64_t count) {
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < count; ++i) {
    Store(out, i, Format::FromF32(Load<float>(in, i)));
  }
}

template <typename Format, typename Set>
CastKernels KernelsOf(Set) {
  return {Set::template Run<CastToF32<Format>>,
          Set::template Run<CastFromF32<Format>>};
}

// Processors convert F16 themselves, but compilers do not vectorise with those
// instructions. What does not fill a register is left to the plain loop.
constexpr CastKernels::Loop kF16RestToF32 = Baseline::Run<CastToF32<F16Format>>;
constexpr CastKernels::Loop kF16RestFromF32 =
    Baseline::Run<CastFromF32<F16Format>>;

#if defined(__x86_64__)
SHARDKIT_AVX2 void F16ToF32(const std::byte* in, std::byte* out,
                            int64_t count) {
  for (; count >= 8; count -= 8, in += 16, out += 32) {
    const __m128i half = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in));
    _mm256_storeu_ps(reinterpret_cast<float*>(out), _mm256_cvtph_ps(half));
  }
  if (count > 0) kF16RestToF32(in, out, count);
}

SHARDKIT_AVX2 void F16FromF32(const std::byte* in, std::byte* out,
                              int64_t count) {
  for (; count >= 8; count -= 8, in += 32, out += 16) {
    const __m256 wide = _mm256_loadu_ps(reinterpret_cast<const float*>(in));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out),
                     _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT));
  }
  if (count > 0) kF16RestFromF32(in, out, count);
}

// The masked forms, since g++ 12 warns about its own header for the others.
constexpr __mmask16 kAllLanes = 0xffff;

SHARDKIT_AVX512 void F16ToF32By16(const std::byte* in, std::byte* out,
                                  int64_t count) {
  for (; count >= 16; count -= 16, in += 32, out += 64) {
    const __m256i half =
        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in));
    _mm512_storeu_ps(out, _mm512_maskz_cvtph_ps(kAllLanes, half));
  }
  F16ToF32(in, out, count);
}

SHARDKIT_AVX512 void F16FromF32By16(const std::byte* in, std::byte* out,
                                    int64_t count) {
  for (; count >= 16; count -= 16, in += 64, out += 32) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                        _mm512_maskz_cvtps_ph(kAllLanes, _mm512_loadu_ps(in),
                                              _MM_FROUND_TO_NEAREST_INT));
  }
  F16FromF32(in, out, count);
}

CastKernels F16Kernels(Avx2) { return {F16ToF32, F16FromF32}; }
CastKernels F16Kernels(Avx512) { return {F16ToF32By16, F16FromF32By16}; }
#endif

#if defined(__aarch64__)
void F16ToF32(const std::byte* in, std::byte* out, int64_t count) {
  for (; count >= 4; count -= 4, in += 8, out += 16) {
    Store(out, 0, vcvt_f32_f16(Load<float16x4_t>(in, 0)));
  }
  if (count > 0) kF16RestToF32(in, out, count);
}

void F16FromF32(const std::byte* in, std::byte* out, int64_t count) {
  for (; count >= 4; count -= 4, in += 16, out += 8) {
    Store(out, 0, vcvt_f16_f32(Load<float32x4_t>(in, 0)));
  }
  if (count > 0) kF16RestFromF32(in, out, count);
}

CastKernels F16Kernels(Baseline) { return {F16ToF32, F16FromF32}; }
#else
CastKernels F16Kernels(Baseline) { return {kF16RestToF32, kF16RestFromF32}; }
#endif

}  // namespace
}  // namespace vector_loop

CastKernels FindCastKernels(DType dtype, InstructionSet set) {
  return vector_loop::WithSet(set, [dtype](auto tag) -> CastKernels {
    switch (dtype) {
      case DType::kF64:
        return vector_loop::KernelsOf<F64Format>(tag);
      case DType::kF16:
        return vector_loop::F16Kernels(tag);
      case DType::kBF16:
        return vector_loop::KernelsOf<BF16Format>(tag);
      case DType::kF8E4M3:
        return vector_loop::KernelsOf<E4M3Format>(tag);
      case DType::kF8E5M2:
        return vector_loop::KernelsOf<E5M2Format>(tag);
      default:
        return {};
    }
  });
}

}  // namespace shardkit::internal
