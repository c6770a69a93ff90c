#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace shardkit {

// A key-value table that the ranks of a job share while they find each other.
//
// Keys and values are arbitrary bytes, and '/' is nothing special. Shardkit's
// stores take keys of up to 1 KiB and values of up to 8 MiB, and return
// InvalidArgument beyond that. A reader sees a whole value or none.
//
// Every call may be repeated safely. `deadline` bounds the wait for the store
// itself; after DeadlineExceeded a write may or may not have happened, and the
// object stays usable. So it is after ResourceExhausted, which Shardkit's
// stores return if memory runs out. One thread at a time may use an object.
class Store {
 public:
  virtual ~Store() = default;

  // Replaces any earlier value. Other ranks can read it once this returns.
  virtual absl::Status Set(absl::string_view key, absl::string_view value,
                           absl::Time deadline) = 0;

  // Stores `value` unless the key exists, and returns the value now held, so
  // ranks that race all learn the same winner. Returns InvalidArgument if
  // `value` is empty. A key that was Set to "" may count as absent.
  virtual absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                                  absl::string_view value,
                                                  absl::Time deadline) = 0;

  // Never waits for the key: gives nullopt if it is absent, and callers poll.
  virtual absl::StatusOr<std::optional<std::string>> Get(
      absl::string_view key, absl::Time deadline) = 0;

  // This host's numeric address on its route to the store, which the other
  // ranks can probably reach too, or "" if the store is not on a network.
  virtual std::string LocalAddress() const { return ""; }

  // Removes the key, and succeeds too if it is absent. A group deletes its keys
  // once it has formed. A store that lacks this works, but keeps them all.
  virtual absl::Status Delete(absl::string_view /*key*/,
                              absl::Time /*deadline*/) {
    return absl::UnimplementedError("this store cannot delete keys");
  }
};

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_STORE_H_
