#include "shardkit/tools/cli/calls/diagnosis.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "shardkit/base/rank_list.h"

namespace shardkit::cli {
namespace {

using absl::StrAppend;
using absl::StrCat;
using internal::RankList;

// Records are written up to a quarter of a second apart, so a shorter wait may
// be no more than that.
constexpr double kSecondsToBeStuck = 1;
constexpr size_t kMostLines = 20;

struct CallInGroup {
  const RecordedGroup* group;
  const RecordedCall* call;
};

// Whether it is waiting, or was when its group ended.
bool IsStuck(const RecordedGroup& group, const RecordedCall& call) {
  if (call.outcome == "none")
    return call.age >= kSecondsToBeStuck || !group.error.empty();
  return call.outcome == "DEADLINE_EXCEEDED" || call.outcome == "ABORTED" ||
         call.outcome == "UNAVAILABLE";
}

std::string NameOf(const RecordedCall& call) {
  return StrCat(call.operation,
                call.about.empty() ? "" : StrCat(" (\"", call.about, "\")"));
}

std::string Place(const CallInGroup& at) {
  return StrCat(at.call->peer ? "message " : "call ", at.call->number,
                " of the group \"", at.group->name, "\"");
}

// Newest first.
std::vector<CallInGroup> CallsOf(const Record& record) {
  std::vector<CallInGroup> calls;
  for (const RecordedGroup& group : record.groups) {
    for (const RecordedCall& call : group.calls)
      calls.push_back({&group, &call});
  }
  std::stable_sort(calls.begin(), calls.end(),
                   [](const CallInGroup& a, const CallInGroup& b) {
                     return a.call->age < b.call->age;
                   });
  return calls;
}

// Here a rank is a process's rank in its largest group, whatever the group at
// hand calls it.
class Diagnosis {
 public:
  explicit Diagnosis(const std::vector<Record>& job) {
    for (const Record& record : job) now_ = std::max(now_, record.time);
    for (const Record& record : job) {
      const auto largest =
          std::max_element(record.groups.begin(), record.groups.end(),
                           [](const RecordedGroup& a, const RecordedGroup& b) {
                             return a.size < b.size;
                           });
      if (largest->size > size_)
        std::tie(size_, main_job_) = std::tie(largest->size, largest->job);
      if (!records_.try_emplace(largest->rank, &record).second) continue;
      const bool is_stale =
          record.time < now_ - kSecondsToBeStuck &&
          std::all_of(
              record.groups.begin(), record.groups.end(),
              [](const RecordedGroup& group) { return group.error.empty(); });
      if (is_stale) stale_.insert(largest->rank);
      for (const RecordedGroup& group : record.groups) {
        ranks_[{group.job, group.rank}] = largest->rank;
        groups_[{group.job, group.id}][largest->rank] = &group;
      }
    }
  }

  std::string Explain() {
    for (const auto& [key, views] : groups_) AddWaits(views);
    const std::string text =
        StrCat("a job of ", size_, " ranks, with records of ", records_.size(),
               ".\n", Partings(/*went_on=*/false), Waits(), Cycle(),
               Absentees(), Partings(/*went_on=*/true));
    for (const auto& [rank, record] : records_) {
      for (const RecordedGroup& group : record->groups) {
        if (!group.error.empty())
          return StrCat(text, "The group \"", group.name,
                        "\" has ended: ", group.error, "\n");
      }
    }
    return StrCat(
        text,
        waits_.empty()
            ? "No rank has waited as long as a second in its present call.\n"
            : "");
  }

  std::string List(int last) const {
    std::string text;
    for (const auto& [rank, record] : records_) {
      StrAppend(&text, "\nrank ", rank, ", process ", record->pid, " on ",
                record->host, ":\n");
      const std::vector<CallInGroup> calls = CallsOf(*record);
      for (size_t i = std::min<size_t>(last, calls.size()); i-- > 0;) {
        const RecordedCall& call = *calls[i].call;
        absl::StrAppendFormat(
            &text, "  %9.3f s ago  %s, %s, %d bytes: %s%s\n", call.age,
            NameOf(call), Place(calls[i]), call.bytes,
            call.outcome == "none" ? "under way" : call.outcome,
            call.repeats == 0 ? ""
                              : StrCat(", after ", call.repeats, " like it"));
      }
    }
    return text;
  }

 private:
  using Views = std::map<int, const RecordedGroup*>;  // Of one group, by rank.
  static constexpr int kUnknown = -1;

  struct Wait {
    CallInGroup at;
    std::vector<int> waiting = {};
    std::vector<int> missing = {};
    // Those of the waiting that are not in the background.
    std::vector<int> blocked = {};
  };

