#include "shardkit/collectives/rendezvous/session_keys.h"

#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"
#include "absl/time/clock.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_codec.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

// Returns 0 for a name that NewSessionName did not make.
int RanksOfSession(absl::string_view session) {
  session.remove_prefix(session.rfind('/') + 1);
  const size_t dash = session.find('-');
  int size = 0;
  return dash != absl::string_view::npos &&
                 absl::SimpleAtoi(session.substr(0, dash), &size)
             ? size
             : 0;
}

}  // namespace

std::string NewSessionName(const std::string& prefix, int size) {
  return absl::StrCat(prefix, "/", size, "-", RandomToken());
}

std::string RandomToken() {
  // Not a seeded generator, whose state forked ranks would share.
  std::random_device device;
  return absl::StrCat(absl::Hex(device(), absl::kZeroPad8),
                      absl::Hex(device(), absl::kZeroPad8));
}

void AnnounceConnectFailure(Store& store, const std::string& session,
                            const absl::Status& error) {
  CatchExceptions([&] {
    return store
        .SetIfAbsent(ConnectFailureKey(session), EncodeStatus(error),
                     absl::Now() + absl::Seconds(1))
        .status();
  }).IgnoreError();
}

absl::Status DeleteSession(Store& store, const std::string& session,
                           absl::Time deadline) {
  const int size = RanksOfSession(session);
  for (int rank = 0; rank < size; ++rank) {
    for (const auto key : {ClaimKey, AddressesKey}) {
      SHARDKIT_RETURN_IF_ERROR(store.Delete(key(session, rank), deadline));
    }
    if (absl::Now() > deadline) {
      return absl::DeadlineExceededError("no time to delete more keys");
    }
  }
  for (const auto key :
       {PreviousSessionKey, ProblemKey, ConnectFailureKey, VerdictKey}) {
    SHARDKIT_RETURN_IF_ERROR(store.Delete(key(session), deadline));
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
