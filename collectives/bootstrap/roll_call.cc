#include "shardkit/collectives/bootstrap/roll_call.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/backoff.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_codec.h"
#include "shardkit/base/status_macros.h"

// The keys, where S is a session:
//   PREFIX/session   S and rank 0's settings
//   S/rank/R         the claim on rank R: a token, a host, a remote problem
//   S/problem        the first reason that anyone found not to go on
//   S/verdict        rank 0's decision; an OK one says if there is one host

namespace shardkit::internal {
namespace {

// After a problem, stragglers get this long to arrive and hear the verdict.
constexpr absl::Duration kGrace = absl::Seconds(2);
constexpr char kOneHost[] = "one host";

using TwoParts = std::pair<std::string, std::string>;

TwoParts SplitFirstLine(const std::string& text) {
  return absl::StrSplit(text, absl::MaxSplits('\n', 1));
}

// Not a seeded generator, whose state forked ranks would share.
std::string RandomToken() {
  std::random_device device;
  return absl::StrCat(absl::Hex(device(), absl::kZeroPad8),
                      absl::Hex(device(), absl::kZeroPad8));
}

absl::Status NeverJoined(const std::vector<int>& missing) {
  return absl::DeadlineExceededError(RankList(missing) +
                                     " did not join within the set-up timeout");
}

class RollCall {
 public:
  RollCall(Store& store, const std::string& prefix, const Attendee& self,
           absl::Time deadline)
      : store_(store),
        session_key_(prefix + "/session"),
        prefix_(prefix),
        self_(self),
        deadline_(deadline),
        // The store stays usable just long enough to explain a timeout.
        store_deadline_(deadline + absl::Seconds(1)),
        claim_(absl::StrCat(
            RandomToken(), "\n", self.host, "\n",
            EncodeStatus(Annotate(self.remote_problem, "rank ", self.rank)))) {}

  absl::StatusOr<Roll> Lead() {
    session_ = absl::StrCat(prefix_, "/", RandomToken());
    const std::string opening = absl::StrCat(session_, "\n", self_.settings);
    SHARDKIT_RETURN_IF_ERROR(Claim(self_.settings));
    SHARDKIT_RETURN_IF_ERROR(
        store_.Set(session_key_, opening, store_deadline_));
    const absl::StatusOr<bool> one_host = CollectClaims(opening);
    const std::string verdict =
        one_host.ok() ? absl::StrCat("0\n", *one_host ? kOneHost : "")
                      : EncodeStatus(one_host.status());
    SHARDKIT_RETURN_IF_ERROR(
        store_.Set(session_ + "/verdict", verdict, store_deadline_));
    return Conclude(verdict);
  }

  absl::StatusOr<Roll> Follow() {
    Backoff backoff(deadline_);
    do {
      // The verdict comes first, as rank 0 may have opened its next session.
      SHARDKIT_ASSIGN_OR_RETURN(const auto opening, Get(session_key_));
      if (attending_) {
        SHARDKIT_ASSIGN_OR_RETURN(const auto verdict,
                                  Get(session_ + "/verdict"));
        if (verdict) return Conclude(*verdict);
      }
      if (opening) SHARDKIT_RETURN_IF_ERROR(Attend(*opening));
    } while (backoff.Sleep());
    return ExplainTimeout();
  }

 private:
  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) {
    return store_.Get(key, store_deadline_);
  }

  std::string ClaimKey(int rank) const {
    return absl::StrCat(session_, "/rank/", rank);
  }

  absl::Status Object(const absl::Status& problem) {
    if (problem.ok()) return problem;
    objection_.Update(problem);
    return store_
        .SetIfAbsent(session_ + "/problem", EncodeStatus(problem),
                     store_deadline_)
        .status();
  }

  absl::Status Attend(const std::string& opening) {
    const auto [session, settings] = SplitFirstLine(opening);
    if (session == session_) return absl::OkStatus();
    session_ = session;
    // A session that already has a verdict is an earlier group's.
    SHARDKIT_ASSIGN_OR_RETURN(earlier_verdict_, Get(session_ + "/verdict"));
    attending_ = !earlier_verdict_;
    return attending_ ? Claim(settings) : absl::OkStatus();
  }

