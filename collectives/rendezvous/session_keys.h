#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_SESSION_KEYS_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_SESSION_KEYS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "shardkit/collectives/rendezvous/store.h"

// A session is one attempt to form a group. Its name is new each time and
// starts each of its keys, so that what a crashed run has left in the store is
// never taken for current. This file names all those keys, so that none is
// forgotten when they are deleted.

namespace shardkit::internal {

// As in "shardkit/world/4-5f3a0c119be27d40": the prefix, the number of ranks,
// and a random token.
std::string NewSessionName(const std::string& prefix, int size);

// Sixteen hexadecimal digits that no other process will choose.
std::string RandomToken();

// The session that this one replaced as the current one, if there was any.
inline std::string PreviousSessionKey(const std::string& session) {
  return session + "/previous";
}

// The roll call's keys: a process's claim to be a rank, the first reason that
// any rank found not to go on, and rank 0's decision.
inline std::string ClaimKey(const std::string& session, int rank) {
  return absl::StrCat(session, "/rank/", rank);
}
inline std::string ProblemKey(const std::string& session) {
  return session + "/problem";
}
inline std::string VerdictKey(const std::string& session) {
  return session + "/verdict";
}

// The keys for connecting: where a rank listens, and the first error of any
// rank.
inline std::string AddressesKey(const std::string& session, int rank) {
  return absl::StrCat(session, "/gloo/", rank);
}
inline std::string ConnectFailureKey(const std::string& session) {
  return session + "/gloo/failure";
}

// Makes the ranks that are connecting fail with `error`, unless another rank's
// came first. Does what it can within a second, and throws nothing.
void AnnounceConnectFailure(Store& store, const std::string& session,
                            const absl::Status& error);

// Deletes the keys above. Stops at the first error, or at the deadline.
absl::Status DeleteSession(Store& store, const std::string& session,
                           absl::Time deadline);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_SESSION_KEYS_H_
