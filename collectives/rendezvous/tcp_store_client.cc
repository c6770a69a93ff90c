#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/interruption.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/socket.h"
#include "shardkit/collectives/rendezvous/store_limits.h"
#include "shardkit/collectives/rendezvous/store_protocol.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"

namespace shardkit {
namespace {

using internal::EncodeScalar;
using internal::EncodeString;
using internal::StoreOpcode;
using internal::StorePresence;

constexpr absl::Duration kFirstPause = absl::Milliseconds(1);
constexpr absl::Duration kLongestPause = absl::Milliseconds(100);
// Every rank of a job may be asking the same name server.
constexpr absl::Duration kLongestLookupPause = absl::Seconds(1);

// An address that drops packets must not keep us from a host's other ones.
constexpr absl::Duration kConnectTimeout = absl::Seconds(5);

// A server that takes new connections and hangs up on the same request this
// often has not been replaced: it refuses the request.
constexpr int kMaxAttempts = 3;

// PyTorch's client adds the same '/', so both see the same keys.
std::string EncodeKey(absl::string_view key) {
  return EncodeString(absl::StrCat("/", key));
}

absl::Status NotAStore() {
  return absl::FailedPreconditionError(
      "the answer is not that of a store; another program seems to have this "
      "port, so choose a different one");
}

bool IsWorthRetrying(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

// Whether the name could ever resolve: labels of letters, digits, '-' and '_'.
bool IsPossibleHostName(absl::string_view name) {
  absl::ConsumeSuffix(&name, ".");
  const std::vector<absl::string_view> labels = absl::StrSplit(name, '.');
  return std::all_of(labels.begin(), labels.end(), [](absl::string_view label) {
    return !label.empty() &&
           std::all_of(label.begin(), label.end(), [](unsigned char c) {
             return absl::ascii_isalnum(c) || c == '-' || c == '_';
           });
  });
}

std::string CheckRequest(absl::string_view encoded_key) {
  return absl::StrCat(EncodeScalar(StoreOpcode::kCheck),
                      EncodeScalar<uint64_t>(1), encoded_key);
}

class TcpStoreClient final : public Store {
 public:
  TcpStoreClient(std::string host, int port)
      : host_(std::move(host)), port_(port) {}

  absl::Status Open(absl::Time deadline) {
    return Call(deadline, [] { return absl::OkStatus(); });
  }

  absl::Status Set(absl::string_view key, absl::string_view value,
                   absl::Time deadline) override try {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckStoreEntry(key, value));
    return Call(deadline, [&] {
      return SendAndConfirm(EncodeScalar(StoreOpcode::kSet) + EncodeKey(key) +
                                EncodeString(value),
                            deadline);
    });
  } catch (const std::bad_alloc&) {
    return internal::OutOfMemory();
  }

  absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                          absl::string_view value,
                                          absl::Time deadline) override try {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckStoreClaim(key, value));
    std::string held;
    SHARDKIT_RETURN_IF_ERROR(Call(deadline, [&] {
      return AskForString(EncodeScalar(StoreOpcode::kCompareAndSet) +
                              EncodeKey(key) + EncodeString("") +
                              EncodeString(value),
                          held, deadline);
    }));
    return held;
  } catch (const std::bad_alloc&) {
    return internal::OutOfMemory();
  }

