// What PyTorch's clients ask of our server, and what our client may ask of an
// old torchrun. tests/launch/other_launchers_test.cc has the real programs.

#include <poll.h>
#include <sys/socket.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/rendezvous/socket.h"
#include "shardkit/collectives/rendezvous/store_service.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

// The wire format, written out apart from the code under test.
std::string Op(int code) { return {static_cast<char>(code)}; }
std::string I64(int64_t value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}
std::string Str(const std::string& text) {
  return I64(static_cast<int64_t>(text.size())) + text;
}

absl::Time Patiently() { return absl::Now() + absl::Seconds(20); }

class PyTorchProtocolTest : public ::testing::Test {
 protected:
  class Client {
   public:
    explicit Client(int port)
        : socket_(internal::ConnectSocket(
                      internal::ResolveHost("127.0.0.1", port)->front(),
                      Patiently())
                      .value()) {
      const uint32_t magic = 0x3C85F7CE;
      Tell(Op(0) + std::string(reinterpret_cast<const char*>(&magic), 4));
    }

    void Ask(const std::string& request, const std::string& expected) const {
      ASSERT_OK(internal::SendAll(socket_, request, Patiently()));
      std::string reply(expected.size(), '?');
      ASSERT_OK(internal::ReceiveAll(socket_, reply.data(), reply.size(),
                                     Patiently()));
      EXPECT_EQ(reply, expected) << ::testing::PrintToString(request);
    }

    // For a request that has no answer yet, which the ping after it proves.
    void Tell(const std::string& request) const {
      Ask(request + Op(13) + "ping", "ping");
    }
    void ExpectStillWaiting() const { Tell(""); }
    void ExpectWoken() const { Ask("", Op(0)); }

    bool IsRefused(const std::string& request) const {
      EXPECT_OK(internal::SendAll(socket_, request, Patiently()));
      char byte = 0;
      return absl::IsUnavailable(
          internal::ReceiveAll(socket_, &byte, 1, Patiently()));
    }

   private:
    internal::Descriptor socket_;
  };

  Client NewClient() const { return Client(server_->port()); }

  const std::unique_ptr<TcpStoreServer> server_ =
      TcpStoreServer::Start("127.0.0.1", 0).value();
  const Client first_ = NewClient();
  const Client second_ = NewClient();
  const Client writer_ = NewClient();
};

TEST_F(PyTorchProtocolTest, AddsAppendsListsAndDeletes) {
  first_.Ask(Op(4) + Str("n") + I64(5), I64(5));
  first_.Ask(Op(4) + Str("n") + I64(-7), I64(-2));
  first_.Tell(Op(11) + I64(2) + Str("a") + Str("x") + Str("b") + Str("y"));
  first_.Tell(Op(9) + Str("a") + Str("z") + Op(9) + Str("c") + Str("new"));
  first_.Ask(Op(10) + I64(3) + Str("n") + Str("a") + Str("c"),
             Str("-2") + Str("xz") + Str("new"));
  first_.Ask(Op(2) + Str("absent") + Str("old") + Str("new"), Str("old"));
  first_.Ask(Op(8) + Str("b") + Op(8) + Str("b"), I64(1) + I64(0));
  first_.Ask(Op(7), I64(3));
  first_.Ask(Op(17), I64(3) + Str("a") + Str("c") + Str("n"));
}

TEST_F(PyTorchProtocolTest, AWaitEndsOnceEveryKeyHasAppeared) {
  writer_.Tell(Op(1) + Str("a") + Str(""));
  first_.Ask(Op(6) + I64(1) + Str("a"), Op(0));
  first_.Tell(Op(6) + I64(3) + Str("a") + Str("b") + Str("c"));
  second_.Tell(Op(6) + I64(1) + Str("b"));
  writer_.Ask(Op(1) + Str("b") + Str("") + Op(8) + Str("b"), I64(1));
  second_.ExpectWoken();
  first_.ExpectStillWaiting();
  writer_.Ask(Op(4) + Str("c") + I64(1), I64(1));
  first_.ExpectWoken();

  first_.Ask(Op(6) + I64(1) + Str("d") + Op(12), Op(1));
  NewClient().Tell(Op(6) + I64(1) + Str("d"));
  writer_.Tell(Op(1) + Str("d") + Str(""));
  first_.ExpectStillWaiting();
}

TEST_F(PyTorchProtocolTest, ABarrierHoldsAllUntilTheLast) {
  const std::string barrier = Op(18) + Str("b") + I64(3);
  first_.Tell(barrier);
  second_.Tell(barrier);
  first_.ExpectStillWaiting();
  writer_.Ask(barrier, Op(0));
  first_.ExpectWoken();
  second_.ExpectWoken();
}

