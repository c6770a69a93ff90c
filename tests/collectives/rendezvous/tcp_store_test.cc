#include "shardkit/collectives/rendezvous/tcp_store.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/base/backoff.h"
#include "shardkit/collectives/rendezvous/socket.h"
#include "shardkit/collectives/rendezvous/store_service.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using ::absl::StatusCode;
using internal::Descriptor;
using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr char kHost[] = "127.0.0.1";

absl::Time Soon() { return absl::Now() + absl::Seconds(20); }
absl::Time Briefly() { return absl::Now() + absl::Milliseconds(200); }

// The wire format, written out apart from the code under test.
template <typename T>
std::string Bytes(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}
std::string U64(uint64_t value) { return Bytes(value); }
std::string Text(const std::string& text) { return U64(text.size()) + text; }
std::string Validate() { return '\0' + Bytes<uint32_t>(0x3C85F7CE); }

internal::SocketAddress Address(const std::string& host, int port) {
  return internal::ResolveHost(host, port).value().front();
}

// Keeps a port from other programs. Until it listens, it refuses calls and a
// TcpStoreServer can share it.
Descriptor ReservePort() {
  Descriptor socket = internal::NewSocket(AF_INET);
  const int on = 1;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const internal::SocketAddress address = Address(kHost, 0);
  EXPECT_EQ(bind(socket.get(), address.get(), address.size), 0);
  return socket;
}

Descriptor AcceptCall(const Descriptor& listener) {
  pollfd entry = {listener.get(), POLLIN, 0};
  EXPECT_EQ(poll(&entry, 1, 20000), 1);
  return Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK));
}

bool IsHungUp(const Descriptor& socket) {
  char byte = 0;
  return absl::IsUnavailable(internal::ReceiveAll(socket, &byte, 1, Soon()));
}

class TcpStoreTest : public ::testing::Test {
 protected:
  int port() const { return internal::BoundAddress(reserved_).Port(); }
  void Serve() { server_ = TcpStoreServer::Start(kHost, port()).value(); }

  std::unique_ptr<Store> Connect() const {
    return ConnectTcpStore(kHost, port(), Soon()).value();
  }

  Descriptor CallAndSend(const std::string& bytes) const {
    Descriptor socket =
        internal::ConnectSocket(Address(kHost, port()), Soon()).value();
    EXPECT_OK(internal::SendAll(socket, bytes, Soon()));
    return socket;
  }

  // Plays a server that accepts one client and answers the handshake.
  Descriptor AcceptAndGreet() const {
    Descriptor socket = AcceptCall(reserved_);
    const std::string expected = Validate() + '\5' + U64(1) + Text("absent");
    std::string greeting(expected.size(), '?');
    EXPECT_OK(
        internal::ReceiveAll(socket, greeting.data(), greeting.size(), Soon()));
    EXPECT_EQ(greeting, expected);
    EXPECT_OK(internal::SendAll(socket, "\1", Soon()));
    return socket;
  }

  Descriptor reserved_ = ReservePort();
  std::unique_ptr<TcpStoreServer> server_;
};

TEST_F(TcpStoreTest, RefusesBadAddresses) {
  EXPECT_THAT(TcpStoreServer::Start(kHost, -1), IsInvalid("port is -1"));
  EXPECT_THAT(TcpStoreServer::Start(kHost, 65536), IsInvalid("65536"));
  EXPECT_THAT(ConnectTcpStore(kHost, 0, Soon()), IsInvalid("port is 0"));
  EXPECT_THAT(ConnectTcpStore(kHost, 65536, Soon()), IsInvalid("65536"));
  EXPECT_THAT(ConnectTcpStore("", port(), Soon()), IsInvalid("host name"));
  // An empty label makes the resolver refuse without asking any server.
  EXPECT_THAT(ConnectTcpStore("no..host", port(), Soon()),
              IsInvalid("cannot resolve host name 'no..host'"));
}

TEST_F(TcpStoreTest, ReportsAPortInUse) {
  Serve();
  EXPECT_THAT(
      TcpStoreServer::Start(kHost, port()),
      StatusIs(StatusCode::kAlreadyExists,
               HasSubstr(absl::StrCat(port(), ": the port is in use"))));
}

