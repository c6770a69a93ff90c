#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_PULL_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_PULL_H_

#include <cstddef>
#include <cstdint>

#include "shardkit/collectives/transport/same_host/segment.h"

namespace shardkit::internal {

// Identifies a process to those that read its memory. Its id alone would not,
// since another process may get that once it has died. So it keeps a random
// token in a segment, which no child inherits, and says where it has mapped it.
struct ProcessMark {
  // Only in the memory of the segment that `handle` is for.
  void Set(const Segment::Handle& handle) {
    *this = {handle.process, handle.token, reinterpret_cast<uintptr_t>(&token)};
  }

  int64_t process;
  uint64_t token;
  uint64_t token_address;
};

// Copies `size` bytes at `address` in the process of `mark` to `out`, in one
// step. Returns false if the system does not permit that, if the memory is of a
// kind that it cannot reach, or if that process is gone. `out` then holds
// unspecified bytes.
bool Pull(const ProcessMark& mark, uint64_t address, int64_t size,
          std::byte* out);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_PULL_H_