  // Objects before claiming, so that rank 0 cannot see the claim alone.
  absl::Status Claim(const std::string& leader_settings) {
    objection_ = absl::OkStatus();
    SHARDKIT_RETURN_IF_ERROR(
        Object(Annotate(self_.problem, "rank ", self_.rank)));
    if (leader_settings != self_.settings) {
      SHARDKIT_RETURN_IF_ERROR(
          Object(Invalid("rank 0 has ", leader_settings, ", but rank ",
                         self_.rank, " has ", self_.settings)));
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::string holder,
        store_.SetIfAbsent(ClaimKey(self_.rank), claim_, store_deadline_));
    return holder == claim_ ? absl::OkStatus() : Object(ClaimedTwice());
  }

  absl::Status ClaimedTwice() const {
    return Invalid("two processes claim to be rank ", self_.rank);
  }

  // Removes the ranks that have made their claim from `missing`.
  absl::Status ReadClaims(std::vector<int>& missing) {
    std::vector<int> still_missing;
    for (const int rank : missing) {
      SHARDKIT_ASSIGN_OR_RETURN(const auto claim, Get(ClaimKey(rank)));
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

  absl::StatusOr<bool> CollectClaims(const std::string& opening) {
    std::vector<int> missing = AllRanks();
    absl::Status problem;
    absl::Time give_up = absl::InfiniteFuture();
    Backoff backoff(deadline_);
    do {
      SHARDKIT_RETURN_IF_ERROR(ReadClaims(missing));
      SHARDKIT_ASSIGN_OR_RETURN(const auto objection,
                                Get(session_ + "/problem"));
      if (objection && problem.ok()) {
        problem = DecodeStatus(*objection);
        give_up = absl::Now() + kGrace;
      }
      SHARDKIT_ASSIGN_OR_RETURN(const auto current, Get(session_key_));
      if (current && current != opening) {
        // Another rank 0 has taken over. Its session must fail as well.
        store_
            .SetIfAbsent(SplitFirstLine(*current).first + "/problem",
                         EncodeStatus(ClaimedTwice()), store_deadline_)
            .IgnoreError();
        return ClaimedTwice();
      }
    } while (!missing.empty() && absl::Now() < give_up && backoff.Sleep());
    SHARDKIT_RETURN_IF_ERROR(problem);
    if (!missing.empty()) return NeverJoined(missing);
    if (!one_host_) SHARDKIT_RETURN_IF_ERROR(remote_problem_);
    return one_host_;
  }

  absl::StatusOr<Roll> Conclude(const std::string& verdict) {
    SHARDKIT_RETURN_IF_ERROR(DecodeStatus(verdict));
    // Rank 0 may have been complete without us: we are a rank too many.
    SHARDKIT_RETURN_IF_ERROR(objection_);
    return Roll{session_, SplitFirstLine(verdict).second == kOneHost};
  }

  absl::Status ExplainTimeout() {
    SHARDKIT_RETURN_IF_ERROR(Annotate(self_.problem, "rank ", self_.rank));
    if (earlier_verdict_) {
      const absl::Status earlier = DecodeStatus(*earlier_verdict_);
      return absl::DeadlineExceededError(absl::StrCat(
          NeverJoined({0}).message(), ", or had settled without this process: ",
          earlier.ok() ? "its last group was complete, so check the ranks and "
                         "the world size"
                       : earlier.message()));
    }
    if (!attending_) return NeverJoined({0});
    std::vector<int> missing = AllRanks();
    SHARDKIT_RETURN_IF_ERROR(ReadClaims(missing));
    if (missing.empty()) missing.push_back(0);
    // Rank 0 must not count on a rank that has given up.
    Object(NeverJoined(missing)).IgnoreError();
    return objection_;
  }

  Store& store_;
  const std::string session_key_;
  const std::string& prefix_;
  const Attendee& self_;
  const absl::Time deadline_;
  const absl::Time store_deadline_;
  const std::string claim_;

  std::string session_;
  bool attending_ = false;
  std::optional<std::string> earlier_verdict_;
  absl::Status objection_;
  bool one_host_ = true;
  absl::Status remote_problem_;
};

}  // namespace

absl::StatusOr<Roll> CallRoll(Store& store, const std::string& prefix,
                              const Attendee& self, absl::Time deadline) {
  RollCall roll_call(store, prefix, self, deadline);
  return self.rank == 0 ? roll_call.Lead() : roll_call.Follow();
}

}  // namespace shardkit::internal