  int RankOf(const RecordedGroup& group, int member) const {
    const auto found = ranks_.find({group.job, member});
    return found != ranks_.end()    ? found->second
           : group.job == main_job_ ? member
                                    : kUnknown;
  }

  // The first call of each group that its members did not all make alike, if
  // a later call has succeeded or if none has.
  std::string Partings(bool went_on) const {
    std::vector<std::pair<double, std::string>> partings;
    for (const auto& [key, views] : groups_) {
      using Version = std::pair<std::string, std::string>;
      std::map<int64_t, std::map<Version, Wait>> by_number;
      int64_t last_success = 0;
      for (const auto& [rank, group] : views) {
        for (const RecordedCall& call : group->calls) {
          if (call.peer || (call.digest == "0" &&
                            (call.outcome == "none" || IsStuck(*group, call))))
            continue;
          if (call.outcome == "OK")
            last_success = std::max(last_success, call.number);
          by_number[call.number]
              .try_emplace({call.operation, call.digest}, Wait{{group, &call}})
              .first->second.waiting.push_back(rank);
        }
      }
      const auto first = std::find_if(
          by_number.begin(), by_number.end(), [&](const auto& entry) {
            return entry.second.size() > 1 &&
                   (entry.first < last_success) == went_on;
          });
      if (first == by_number.end()) continue;
      const CallInGroup any = first->second.begin()->second.at;
      std::string text = went_on
                             ? StrCat("Earlier, the ranks parted at ",
                                      Place(any), ", and went on:\n")
                             : StrCat("The ranks part at ", Place(any), ":\n");
      size_t lines = 0;
      for (const auto& [version, made] : first->second) {
        if (++lines > kMostLines) break;
        const RecordedCall& call = *made.at.call;
        StrAppend(&text, "  ", RankList(made.waiting), ": ", NameOf(call),
                  call.digest == "0"
                      ? ", which failed there"
                      : StrCat(", moving ", call.bytes, " bytes"),
                  "\n");
      }
      partings.emplace_back(-any.call->age, std::move(text));
    }
    std::sort(partings.begin(), partings.end());
    std::string text;
    for (size_t i = 0; i < std::min(partings.size(), kMostLines); ++i)
      text += partings[i].second;
    return text;
  }

  void AddWaits(const Views& views) {
    std::map<int64_t, Wait> collective;
    std::map<int, int64_t> latest;
    std::map<std::tuple<int, int, bool>, CallInGroup> pairs;
    for (const auto& [rank, group] : views) {
      for (const RecordedCall& call : group->calls) {
        if (!call.peer) latest[rank] = std::max(latest[rank], call.number);
        if (!IsStuck(*group, call) || stale_.count(rank) > 0) continue;
        if (call.peer) {
          pairs[{rank, RankOf(*group, *call.peer), call.sends}] = {group,
                                                                   &call};
        } else {
          Wait& wait = collective.try_emplace(call.number, Wait{{group, &call}})
                           .first->second;
          wait.waiting.push_back(rank);
          if (!call.background) wait.blocked.push_back(rank);
        }
      }
    }
    for (auto& [number, wait] : collective) {
      const RecordedGroup& group = *wait.at.group;
      const int size = group.members.empty()
                           ? group.size
                           : static_cast<int>(group.members.size());
      for (int i = 0; i < size; ++i) {
        const int rank =
            RankOf(group, group.members.empty() ? i : group.members[i]);
        const auto known = latest.find(rank);
        if (known == latest.end() || known->second < number)
          wait.missing.push_back(rank);
      }
      waits_.push_back(std::move(wait));
    }
    for (const auto& [ends, at] : pairs) {
      const auto [rank, peer, sends] = ends;
      Wait& wait = waits_.emplace_back(Wait{at, {rank}});
      if (!at.call->background) wait.blocked = {rank};
      if (pairs.count({peer, rank, !sends}) == 0) wait.missing = {peer};
    }
  }

  std::string Waits() const {
    std::string text;
    for (size_t i = 0; i < std::min(waits_.size(), kMostLines); ++i) {
      const auto& [at, waiting, missing, blocked] = waits_[i];
      std::vector<int> known = missing;
      known.erase(std::remove(known.begin(), known.end(), kUnknown),
                  known.end());
      StrAppend(&text, "In ", NameOf(*at.call), ", ", Place(at), ", ",
                RankList(waiting),
                !at.group->error.empty() ? " waited"
                : waiting.size() == 1    ? " waits"
                                         : " wait",
                blocked.empty() ? " in the background" : "",
                missing.empty() ? ", though all have arrived"
                : known.empty() ? " for a rank with no record"
                                : " for " + RankList(known),
                ".\n");
    }
    if (waits_.size() > kMostLines)
      StrAppend(&text, "There are ", waits_.size() - kMostLines,
                " more waits.\n");
    return text;
  }