  absl::StatusOr<std::optional<std::string>> Get(absl::string_view key,
                                                 absl::Time deadline) override
      try {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckStoreEntry(key));
    bool present = false;
    std::string value;
    SHARDKIT_RETURN_IF_ERROR(Call(deadline, [&]() -> absl::Status {
      // Some of torchrun's servers hang up when asked for an absent key.
      const std::string check = CheckRequest(EncodeKey(key));
      SHARDKIT_RETURN_IF_ERROR(AskIfPresent(check, present, deadline));
      if (!present) return absl::OkStatus();
      SHARDKIT_RETURN_IF_ERROR(AskForString(
          EncodeScalar(StoreOpcode::kGet) + EncodeKey(key), value, deadline));
      // The others answer "", and the key may have been deleted just now.
      return value.empty() ? AskIfPresent(check, present, deadline)
                           : absl::OkStatus();
    }));
    if (!present) return std::nullopt;
    return value;
  } catch (const std::bad_alloc&) {
    return internal::OutOfMemory();
  }

  absl::Status Delete(absl::string_view key, absl::Time deadline) override try {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckStoreEntry(key));
    return Call(deadline, [&] {
      int64_t removed = 0;
      return Ask(EncodeScalar(StoreOpcode::kDelete) + EncodeKey(key), removed,
                 deadline);
    });
  } catch (const std::bad_alloc&) {
    return internal::OutOfMemory();
  }

  std::string LocalAddress() const override { return local_address_; }

 private:
  // Runs `exchange` on a live connection, again if the connection is lost.
  absl::Status Call(absl::Time deadline,
                    absl::FunctionRef<absl::Status()> exchange) {
    for (int attempt = 1;; ++attempt) {
      if (!socket_.valid()) {
        SHARDKIT_RETURN_IF_ERROR(WithName(Connect(deadline)));
      }
      const absl::Status status = internal::CatchExceptions(exchange);
      if (status.ok()) return absl::OkStatus();
      // A late reply would pass for the answer to the next request.
      socket_.Reset();
      if (!absl::IsUnavailable(status)) return WithName(status);
      if (attempt == kMaxAttempts) {
        return WithName(internal::Annotate(
            status, "the server keeps refusing a request, and may be full"));
      }
    }
  }

  absl::Status Connect(absl::Time deadline) {
    absl::Status obstacle;
    for (absl::Duration pause = kFirstPause;; pause *= 2) {
      absl::Status status = TryEachAddress(deadline);
      // The name of a Kubernetes service resolves only once its pod is up.
      const bool unknown_host =
          absl::IsInvalidArgument(status) && IsPossibleHostName(host_);
      if (!unknown_host && !IsWorthRetrying(status)) return status;
      // An attempt that the deadline cut short says less than the one before.
      if (obstacle.ok() || !absl::IsDeadlineExceeded(status)) obstacle = status;
      pause =
          std::min(pause, unknown_host ? kLongestLookupPause : kLongestPause);
      SHARDKIT_RETURN_IF_ERROR(internal::InterruptionScope::Check());
      absl::SleepFor(std::min(pause, deadline - absl::Now()));
      if (absl::Now() < deadline) continue;
      return absl::Status(
          unknown_host ? absl::StatusCode::kInvalidArgument
                       : absl::StatusCode::kDeadlineExceeded,
          absl::StrCat("not reached by the deadline (", obstacle.message(),
                       "); check the address, and that the process that serves "
                       "it runs"));
    }
  }

  absl::Status TryEachAddress(absl::Time deadline) {
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::vector<internal::SocketAddress> addresses,
        internal::ResolveHost(host_, port_));
    absl::Status first_error;
    for (const internal::SocketAddress& address : addresses) {
      absl::Status status = TryAddress(address, deadline);
      if (!IsWorthRetrying(status)) return status;
      first_error.Update(status);
    }
    return first_error;
  }

  absl::Status TryAddress(const internal::SocketAddress& address,
                          absl::Time deadline) {
    SHARDKIT_ASSIGN_OR_RETURN(
        socket_,
        internal::ConnectSocket(
            address, std::min(deadline, absl::Now() + kConnectTimeout)));
    absl::Status status = internal::CatchExceptions([&] {
      local_address_ = internal::BoundAddress(socket_).NumericHost();
      return SendAndConfirm(EncodeScalar(StoreOpcode::kValidate) +
                                EncodeScalar(internal::kStoreMagic),
                            deadline);
    });
    if (status.ok()) return absl::OkStatus();
    socket_.Reset();
    if (absl::IsResourceExhausted(status)) return status;
    return internal::Annotate(status,
                              "the port is open but did not act as a store");
  }

  template <typename T>
  absl::Status Ask(absl::string_view request, T& reply, absl::Time deadline) {
    SHARDKIT_RETURN_IF_ERROR(internal::SendAll(socket_, request, deadline));
    return internal::ReceiveAll(socket_, &reply, sizeof(reply), deadline);
  }

  absl::Status AskForString(absl::string_view request, std::string& reply,
                            absl::Time deadline) {
    uint64_t size = 0;
    SHARDKIT_RETURN_IF_ERROR(Ask(request, size, deadline));
    if (size > internal::kMaxStoreValueBytes) return NotAStore();
    reply.resize(size);
    return internal::ReceiveAll(socket_, reply.data(), size, deadline);
  }

  // `request` ends with a CheckRequest.
  absl::Status AskIfPresent(absl::string_view request, bool& present,
                            absl::Time deadline) {
    StorePresence presence = StorePresence::kSomeAbsent;
    SHARDKIT_RETURN_IF_ERROR(Ask(request, presence, deadline));
    present = presence == StorePresence::kAllPresent;
    return present || presence == StorePresence::kSomeAbsent ? absl::OkStatus()
                                                             : NotAStore();
  }

  // Sends a request that has no reply, and then one that has, to know that the
  // first was done. That is no ping, which torchrun 2.4 lacks, but a check for
  // a key that no client can set because it has no '/' in front.
  absl::Status SendAndConfirm(std::string request, absl::Time deadline) {
    request += CheckRequest(EncodeString("absent"));
    bool present = false;
    SHARDKIT_RETURN_IF_ERROR(AskIfPresent(request, present, deadline));
    return present ? NotAStore() : absl::OkStatus();
  }

  absl::Status WithName(const absl::Status& status) const {
    const bool is_ipv6 = absl::StrContains(host_, ':');
    return internal::Annotate(status, "TCP store at ", is_ipv6 ? "[" : "",
                              host_, is_ipv6 ? "]:" : ":", port_);
  }

  std::string host_;
  int port_;
  internal::Descriptor socket_;
  std::string local_address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> ConnectTcpStore(
    const std::string& host, int port, absl::Time deadline) try {
  if (host.empty()) {
    return internal::Invalid("a TCP store needs a host name, but got \"\"");
  }
  if (port < 1 || port > UINT16_MAX) {
    return internal::Invalid("TCP store port is ", port,
                             "; expected 1 to 65535");
  }
  auto client = std::make_unique<TcpStoreClient>(host, port);
  SHARDKIT_RETURN_IF_ERROR(client->Open(deadline));
  return client;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

}  // namespace shardkit
