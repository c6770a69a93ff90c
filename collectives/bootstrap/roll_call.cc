#include "shardkit/collectives/bootstrap/roll_call.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/backoff.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_codec.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/collectives/record/notice.h"
#include "shardkit/collectives/rendezvous/session_keys.h"

// What the keys of session_keys.h hold here:
//   a claim     a token, the rank's host, and any remote problem, a line each
//   the problem a status
//   the verdict a status, whose message if it is OK says if there is one host

namespace shardkit::internal {
namespace {

// After a problem, stragglers get this long to arrive and hear the verdict.
constexpr absl::Duration kGrace = absl::Seconds(2);
// Deleting keys is housekeeping, which may not hold up a group for longer.
constexpr absl::Duration kTimeToDelete = absl::Seconds(5);
// In a larger job, only rank 0 reads every claim to say who is missing.
constexpr int kMaxRanksToList = 64;
constexpr char kOneHost[] = "one host";

using TwoParts = std::pair<std::string, std::string>;

TwoParts SplitFirstLine(const std::string& text) {
  return absl::StrSplit(text, absl::MaxSplits('\n', 1));
}

std::string KeyPrefix(const std::string& name) { return "shardkit/" + name; }

// Holds the opening: the name of the current session, and rank 0's settings.
std::string OpeningKey(const std::string& name) {
  return KeyPrefix(name) + "/session";
}

absl::Status DeletePreviousSession(Store& store, const std::string& session,
                                   absl::Time deadline) {
  SHARDKIT_ASSIGN_OR_RETURN(const std::optional<std::string> previous,
                            store.Get(PreviousSessionKey(session), deadline));
  return previous ? DeleteSession(store, *previous, deadline)
                  : absl::OkStatus();
}

absl::Status NeverJoined(const std::vector<int>& missing) {
  return absl::DeadlineExceededError(RankList(missing) +
                                     " did not join within the set-up timeout");
}

class RollCall {
 public:
  RollCall(Store& store, const GroupOptions& options, const Attendee& self,
           absl::Time deadline)
      : store_(store),
        options_(options),
        name_(options.name),
        self_(self),
        deadline_(deadline),
        // The store stays usable just long enough to explain a timeout.
        store_deadline_(deadline + absl::Seconds(1)),
        problem_(self.problem) {}

  absl::StatusOr<Roll> Run() {
    absl::StatusOr<Roll> roll = CatchExceptions([&] { return TakePart(); });
    if (!absl::IsResourceExhausted(roll.status()) || refused_) return roll;
    // This process has run out of something. It takes part once more to say so,
    // or the others would wait for it until their deadline.
    problem_.Update(roll.status());
    if (attending_) AnnounceConnectFailure(store_, session_, OwnProblem());
    CatchExceptions([&] { return TakePart().status(); }).IgnoreError();
    return roll;
  }

 private:
  // Can be repeated after it has failed at any point.
  absl::StatusOr<Roll> TakePart() {
    opening_key_ = OpeningKey(name_);
    if (claim_.empty()) {
      claim_ = absl::StrCat(
          RandomToken(), "\n", self_.host, "\n",
          EncodeStatus(Annotate(self_.remote_problem, "rank ", self_.rank)));
    }
    return self_.rank == 0 ? Lead() : Follow();
  }

  absl::StatusOr<Roll> Lead() {
    if (session_.empty())
      session_ = NewSessionName(KeyPrefix(name_), self_.size);
    attending_ = true;
    const std::string opening = absl::StrCat(session_, "\n", self_.settings);
    SHARDKIT_RETURN_IF_ERROR(RememberPreviousSession());
    SHARDKIT_RETURN_IF_ERROR(Claim());
    SHARDKIT_RETURN_IF_ERROR(
        store_.Set(opening_key_, opening, store_deadline_));
    absl::StatusOr<std::string> decided = Decide(opening);
    // Run tries again after that one, and then waits for the others to arrive.
    if (absl::IsResourceExhausted(decided.status())) return decided.status();
    const std::string verdict =
        decided.ok() ? *std::move(decided) : EncodeStatus(decided.status());
    SHARDKIT_RETURN_IF_ERROR(
        store_.Set(VerdictKey(session_), verdict, store_deadline_));
    return Conclude(verdict);
  }

  absl::StatusOr<Roll> Follow() {
    if (attending_) SHARDKIT_RETURN_IF_ERROR(Claim());
    Backoff backoff = Backoff::ForRanks(self_.size, deadline_);
    do {
      // Our session's verdict counts even if rank 0 has opened the next one.
      SHARDKIT_ASSIGN_OR_RETURN(const auto opening, Get(opening_key_));
      if (attending_) {
        SHARDKIT_ASSIGN_OR_RETURN(const auto verdict,
                                  Get(VerdictKey(session_)));
        if (verdict) return Conclude(*verdict);
      }
      if (opening) SHARDKIT_RETURN_IF_ERROR(Attend(*opening));
      if (!attending_ && NoticeIsDue()) GiveNotice({0});
    } while (backoff.Sleep());
    return ExplainTimeout();
  }

