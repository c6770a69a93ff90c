#ifndef SHARDKIT_TENSOR_KERNELS_FLOAT_MODE_H_
#define SHARDKIT_TENSOR_KERNELS_FLOAT_MODE_H_

#include <cfenv>
#include <cstdint>

namespace shardkit::internal {

// While it lives, this thread's floating-point arithmetic is IEEE 754's
// default: it rounds to nearest, keeps subnormal numbers and never traps. The
// caller may have chosen otherwise, often unknowingly, by loading a library
// that was built with -ffast-math. Costs one read of a register if the mode is
// already right.
//
// Compilers may move inline arithmetic past it, so guard calls with it.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : callers_(Read()) {
    if (NeedsChange()) Write(kDefault);
  }
  ~DefaultFloatMode() {
    if (NeedsChange()) Write(callers_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  bool NeedsChange() const { return (callers_ & ~kStatusFlags) != kDefault; }

#if defined(__x86_64__)
  using Mode = uint32_t;  // MXCSR.
  static constexpr Mode kDefault = 0x1f80;
  static constexpr Mode kStatusFlags = 0x3f;
  static Mode Read() { return __builtin_ia32_stmxcsr(); }
  static void Write(Mode mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  using Mode = uint64_t;  // FPCR.
  static constexpr Mode kDefault = 0;
  static constexpr Mode kStatusFlags = 0;
  static Mode Read() {
    Mode mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  using Mode = int;  // Standard C++ knows only the direction of rounding.
  static constexpr Mode kDefault = FE_TONEAREST;
  static constexpr Mode kStatusFlags = 0;
  static Mode Read() { return std::fegetround(); }
  static void Write(Mode mode) { std::fesetround(mode); }
#endif

  const Mode callers_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_FLOAT_MODE_H_
