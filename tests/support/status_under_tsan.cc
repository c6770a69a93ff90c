// Lets ThreadSanitizer see that copies of an absl::Status share a message
// safely.
//
// The installed Abseil lowers the count of copies in code that is not
// instrumented. One thread's last read of a message and another's freeing of it
// then seem to race. This definition takes the place of the library's. Unlike a
// suppression, it leaves real races on a Status to be found.

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "shardkit/tests/support/sanitizers.h"

#if defined(SHARDKIT_THREAD_SANITIZER) && defined(ABSL_LTS_RELEASE_VERSION) && \
    ABSL_LTS_RELEASE_VERSION == 20220623

// Weak, to give way to an Abseil that is built from source.
__attribute__((weak)) void absl::Status::UnrefNonInlined(uintptr_t rep) {
  auto* const shared = RepToPointer(rep);
  if (shared->ref.fetch_sub(1, std::memory_order_acq_rel) == 1) delete shared;
}

#endif