  // An opening that is still there is that of an attempt that failed. Ranks may
  // have yet to read its verdict, so only the attempt before it is deleted now.
  absl::Status RememberPreviousSession() {
    SHARDKIT_ASSIGN_OR_RETURN(const auto opening, Get(opening_key_));
    const std::string previous = SplitFirstLine(opening.value_or("")).first;
    if (previous.empty() || previous == session_) return absl::OkStatus();
    DeletePreviousSession(store_, previous,
                          std::min(deadline_, absl::Now() + kTimeToDelete))
        .IgnoreError();
    return store_.Set(PreviousSessionKey(session_), previous, store_deadline_);
  }

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) {
    return store_.Get(key, store_deadline_);
  }

  bool NoticeIsDue() {
    if (!problem_.ok() || absl::Now() - began_ < next_notice_) return false;
    next_notice_ *= 2;
    return true;
  }

  void GiveNotice(const std::vector<int>& missing) const {
    if (missing.empty()) return;
    SendNotice(options_, absl::StrCat("rank ", self_.rank, " has waited ",
                                      absl::FormatDuration(next_notice_ / 2),
                                      " for ", RankList(missing),
                                      " to join the group ", Quote(name_)));
  }

  absl::Status OwnProblem() const {
    return Annotate(problem_, "rank ", self_.rank);
  }

  // Tells rank 0 that the group must not form, unless `problem` is OK.
  absl::Status Object(const absl::Status& problem) {
    if (problem.ok()) return problem;
    objection_.Update(problem);
    return store_
        .SetIfAbsent(ProblemKey(session_), EncodeStatus(problem),
                     store_deadline_)
        .status();
  }

  // Moves to the session that `opening` names, unless we are there already.
  absl::Status Attend(const std::string& opening) {
    auto [session, settings] = SplitFirstLine(opening);
    if (session == session_) return absl::OkStatus();
    // A session that already has a verdict is an earlier group's.
    SHARDKIT_ASSIGN_OR_RETURN(earlier_verdict_, Get(VerdictKey(session)));
    if (attending_) {
      // That session may have been of a smaller job, which has no such key.
      store_.Delete(ClaimKey(session_, self_.rank), store_deadline_)
          .IgnoreError();
    }
    session_ = std::move(session);
    leader_settings_ = std::move(settings);
    attending_ = !earlier_verdict_;
    return attending_ ? Claim() : absl::OkStatus();
  }

  // Any objection is written first, or rank 0 might see a complete roll and go
  // on.
  absl::Status Claim() {
    objection_ = absl::OkStatus();
    SHARDKIT_RETURN_IF_ERROR(Object(OwnProblem()));
    if (self_.rank != 0 && leader_settings_ != self_.settings) {
      SHARDKIT_RETURN_IF_ERROR(
          Object(Invalid("rank 0 has ", leader_settings_, ", but rank ",
                         self_.rank, " has ", self_.settings)));
    }
    SHARDKIT_ASSIGN_OR_RETURN(const std::string holder,
                              store_.SetIfAbsent(ClaimKey(session_, self_.rank),
                                                 claim_, store_deadline_));
    return holder == claim_ ? absl::OkStatus() : Object(ClaimedTwice());
  }

  absl::Status ClaimedTwice() const {
    return Invalid("two processes claim to be rank ", self_.rank);
  }

  // Removes the ranks that have made their claim from `missing`. Unless `all`,
  // it stops at the first that has not, so that polling asks for one key a
  // round.
  absl::Status ReadClaims(std::vector<int>& missing, bool all) {
    std::vector<int> still_missing;
    for (const int rank : missing) {
      std::optional<std::string> claim;
      if (all || still_missing.empty()) {
        SHARDKIT_ASSIGN_OR_RETURN(claim, Get(ClaimKey(session_, rank)));
      }
      if (!claim) {
        still_missing.push_back(rank);
        continue;
      }
      const auto [host, problem] =
          SplitFirstLine(SplitFirstLine(*claim).second);
      one_host_ = one_host_ && host == self_.host;
      remote_problem_.Update(DecodeStatus(problem));
    }
    missing = std::move(still_missing);
    return absl::OkStatus();
  }

