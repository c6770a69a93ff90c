#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_FULL_MESH_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_FULL_MESH_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gloo/context.h"
#include "shardkit/collectives/rendezvous/store.h"
#include "shardkit/collectives/transport/gloo/borrowed_socket.h"

namespace shardkit::internal {

// Gloo's own collectives use slots whose top byte is 1 to 8. The handshake's
// is 0x52, and all our later messages have this one.
inline constexpr uint64_t kSlotPrefix = uint64_t{0x53} << 56;

struct FullMesh {
  std::shared_ptr<gloo::Context> context;
  std::vector<BorrowedSocket> sockets;  // By rank.
};

// Connects to every other rank, listening on the numeric `address`. `session`
// must be new; see session_keys.h. If one rank fails, the others
// hear of it through the store and fail with its error.
absl::StatusOr<FullMesh> ConnectFullMesh(Store& store,
                                         const std::string& session, int rank,
                                         int size, const std::string& address,
                                         absl::Time deadline);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_FULL_MESH_H_
