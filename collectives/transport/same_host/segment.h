#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SEGMENT_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SEGMENT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "shardkit/base/descriptor.h"

namespace shardkit::internal {

// Memory that one process writes and others of the same user read. It has no
// name in any file system, so it vanishes with its last user, however that one
// ends, and the size of /dev/shm does not limit it.
class Segment {
 public:
  // Sent to a peer. That the token is there proves that the host is the same.
  struct Handle {
    int64_t process = 0;
    int64_t fd = -1;
    uint64_t token = 0;
  };

  Segment() = default;

  // Zeroed and writable. Pages cost nothing until they are touched, unless
  // `reserve` takes them all now.
  static absl::StatusOr<Segment> Create(int64_t bytes,
                                        bool reserve = PagesCanBeRefused());

  // Read-only. Works until the owner withdraws the handle.
  static absl::StatusOr<Segment> Attach(const Handle& handle);

  std::byte* data() const { return mapping_.get(); }
  const Handle& handle() const { return handle_; }

  // For the owner: zeroes the whole pages within [begin, end), which then cost
  // nothing until they are touched again. Keeps those that Create reserved.
  void ReleasePages(int64_t begin, int64_t end) const;

  // Frees the descriptor. Peers that have attached are not affected.
  void Withdraw() { fd_.Reset(); }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* data) const;
  };

  // Whether touching a page may raise SIGBUS, as under strict overcommit.
  static bool PagesCanBeRefused();

  static absl::StatusOr<Segment> Map(int fd, int64_t bytes, int protection);

  std::unique_ptr<std::byte, Unmap> mapping_{nullptr, Unmap{0}};
  Descriptor fd_;
  Handle handle_;
  bool reserved_ = false;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SEGMENT_H_
