#ifndef SHARDKIT_BAZEL_GLOO_EXTRA_GLOO_COMMON_MEMORY_H_
#define SHARDKIT_BAZEL_GLOO_EXTRA_GLOO_COMMON_MEMORY_H_

#if __has_include_next(<gloo/common/memory.h>)
#include_next <gloo/common/memory.h>
#else

// Enough for gloo/transport/tcp/pair.h to compile. Only Gloo's own code makes
// or uses these, so all that matters is the size of the one that a pair holds.

#include <memory>

namespace gloo {

template <typename T>
class NonOwningPtr;

template <typename T>
class WeakNonOwningPtr {
  std::weak_ptr<T> unused_;
};

}  // namespace gloo

#endif

#endif  // SHARDKIT_BAZEL_GLOO_EXTRA_GLOO_COMMON_MEMORY_H_