  std::vector<int> AllRanks() const {
    std::vector<int> ranks(self_.size);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  // Waits for every claim, and returns the verdict. An error is the store's.
  absl::StatusOr<std::string> Decide(const std::string& opening) {
    std::vector<int> missing = AllRanks();
    absl::Status problem;
    absl::Time give_up = absl::InfiniteFuture();
    Backoff backoff(deadline_);
    do {
      const bool tell = NoticeIsDue();
      SHARDKIT_RETURN_IF_ERROR(ReadClaims(missing, /*all=*/tell));
      if (tell) GiveNotice(missing);
      SHARDKIT_ASSIGN_OR_RETURN(const auto objection,
                                Get(ProblemKey(session_)));
      if (objection && problem.ok()) {
        problem = DecodeStatus(*objection);
        give_up = absl::Now() + kGrace;
      }
      SHARDKIT_ASSIGN_OR_RETURN(const auto current, Get(opening_key_));
      if (current && current != opening) {
        // Another rank 0 has taken over. Its session must fail as well.
        store_
            .SetIfAbsent(ProblemKey(SplitFirstLine(*current).first),
                         EncodeStatus(ClaimedTwice()), store_deadline_)
            .IgnoreError();
        return EncodeStatus(ClaimedTwice());
      }
    } while (!missing.empty() && absl::Now() < give_up && backoff.Sleep());
    SHARDKIT_RETURN_IF_ERROR(ReadClaims(missing, /*all=*/true));
    if (!missing.empty() &&
        (problem.ok() || absl::IsDeadlineExceeded(problem))) {
      problem = NeverJoined(missing);
    }
    if (!one_host_) problem.Update(remote_problem_);
    if (!problem.ok()) return EncodeStatus(problem);
    return absl::StrCat("0\n", one_host_ ? kOneHost : "");
  }

  absl::StatusOr<Roll> Conclude(const std::string& verdict) {
    const absl::Status decision = DecodeStatus(verdict);
    refused_ = !decision.ok();
    SHARDKIT_RETURN_IF_ERROR(decision);
    // Rank 0 may not have seen our objection, if we are one rank too many.
    SHARDKIT_RETURN_IF_ERROR(objection_);
    return Roll{session_, SplitFirstLine(verdict).second == kOneHost};
  }

  absl::Status ExplainTimeout() {
    SHARDKIT_RETURN_IF_ERROR(OwnProblem());
    if (earlier_verdict_) {
      const absl::Status earlier = DecodeStatus(*earlier_verdict_);
      return absl::DeadlineExceededError(absl::StrCat(
          NeverJoined({0}).message(), ", or had settled without this process: ",
          earlier.ok() ? "its last group was complete, so check the ranks and "
                         "the world size"
                       : earlier.message()));
    }
    if (!attending_) {
      return absl::DeadlineExceededError(
          absl::StrCat(NeverJoined({0}).message(),
                       ", or had formed its group without this "
                       "process; check the ranks and the world size"));
    }
    if (self_.size > kMaxRanksToList) {
      Object(absl::DeadlineExceededError(
                 "some ranks did not join within the set-up timeout; rank 0's "
                 "error names them"))
          .IgnoreError();
      return objection_;
    }
    std::vector<int> missing = AllRanks();
    SHARDKIT_RETURN_IF_ERROR(ReadClaims(missing, /*all=*/true));
    if (missing.empty()) missing.push_back(0);
    // Rank 0 must not count on a rank that has given up.
    Object(NeverJoined(missing)).IgnoreError();
    return objection_;
  }

  Store& store_;
  const GroupOptions& options_;
  const std::string& name_;
  const Attendee& self_;
  const absl::Time deadline_;
  const absl::Time store_deadline_;

  const absl::Time began_ = absl::Now();
  absl::Duration next_notice_ = options_.notice_after;
  absl::Status problem_;
  std::string opening_key_;
  std::string claim_;
  std::string session_;
  std::string leader_settings_;
  bool attending_ = false;  // False while `session_` is one that was over.
  bool refused_ = false;    // Whether rank 0's verdict was an error.
  std::optional<std::string> earlier_verdict_;
  absl::Status objection_;
  bool one_host_ = true;
  absl::Status remote_problem_;
};

}  // namespace

absl::StatusOr<Roll> CallRoll(Store& store, const GroupOptions& options,
                              const Attendee& self, absl::Time deadline) {
  return RollCall(store, options, self, deadline).Run();
}

absl::Status DeleteKeysOfFormedGroup(Store& store, const std::string& name,
                                     const std::string& session) {
  return CatchExceptions([&] {
    const absl::Time deadline = absl::Now() + kTimeToDelete;
    SHARDKIT_RETURN_IF_ERROR(store.Delete(OpeningKey(name), deadline));
    SHARDKIT_RETURN_IF_ERROR(DeletePreviousSession(store, session, deadline));
    return DeleteSession(store, session, deadline);
  });
}

}  // namespace shardkit::internal