TEST_F(TcpStoreTest, ListensOnLoopbackAloneOnlyWhenAsked) {
  const auto takes_other_addresses = [](const std::string& host) {
    const auto server = TcpStoreServer::Start(host, 0).value();
    EXPECT_OK(ConnectTcpStore(kHost, server->port(), Soon()));
    const internal::SocketAddress other = Address("127.0.0.2", server->port());
    return bind(internal::NewSocket(AF_INET).get(), other.get(), other.size) !=
           0;
  };
  EXPECT_FALSE(takes_other_addresses("localhost"));
  EXPECT_FALSE(takes_other_addresses("127.0.0.1"));
  EXPECT_TRUE(takes_other_addresses("node7"));
}

TEST_F(TcpStoreTest, ClientWaitsForALateServer) {
  EXPECT_THAT(ConnectTcpStore(kHost, port(), Briefly()),
              StatusIs(StatusCode::kDeadlineExceeded,
                       AllOf(HasSubstr(absl::StrCat(kHost, ":", port())),
                             HasSubstr("refused"))));
  std::thread late([&] {
    absl::SleepFor(absl::Milliseconds(100));
    Serve();
  });
  EXPECT_OK(ConnectTcpStore(kHost, port(), Soon()));
  late.join();
}

TEST_F(TcpStoreTest, ClientFollowsAReplacedServer) {
  Serve();
  const auto store = Connect();
  ASSERT_OK(store->Set("k", "old", Soon()));
  const absl::Time start = absl::Now();
  server_.reset();
  EXPECT_LT(absl::Now() - start, absl::Seconds(5));
  // Large enough to write to the closed connection more than once.
  EXPECT_THAT(store->Set("k", std::string(8 << 20, 'v'), Briefly()),
              StatusIs(StatusCode::kDeadlineExceeded, HasSubstr("TCP store")));
  Serve();
  EXPECT_EQ(store->SetIfAbsent("k", "new", Soon()).value(), "new");
}

TEST_F(TcpStoreTest, StoppingServerLetsClientsFinishButNotStrangers) {
  Serve();
  const Descriptor stranger = CallAndSend("");
  auto store = Connect();
  ASSERT_OK(store->Set("k", "v", Soon()));
  std::thread stopper([&] { server_.reset(); });
  EXPECT_TRUE(IsHungUp(stranger));
  EXPECT_OK(TcpStoreServer::Start(kHost, port()));
  EXPECT_EQ(store->Get("k", Soon()).value_or("lost"), "v");
  const absl::Time start = absl::Now();
  store.reset();
  stopper.join();
  EXPECT_LT(absl::Now() - start, absl::Milliseconds(800));
}

TEST_F(TcpStoreTest, StoppingServerOutwaitsThePausesOfThousandsOfRanks) {
  constexpr int kRanks = 2100;
  rlimit original;
  getrlimit(RLIMIT_NOFILE, &original);
  const rlimit enough = {2 * kRanks + 100, original.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &enough) != 0)
    GTEST_SKIP() << "this needs " << enough.rlim_cur << " open files";
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &original); };
  Serve();
  std::vector<std::unique_ptr<Store>> stores(kRanks);
  for (std::unique_ptr<Store>& store : stores) store = Connect();
  const absl::Time start = absl::Now();
  server_.reset();
  EXPECT_GT(absl::Now() - start, 1.5 * internal::Backoff::LongestPause(kRanks));
}

TEST_F(TcpStoreTest, ClientRecognisesOtherPrograms) {
  ASSERT_EQ(listen(reserved_.get(), 8), 0);
  std::thread web_server([&] {
    const Descriptor socket = AcceptCall(reserved_);
    EXPECT_OK(internal::SendAll(socket, "HTTP/1.1 400 Bad Request", Soon()));
    char request[29];  // One byte more than the greeting.
    EXPECT_FALSE(internal::ReceiveAll(socket, request, 29, Soon()).ok());
  });
  EXPECT_THAT(
      ConnectTcpStore(kHost, port(), Soon()),
      StatusIs(StatusCode::kFailedPrecondition, HasSubstr("another program")));
  web_server.join();

  EXPECT_THAT(ConnectTcpStore(kHost, port(), Briefly()),
              StatusIs(StatusCode::kDeadlineExceeded,
                       HasSubstr("did not act as a store: no answer")));
}