  // Takes away each wait that depends on no other. From any that is left,
  // following the missing ranks leads into a cycle.
  std::string Cycle() const {
    std::map<int, std::set<size_t>> waits_of;
    for (size_t i = 0; i < waits_.size(); ++i) {
      for (const int rank : waits_[i].blocked) waits_of[rank].insert(i);
    }
    const auto blocker = [&](size_t wait) {
      const std::vector<int>& missing = waits_[wait].missing;
      const auto found =
          std::find_if(missing.begin(), missing.end(),
                       [&](int rank) { return waits_of.count(rank) > 0; });
      return found == missing.end() ? kUnknown : *found;
    };
    std::vector<std::pair<int, size_t>> path;  // Ranks, and their waits.
    std::set<int> on_path;
    while (!waits_of.empty()) {
      const int next =
          path.empty() ? waits_of.begin()->first : blocker(path.back().second);
      if (next == kUnknown) {
        const auto [rank, wait] = path.back();
        waits_of[rank].erase(wait);
        if (waits_of[rank].empty()) waits_of.erase(rank);
        on_path.erase(rank);
        path.pop_back();
      } else if (on_path.insert(next).second) {
        path.emplace_back(next, *waits_of[next].begin());
      } else {
        while (path.front().first != next) path.erase(path.begin());
        return DescribeCycle(path);
      }
    }
    return "";
  }

  std::string DescribeCycle(
      const std::vector<std::pair<int, size_t>>& cycle) const {
    std::string text =
        StrCat("A cycle of ", cycle.size(), " waits cannot end:\n");
    for (size_t i = 0; i < std::min(cycle.size(), kMostLines); ++i) {
      const CallInGroup& at = waits_[cycle[i].second].at;
      StrAppend(&text, "  rank ", cycle[i].first, " is in ", NameOf(*at.call),
                ", ", Place(at), ", and needs rank ",
                cycle[(i + 1) % cycle.size()].first, "\n");
    }
    return text;
  }

  // The missing ranks that are not waiting themselves.
  std::string Absentees() const {
    std::set<int> absent = stale_;
    for (const Wait& wait : waits_)
      absent.insert(wait.missing.begin(), wait.missing.end());
    for (const Wait& wait : waits_) {
      for (const int rank : wait.blocked) absent.erase(rank);
    }
    absent.erase(kUnknown);
    std::string text;
    std::vector<int> silent;
    size_t lines = 0;
    for (const int rank : absent) {
      const auto found = records_.find(rank);
      if (found == records_.end()) silent.push_back(rank);
      if (found == records_.end() || ++lines > kMostLines) continue;
      const Record& record = *found->second;
      StrAppend(&text, "Rank ", rank, " (process ", record.pid, " on ",
                record.host, ") ");
      if (stale_.count(rank) > 0) {
        absl::StrAppendFormat(&text,
                              "is dead or stopped, or has left: its record is "
                              "%.0f s older than the others.\n",
                              now_ - record.time);
        continue;
      }
      const std::vector<CallInGroup> calls = CallsOf(record);
      StrAppend(&text, "is waiting for nobody. ",
                calls.empty() ? "It has made no call.\n"
                              : absl::StrFormat(
                                    "Its last call began %.1f s ago: %s, %s.\n",
                                    calls[0].call->age, NameOf(*calls[0].call),
                                    Place(calls[0])));
    }
    if (silent.empty()) return text;
    return StrCat(
        text, "There is no record of ", RankList(silent),
        ": dead, stopped, or on a host that does not share this directory.\n");
  }

  double now_ = 0;
  std::set<int> stale_;  // Ranks whose records say nothing of now.
  int size_ = 0;
  std::string main_job_;
  std::map<int, const Record*> records_;
  std::map<std::pair<std::string, int>, int> ranks_;  // By job and rank there.
  std::map<std::pair<std::string, std::string>, Views> groups_;
  std::vector<Wait> waits_;
};

}  // namespace

std::string Diagnose(const std::vector<Record>& job, int last) {
  Diagnosis diagnosis(job);
  const std::string text = diagnosis.Explain();
  return last > 0 ? text + diagnosis.List(last) : text;
}

}  // namespace shardkit::cli
