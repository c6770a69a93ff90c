#include "shardkit/shard/sync/bridge/lobby.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/backoff.h"
#include "shardkit/base/interruption.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::internal {
namespace {

constexpr absl::Duration kTimeToConnect = absl::Seconds(1);
constexpr absl::Duration kTimeForRequest = absl::Seconds(5);
constexpr int kMaxRanksOfASide = 1 << 19;

// The number of the first application that has not been called.
constexpr char kNextKey[] = "sync/next";
std::string ApplicationKey(int64_t number) {
  return absl::StrCat("sync/queue/", number);
}
// Holds kWaiting, and then the invitation.
std::string CallKey(const std::string& id) { return "sync/call/" + id; }
// Holds kYes or kNo. The first to write it decides, but a rank may withdraw.
std::string AnswerKey(const std::string& id) { return "sync/answer/" + id; }
constexpr char kWaiting[] = "waiting";
constexpr char kYes[] = "yes";
constexpr char kNo[] = "no";

absl::Time Soon() { return absl::Now() + kTimeForRequest; }

absl::Status NoLongerInvited() {
  return absl::UnavailableError(
      "the trainer has restarted, or a rank has given up joining");
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Parse(absl::string_view address) {
  const absl::string_view text = absl::StripAsciiWhitespace(address);
  const size_t colon = text.rfind(':');
  absl::string_view host = text.substr(0, colon);
  const bool bracketed = absl::ConsumePrefix(&host, "[");
  int port = 0;
  if (colon == absl::string_view::npos ||
      (bracketed ? !absl::ConsumeSuffix(&host, "]")
                 : absl::StrContains(host, ':')) ||
      host.empty() || host.find_first_of("[]") != absl::string_view::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 0 ||
      port > UINT16_MAX) {
    return Invalid("the address is ", Quote(address),
                   "; expected HOST:PORT, such as node7:29600 or [::1]:29600");
  }
  return Endpoint{std::string(host), port};
}

std::string Endpoint::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

absl::StatusOr<Invitation> Invitation::Parse(absl::string_view text) {
  const std::vector<absl::string_view> words =
      absl::StrSplit(text, absl::MaxSplits(' ', 3));
  Invitation read;
  if (words.size() != 4 || words[0].empty() || words[0].size() > 64 ||
      !absl::SimpleAtoi(words[1], &read.engine_ranks) ||
      !absl::SimpleAtoi(words[2], &read.trainer_ranks) ||
      !absl::SimpleAtoi(words[3], &read.chunk_bytes) || read.engine_ranks < 1 ||
      read.trainer_ranks < 0 ||
      std::max(read.engine_ranks, read.trainer_ranks) > kMaxRanksOfASide) {
    return absl::FailedPreconditionError(
        absl::StrCat(Quote(text), " is no invitation to a publisher"));
  }
  read.id = std::string(words[0]);
  return read;
}

std::string Invitation::ToString() const {
  return absl::StrCat(id, " ", engine_ranks, " ", trainer_ranks, " ",
                      chunk_bytes);
}

absl::StatusOr<std::unique_ptr<Lobby>> Lobby::Open(Endpoint& endpoint) {
  auto lobby = std::make_unique<Lobby>();
  SHARDKIT_ASSIGN_OR_RETURN(
      lobby->server_, TcpStoreServer::Start(endpoint.host, endpoint.port));
  endpoint.port = lobby->server_->port();
  absl::StatusOr<std::unique_ptr<Store>> store =
      ConnectTcpStore(endpoint.host, endpoint.port, Soon());
  if (absl::IsResourceExhausted(store.status())) return store.status();
  if (!store.ok()) {
    return Invalid("the address must name the first rank's own host: ",
                   store.status().message());
  }
  lobby->store_ = *std::move(store);
  SHARDKIT_RETURN_IF_ERROR(lobby->store_->Set(kNextKey, "0", Soon()));
  return lobby;
}

absl::StatusOr<std::vector<Invitation>> Lobby::Admit(const Invitation& terms,
                                                     int most,
                                                     absl::Duration patience) {
  std::vector<Invitation> called;
  while (static_cast<int>(called.size()) < most) {
    SHARDKIT_ASSIGN_OR_RETURN(const auto text,
                              store_->Get(ApplicationKey(next_), Soon()));
    if (!text) break;
    SHARDKIT_RETURN_IF_ERROR(
        store_->Set(kNextKey, absl::StrCat(++next_), Soon()));
    const absl::StatusOr<Invitation> application = Invitation::Parse(*text);
    if (!application.ok()) continue;
    Invitation& call = called.emplace_back(terms);
    call.id = application->id;
    call.engine_ranks = application->engine_ranks;
    SHARDKIT_RETURN_IF_ERROR(
        store_->Set(CallKey(call.id), call.ToString(), Soon()));
  }
  std::vector<Invitation> admitted;
  Backoff backoff(absl::Now() + patience);
  for (Invitation& call : called) {
    std::optional<std::string> answer;
    do {
      SHARDKIT_ASSIGN_OR_RETURN(answer,
                                store_->Get(AnswerKey(call.id), Soon()));
    } while (!answer && backoff.Sleep());
    SHARDKIT_ASSIGN_OR_RETURN(
        answer, store_->SetIfAbsent(AnswerKey(call.id), kNo, Soon()));
    if (answer == kYes) admitted.push_back(std::move(call));
  }
  return admitted;
}

absl::StatusOr<std::unique_ptr<LobbyVisit>> LobbyVisit::Begin(
    const Endpoint& endpoint, const std::string& id) {
  auto visit = std::make_unique<LobbyVisit>();
  visit->id_ = id;
  SHARDKIT_ASSIGN_OR_RETURN(visit->store_,
                            ConnectTcpStore(endpoint.host, endpoint.port,
                                            absl::Now() + kTimeToConnect));
  return visit;
}

absl::Status LobbyVisit::Queue(int engine_ranks) {
  std::optional<std::string> next;
  Backoff backoff(Soon());
  do {
    SHARDKIT_ASSIGN_OR_RETURN(next, store_->Get(kNextKey, Soon()));
    SHARDKIT_RETURN_IF_ERROR(InterruptionScope::Check());
  } while (!next && backoff.Sleep());
  int64_t number = 0;
  if (!next || !absl::SimpleAtoi(*next, &number)) {
    return absl::FailedPreconditionError(
        "that port has a store but no publisher; it must not be a job's "
        "MASTER_PORT");
  }
  SHARDKIT_RETURN_IF_ERROR(store_->Set(CallKey(id_), kWaiting, Soon()));
  const std::string application = Invitation{id_, engine_ranks}.ToString();
  for (;; ++number) {
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::string held,
        store_->SetIfAbsent(ApplicationKey(number), application, Soon()));
    if (held == application) return absl::OkStatus();
  }
}

absl::Status LobbyVisit::AnswerIfCalled() {
  SHARDKIT_ASSIGN_OR_RETURN(const auto call, store_->Get(CallKey(id_), Soon()));
  if (!call) return NoLongerInvited();
  if (call == kWaiting) return absl::OkStatus();
  return store_->SetIfAbsent(AnswerKey(id_), kYes, Soon()).status();
}

absl::StatusOr<Invitation> LobbyVisit::Apply(int engine_ranks, bool leads) {
  if (leads) SHARDKIT_RETURN_IF_ERROR(Queue(engine_ranks));
  Backoff backoff =
      Backoff::ForRanks(leads ? 1 : engine_ranks, absl::InfiniteFuture());
  std::optional<std::string> answer;
  do {
    SHARDKIT_RETURN_IF_ERROR(InterruptionScope::Check());
    if (leads) SHARDKIT_RETURN_IF_ERROR(AnswerIfCalled());
    SHARDKIT_ASSIGN_OR_RETURN(answer, store_->Get(AnswerKey(id_), Soon()));
  } while (!answer && backoff.Sleep());
  SHARDKIT_ASSIGN_OR_RETURN(const auto call, Get(CallKey(id_), Soon()));
  if (!call) return NoLongerInvited();
  return Invitation::Parse(*call);
}

void LobbyVisit::Withdraw() {
  store_->Set(AnswerKey(id_), kNo, absl::Now() + absl::Milliseconds(200))
      .IgnoreError();
}

absl::Status LobbyVisit::CheckInvitation() {
  SHARDKIT_RETURN_IF_ERROR(InterruptionScope::Check());
  SHARDKIT_ASSIGN_OR_RETURN(const auto answer,
                            store_->Get(AnswerKey(id_), Soon()));
  return answer == kYes ? absl::OkStatus() : NoLongerInvited();
}

absl::Status LobbyVisit::Set(absl::string_view key, absl::string_view value,
                             absl::Time deadline) {
  SHARDKIT_RETURN_IF_ERROR(CheckInvitation());
  return store_->Set(key, value, std::min(deadline, Soon()));
}

absl::StatusOr<std::string> LobbyVisit::SetIfAbsent(absl::string_view key,
                                                    absl::string_view value,
                                                    absl::Time deadline) {
  SHARDKIT_RETURN_IF_ERROR(CheckInvitation());
  return store_->SetIfAbsent(key, value, std::min(deadline, Soon()));
}

absl::StatusOr<std::optional<std::string>> LobbyVisit::Get(
    absl::string_view key, absl::Time deadline) {
  SHARDKIT_RETURN_IF_ERROR(CheckInvitation());
  return store_->Get(key, std::min(deadline, Soon()));
}

absl::Status LobbyVisit::Delete(absl::string_view key, absl::Time deadline) {
  return store_->Delete(key, std::min(deadline, Soon()));
}

}  // namespace shardkit::internal
