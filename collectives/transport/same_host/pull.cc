#include "shardkit/collectives/transport/same_host/pull.h"

#include <sys/uio.h>

#include <array>

namespace shardkit::internal {

bool Pull(const ProcessMark& mark, uint64_t address, int64_t size,
          std::byte* out) {
  const auto remote = [](uint64_t at) {
    return reinterpret_cast<void*>(at);  // NOLINT(performance-no-int-to-ptr)
  };
  // One system call reads one process, so the token vouches for the data.
  uint64_t token = ~mark.token;
  const auto bytes = static_cast<size_t>(size);
  const std::array<iovec, 2> to = {{{&token, sizeof(token)}, {out, bytes}}};
  const std::array<iovec, 2> from = {
      {{remote(mark.token_address), sizeof(token)}, {remote(address), bytes}}};
  const ssize_t copied =
      process_vm_readv(static_cast<pid_t>(mark.process), to.data(), to.size(),
                       from.data(), from.size(), 0);
  return copied == static_cast<ssize_t>(sizeof(token) + bytes) &&
         token == mark.token;
}

}  // namespace shardkit::internal