TEST_F(PyTorchProtocolTest, AnItemInAQueueWakesOneClient) {
  first_.Ask(Op(15) + Str("q"), I64(0));
  first_.Tell(Op(6) + I64(1) + Str("q"));
  second_.Tell(Op(6) + I64(1) + Str("q"));
  writer_.Tell(Op(14) + Str("q") + Str("one"));
  first_.ExpectWoken();
  second_.ExpectStillWaiting();
  writer_.Ask(Op(14) + Str("q") + Str("two") + Op(16) + Str("q"), I64(2));
  second_.ExpectWoken();
  first_.Ask(Op(15) + Str("q"), I64(2) + Str("one"));
  second_.Ask(Op(15) + Str("q"), I64(1) + Str("two"));
  first_.Ask(Op(5) + I64(1) + Str("q"), Op(1));
}

TEST_F(PyTorchProtocolTest, RefusesWhatBreaksALimit) {
  writer_.Tell(Op(1) + Str("big") + Str(std::string(8 << 20, 'v')));
  writer_.Ask(Op(4) + Str("n") + I64(INT64_MAX), I64(INT64_MAX));
  std::string nine_times = Op(10) + I64(9);
  for (int i = 0; i < 9; ++i) nine_times += Str("big");
  for (const std::string& request :
       {Op(4) + Str("n") + I64(1), Op(4) + Str("big") + I64(1),
        Op(9) + Str("big") + Str("v"), Op(6) + I64((128 << 10) + 1),
        nine_times}) {
    EXPECT_TRUE(NewClient().IsRefused(request)) << int{request[0]};
  }
  writer_.Ask(Op(7), I64(2));
}

// Whatever has been stored and removed, exactly the capacity is free again.
TEST(StoreCapacityTest, ComesBackWhole) {
  std::mt19937 random(1);
  internal::StoreService service(1000);
  internal::StoreService::Session session;
  session.validated = true;
  const auto accepts = [&](const std::string& request) {
    std::string reply;
    return service.Handle(request, session, reply) == request.size();
  };
  const auto value = [&] { return Str(std::string(random() % 200, '1')); };
  for (int i = 0; i < 2000; ++i) {
    const std::string key = Str(random() % 2 == 0 ? "a" : "b");
    const std::string requests[] = {
        Op(1) + key + value(), Op(4) + key + I64(99),  Op(8) + key,
        Op(9) + key + value(), Op(14) + key + value(), Op(15) + key};
    accepts(requests[random() % std::size(requests)]);
  }
  for (const char* key : {"a", "b"}) {
    EXPECT_TRUE(accepts(Op(8) + Str(key)));
    for (int i = 0; i < 8; ++i) EXPECT_TRUE(accepts(Op(15) + Str(key)));
  }
  EXPECT_FALSE(accepts(Op(1) + Str("") + Str(std::string(1000 - 127, 'v'))));
  EXPECT_TRUE(accepts(Op(1) + Str("") + Str(std::string(1000 - 128, 'v'))));
}

// Serves one client as torchrun 2.4 would, which knows no opcode from 13 on.
void ServeWithoutPing(const internal::Descriptor& listener) {
  pollfd entry = {listener.get(), POLLIN, 0};
  ASSERT_EQ(poll(&entry, 1, 20000), 1);
  const internal::Descriptor socket(
      accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK));
  internal::StoreService service(1000);
  internal::StoreService::Session session;
  std::string request;
  for (char byte = 0;
       internal::ReceiveAll(socket, &byte, 1, Patiently()).ok();) {
    request += byte;
    ASSERT_LT(request[0], 13);
    std::string reply;
    if (service.Handle(request, session, reply) > 0U) request.clear();
    ASSERT_OK(internal::SendAll(socket, reply, Patiently()));
  }
}

TEST(OldTorchrunTest, ItsStoreIsEnoughForEveryCall) {
  const internal::Descriptor listener = internal::NewSocket(AF_INET);
  const auto any = internal::ResolveHost("127.0.0.1", 0)->front();
  ASSERT_EQ(bind(listener.get(), any.get(), any.size), 0);
  ASSERT_EQ(listen(listener.get(), 8), 0);
  std::thread server([&] { ServeWithoutPing(listener); });
  [&] {
    ASSERT_OK_AND_ASSIGN(
        const auto store,
        ConnectTcpStore("127.0.0.1", internal::BoundAddress(listener).Port(),
                        Patiently()));
    ASSERT_OK(store->Set("k", "v", Patiently()));
    EXPECT_EQ(store->SetIfAbsent("k", "w", Patiently()).value_or(""), "v");
    EXPECT_EQ(store->Get("k", Patiently()).value_or(""), "v");
    EXPECT_OK(store->Delete("k", Patiently()));
    EXPECT_EQ(store->Get("k", Patiently()).value_or(""), std::nullopt);
  }();
  server.join();
}

}  // namespace
}  // namespace shardkit
