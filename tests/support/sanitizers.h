#ifndef SHARDKIT_TESTS_SUPPORT_SANITIZERS_H_
#define SHARDKIT_TESTS_SUPPORT_SANITIZERS_H_

// Present only under a sanitiser.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((weak)) int __lsan_do_recoverable_leak_check();

#if defined(__SANITIZE_THREAD__)
#define SHARDKIT_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define SHARDKIT_THREAD_SANITIZER
#endif
#endif

#if defined(__SANITIZE_ADDRESS__)
#define SHARDKIT_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SHARDKIT_ADDRESS_SANITIZER
#endif
#endif

namespace shardkit {

// The size of an input that is large only to expose quadratic time, which is
// for the optimised build to find. AddressSanitizer's is ten times slower.
constexpr int AtScale(int size) {
#ifdef SHARDKIT_ADDRESS_SANITIZER
  return size / 20;
#else
  return size;
#endif
}

// It keeps four bytes of its own for each that is touched, and copies slowly.
#ifdef SHARDKIT_THREAD_SANITIZER
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif

// A sanitiser's allocator can deadlock in a child that was forked while another
// thread was allocating.
#if defined(SHARDKIT_ADDRESS_SANITIZER) || defined(SHARDKIT_THREAD_SANITIZER)
inline constexpr bool kMayForkWhileAllocating = false;
#else
inline constexpr bool kMayForkWhileAllocating = true;
#endif

// For a process that ends without running the sanitiser's exit handler.
inline bool HasLeaked() {
  return __lsan_do_recoverable_leak_check != nullptr &&
         __lsan_do_recoverable_leak_check() != 0;
}

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SUPPORT_SANITIZERS_H_
