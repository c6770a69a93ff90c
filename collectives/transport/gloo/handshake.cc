#include "shardkit/collectives/transport/gloo/handshake.h"

#include <chrono>
#include <cstdint>
#include <exception>
#include <iterator>
#include <map>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "gloo/transport/pair.h"
#include "gloo/transport/tcp/address.h"

namespace shardkit::internal {
namespace {

// See kSlotPrefix.
constexpr uint64_t kGreetingSlot = uint64_t{0x52} << 56;

// The rank and the session's random tail.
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

// A port can serve several connections, so the far end may have to decide. It
// is not tried first because address translation changes it.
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
    : context_(context), session_(session), meetings_(context.size) {
  for (Meeting& m : meetings_) {
    m.send = context.createUnboundBuffer(&m.ours, sizeof(Greeting));
    m.receive = context.createUnboundBuffer(&m.theirs, sizeof(Greeting));
  }
}

absl::StatusOr<std::vector<BorrowedSocket>> Handshake::Run(
    absl::Span<const std::vector<char>> addresses) {
  try {
    ForEachPeer([&](int peer, Meeting& m) {
      context_.getPair(peer)->connect(addresses[peer]);
      m.ours.sender = Identity(session_, context_.rank);
      LocalEnd(context_, peer).copy(m.ours.end.data(), m.ours.end.size() - 1);
    });
    ExchangeGreetings();
    std::vector<BorrowedSocket> sockets = FindSockets();
    // So that no rank goes on, or leaves, while another can still fail.
    ExchangeGreetings();
    return sockets;
  } catch (const std::exception& error) {
    return absl::UnavailableError(error.what());
  }
}

void Handshake::Cancel() {
  cancelled_ = true;
  for (const Meeting& m : meetings_) {
    m.send->abortWaitSend();
    m.receive->abortWaitRecv();
  }
  context_.closeConnections();
}

void Handshake::ForEachPeer(absl::FunctionRef<void(int, Meeting&)> visit) {
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer == context_.rank) continue;
    if (cancelled_) throw std::runtime_error("cancelled");
    peer_ = peer;
    visit(peer, meetings_[peer]);
  }
}

void Handshake::ExchangeGreetings() {
  constexpr std::chrono::hours kNever{24 * 365};
  ForEachPeer([](int peer, Meeting& m) {
    m.receive->recv(peer, kGreetingSlot);
    m.send->send(peer, kGreetingSlot);
  });
  ForEachPeer([&](int peer, Meeting& m) {
    if (!m.receive->waitRecv(kNever) || !m.send->waitSend(kNever)) {
      throw std::runtime_error("cancelled");
    }
    if (m.theirs.sender != Identity(session_, peer)) {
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
  ForEachPeer([&](int peer, Meeting& m) {
    m.theirs.end.back() = '\0';
    sockets[peer] = Find(all, m.ours.end.data(), m.theirs.end.data());
    sockets[peer].KeepFromChildren();
  });
  return sockets;
}

}  // namespace shardkit::internal