TEST_F(TcpStoreTest, ClientTrustsNeitherLateNorOversizedReplies) {
  ASSERT_EQ(listen(reserved_.get(), 8), 0);
  std::thread server([&] {
    const Descriptor slow = AcceptAndGreet();
    const Descriptor wild = AcceptAndGreet();
    internal::SendAll(slow, Text("late"), Soon()).IgnoreError();
    EXPECT_OK(internal::SendAll(wild, U64(UINT64_MAX), Soon()));
    char requests[100];
    EXPECT_FALSE(internal::ReceiveAll(wild, requests, 100, Soon()).ok());
  });
  const auto store = Connect();
  EXPECT_THAT(store->SetIfAbsent("k", "v", Briefly()),
              StatusIs(StatusCode::kDeadlineExceeded, HasSubstr("no answer")));
  EXPECT_THAT(store->SetIfAbsent("k", "v", Soon()),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("answer")));
  server.join();
}

TEST_F(TcpStoreTest, AKeyThatIsDeletedDuringAGetIsAbsentRatherThanEmpty) {
  ASSERT_EQ(listen(reserved_.get(), 8), 0);
  std::thread server([&] {
    const Descriptor socket = AcceptAndGreet();
    EXPECT_OK(internal::SendAll(socket, '\0' + Text("") + '\1', Soon()));
    char requests[100];
    EXPECT_FALSE(internal::ReceiveAll(socket, requests, 100, Soon()).ok());
  });
  EXPECT_EQ(Connect()->Get("k", Soon()).value_or("error"), std::nullopt);
  server.join();
}

TEST_F(TcpStoreTest, ServerHangsUpOnMalformedRequests) {
  Serve();
  const auto store = Connect();
  ASSERT_OK(store->Set("k", "v", Soon()));
  for (const std::string& request : {
           std::string("GET / HTTP/1.1\r\n\r\n"),
           '\0' + Bytes<uint32_t>(7),
           '\1' + Text("/k") + Text("not validated"),
           Validate() + '\77',
           Validate() + '\3' + U64(1026),
           Validate() + '\1' + U64(UINT64_MAX),
           Validate() + '\1' + Text("/k") + U64((8 << 20) + 1),
           Validate() + '\5' + U64(UINT64_MAX),
       }) {
    EXPECT_TRUE(IsHungUp(CallAndSend(request)))
        << ::testing::PrintToString(request);
  }
  EXPECT_EQ(store->Get("k", Soon()).value(), "v");
}

TEST_F(TcpStoreTest, StalledAndStrayClientsHoldUpNobody) {
  Serve();
  const auto store = Connect();
  ASSERT_OK(store->Set("big", std::string(8 << 20, 'v'), Soon()));
  std::string many_gets = Validate();
  for (int i = 0; i < 1000; ++i) many_gets += '\3' + Text("/big");
  const Descriptor never_reads = CallAndSend(many_gets);
  const Descriptor half_request =
      CallAndSend(Validate() + '\1' + Text("/k") + U64(10) + "12345");
  CallAndSend(many_gets).Reset();
  std::vector<Descriptor> strays(100);
  for (Descriptor& stray : strays) stray = CallAndSend("");

  EXPECT_TRUE(IsHungUp(strays.front()));
  EXPECT_EQ(Connect()->Get("k", Soon()).value(), std::nullopt);
  ASSERT_OK(internal::SendAll(half_request, "67890\15ping", Soon()));
  char pong[4];
  ASSERT_OK(internal::ReceiveAll(half_request, pong, 4, Soon()));
  EXPECT_EQ(store->Get("k", Soon()).value(), "1234567890");
}

TEST_F(TcpStoreTest, ServerBoundsUnreadReplies) {
  Serve();
  const auto store = Connect();
  ASSERT_OK(store->Set("big", std::string(8 << 20, 'v'), Soon()));
  const std::string get = '\3' + Text("/big");
  const std::string requests = Validate() + get + get + get;
  std::vector<Descriptor> idlers(40);
  for (Descriptor& idler : idlers) idler = CallAndSend(requests);
  // Clients are served in the order of their calls.
  ASSERT_OK(Connect()->Set("k", "v", Soon()));

  std::string replies(3 * ((8 << 20) + 8), '\0');
  int dropped = 0;
  for (const Descriptor& idler : idlers) {
    dropped += absl::IsUnavailable(
        internal::ReceiveAll(idler, replies.data(), replies.size(), Soon()));
  }
  EXPECT_EQ(dropped, 40 - 31);
}

TEST_F(TcpStoreTest, FullServerRefusesWritesAndKeepsItsKeys) {
  Serve();
  const auto store = Connect();
  const std::string value(8 << 20, 'v');
  for (int i = 0; i < 31; ++i) {
    ASSERT_OK(store->Set(absl::StrCat(i), value, Soon()));
  }
  EXPECT_THAT(store->Set("more", value, Soon()),
              StatusIs(StatusCode::kUnavailable, HasSubstr("may be full")));
  EXPECT_TRUE(store->Get("0", Soon()).value() == value);
  ASSERT_OK(store->Set("0", "small", Soon()));
  EXPECT_OK(store->Set("more", value, Soon()));
}

