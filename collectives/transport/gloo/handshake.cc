#include "shardkit/collectives/transport/gloo/handshake.h"

#include <chrono>
#include <cstdint>
#include <exception>
#include <iterator>
#include <map>
#include <new>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "gloo/transport/pair.h"
#include "gloo/transport/tcp/address.h"
#include "shardkit/base/catch_exceptions.h"

namespace shardkit::internal {
namespace {

// See kSlotPrefix.
constexpr uint64_t kGreetingSlot = uint64_t{0x52} << 56;

// Names a rank of this session, by the rank and the last part of its name.
std::array<char, 64> Identity(const std::string& session, int rank) {
  std::array<char, 64> identity{};
  absl::StrCat(rank, "/", session.substr(session.rfind('/') + 1))
      .copy(identity.data(), identity.size() - 1);
  return identity;
}

// Our end of the connection to `peer`.
std::string LocalEnd(gloo::Context& context, int peer) {
  return EndpointName(static_cast<const gloo::transport::tcp::Address&>(
                          context.getPair(peer)->address())
                          .getSockaddr());
}

// Finds the socket whose own end is `local`. If several share that port, the
// far end tells them apart. It is only the tie-break, since a NAT may change
// it.
BorrowedSocket Find(const std::multimap<std::string, BorrowedSocket>& sockets,
                    const std::string& local, const std::string& remote) {
  const auto [first, last] = sockets.equal_range(local);
  for (auto it = first; it != last; ++it) {
    if (std::next(first) == last || it->second.remote() == remote) {
      return it->second;
    }
  }
  throw std::runtime_error("the connection has closed, or /proc is missing");
}

}  // namespace

Handshake::Handshake(gloo::Context& context, const std::string& session)
    : context_(context), session_(session), greetings_(context.size) {
  for (Greetings& with : greetings_) {
    with.send = context.createUnboundBuffer(&with.ours, sizeof(Greeting));
    with.receive = context.createUnboundBuffer(&with.theirs, sizeof(Greeting));
  }
}

absl::StatusOr<std::vector<BorrowedSocket>> Handshake::Run(
    absl::Span<const std::vector<char>> addresses) {
  try {
    ForEachPeer([&](int peer, Greetings& with) {
      context_.getPair(peer)->connect(addresses[peer]);
      with.ours.sender = Identity(session_, context_.rank);
      LocalEnd(context_, peer)
          .copy(with.ours.end.data(), with.ours.end.size() - 1);
    });
    ExchangeGreetings();
    std::vector<BorrowedSocket> sockets = FindSockets();
    // A second round, so that no rank goes on while another can still fail.
    ExchangeGreetings();
    return sockets;
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const std::exception& error) {
    return absl::UnavailableError(error.what());
  }
}

void Handshake::Cancel() {
  cancelled_ = true;
  for (const Greetings& with : greetings_) {
    with.send->abortWaitSend();
    with.receive->abortWaitRecv();
  }
  context_.closeConnections();
}

void Handshake::ForEachPeer(absl::FunctionRef<void(int, Greetings&)> visit) {
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer == context_.rank) continue;
    if (cancelled_) throw std::runtime_error("cancelled");
    peer_ = peer;
    visit(peer, greetings_[peer]);
  }
}

void Handshake::ExchangeGreetings() {
  constexpr std::chrono::hours kNever{24 * 365};
  ForEachPeer([](int peer, Greetings& with) {
    with.receive->recv(peer, kGreetingSlot);
    with.send->send(peer, kGreetingSlot);
  });
  ForEachPeer([&](int peer, Greetings& with) {
    if (!with.receive->waitRecv(kNever) || !with.send->waitSend(kNever)) {
      throw std::runtime_error("cancelled");
    }
    if (with.theirs.sender != Identity(session_, peer)) {
      throw std::runtime_error("another process connected in its place");
    }
  });
}

std::vector<BorrowedSocket> Handshake::FindSockets() {
  std::multimap<std::string, BorrowedSocket> all;
  for (const BorrowedSocket& socket : BorrowedSocket::List()) {
    all.emplace(socket.local(), socket);
  }
  std::vector<BorrowedSocket> sockets(context_.size);
  ForEachPeer([&](int peer, Greetings& with) {
    with.theirs.end.back() = '\0';
    sockets[peer] = Find(all, with.ours.end.data(), with.theirs.end.data());
    sockets[peer].KeepFromChildren();
  });
  return sockets;
}

}  // namespace shardkit::internal