TEST_F(TcpStoreTest, ServerOutlastsALackOfDescriptorsWithoutSpinning) {
  Serve();
  const auto store = Connect();
  const Descriptor waiting = internal::NewSocket(AF_INET);
  const internal::SocketAddress address = Address(kHost, port());
  absl::Status set;
  absl::Status connected;
  std::clock_t cpu_time = 0;
  {
    // Nothing here uses GoogleTest: UBSan's type checks need descriptors too.
    rlimit original;
    getrlimit(RLIMIT_NOFILE, &original);
    const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &original); };
    const rlimit low = {64, original.rlim_max};
    ASSERT_OK(store->Set("k", "before", Soon()));
    ASSERT_OK(ConnectTcpStore(kHost, port(), Soon()));
    // The server closes that client's socket before it reads the second.
    for (int i = 0; i < 2; ++i) ASSERT_OK(store->Get("k", Soon()));
    setrlimit(RLIMIT_NOFILE, &low);
    std::vector<Descriptor> hoard(64);
    for (Descriptor& d : hoard) d.Reset(open("/dev/null", O_RDONLY));

    std::ignore = connect(waiting.get(), address.get(), address.size);
    const std::clock_t start = std::clock();
    absl::SleepFor(absl::Milliseconds(300));
    cpu_time = std::clock() - start;
    set = store->Set("k", "during", Soon());
    connected = ConnectTcpStore(kHost, port(), Soon()).status();
  }
  EXPECT_LT(cpu_time, CLOCKS_PER_SEC / 20);
  EXPECT_OK(set);
  EXPECT_THAT(connected,
              StatusIs(StatusCode::kResourceExhausted, HasSubstr("ulimit")));
  ASSERT_OK(internal::SendAll(waiting, Validate() + "\15ping", Soon()));
  char pong[4];
  EXPECT_OK(internal::ReceiveAll(waiting, pong, 4, Soon()));
}

TEST_F(TcpStoreTest, ServerTakesNoSignalsAndDescriptorsCloseOnExec) {
  const auto count_inheritable = [] {
    int count = 0;
    for (int fd = 0; fd < 256; ++fd) count += fcntl(fd, F_GETFD) == 0;
    return count;
  };
  const int inheritable = count_inheritable();
  Serve();
  const auto store = Connect();
  EXPECT_EQ(count_inheritable(), inheritable);

  // The signal would end the process if the server's thread accepted it.
  sigset_t signals;
  sigset_t original;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, &original);
  EXPECT_FALSE(sigismember(&original, SIGUSR1));
  kill(getpid(), SIGUSR1);
  EXPECT_OK(store->Set("k", "v", Soon()));
  const timespec now = {};
  EXPECT_EQ(sigtimedwait(&signals, nullptr, &now), SIGUSR1);
  pthread_sigmask(SIG_SETMASK, &original, nullptr);
}

TEST(StoreServiceTest, AnswersEachRequestOnlyOnceItIsWhole) {
  const std::pair<std::string, std::string> dialogue[] = {
      {Validate(), ""},
      {"\15ping", "ping"},
      {'\5' + U64(1) + Text("a"), "\1"},
      {'\2' + Text("a") + Text("") + Text("first"), Text("first")},
      {'\2' + Text("a") + Text("") + Text("second"), Text("first")},
      {'\2' + Text("a") + Text("first") + Text("third"), Text("third")},
      {'\5' + U64(2) + Text("b") + Text("a"), "\1"},
      {'\1' + Text("b") + Text("value"), ""},
      {'\5' + U64(2) + Text("b") + Text("a"), std::string(1, '\0')},
      {'\3' + Text("b"), Text("value")},
  };
  internal::StoreService service(1000);
  internal::StoreService::Session session;
  for (const auto& [request, expected] : dialogue) {
    std::string reply;
    for (size_t size = 0; size < request.size(); ++size) {
      ASSERT_EQ(service.Handle(request.substr(0, size), session, reply), 0U);
    }
    EXPECT_EQ(service.Handle(request + "next", session, reply), request.size());
    EXPECT_EQ(reply, expected);
  }
}

}  // namespace
}  // namespace shardkit
