#include "shardkit/collectives/record/group_record.h"

#include <numeric>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/collectives/record/notice.h"

namespace shardkit::internal {
namespace {

std::string OutcomeOf(const LoggedCall& call) {
  return absl::StrCat(
      R"("bytes":)", call.bytes, R"(,"about":)", QuoteJson(call.about),
      R"(,"outcome":")",
      call.outcome ? absl::StatusCodeToString(*call.outcome) : "none", "\"");
}

}  // namespace

GroupRecord::GroupRecord(const Transport& transport, uint64_t id,
                         const std::vector<int>& members, int rank,
                         const GroupOptions& options, std::string name)
    : transport_(transport),
      id_(id),
      members_(members),
      rank_(rank),
      options_(options),
      is_recorded_(!transport.job().empty()),
      name_(std::move(name)) {
  if (is_recorded_) Recorder::Get().Add(this);
}

GroupRecord::~GroupRecord() {
  if (is_recorded_) Recorder::Get().Remove(this);
}

std::string GroupRecord::name() const {
  const std::lock_guard lock(mutex_);
  return name_;
}

void GroupRecord::SetName(std::string name) {
  const std::lock_guard lock(mutex_);
  name_ = std::move(name);
}

void GroupRecord::ShowRanksAs(std::vector<int> ranks) {
  const std::lock_guard lock(mutex_);
  shown_ranks_ = std::move(ranks);
}

int GroupRecord::Shown(int rank) const {
  const std::lock_guard lock(mutex_);
  return static_cast<size_t>(rank) < shown_ranks_.size() ? shown_ranks_[rank]
                                                         : rank;
}

CallLog& GroupRecord::AddLog() {
  const std::lock_guard lock(mutex_);
  return logs_.emplace_back();
}

void GroupRecord::NoteFailure() const {
  if (is_recorded_) Recorder::Get().NoteFailure();
}

void GroupRecord::GiveNotice(const CallLog& log, absl::Duration waited,
                             absl::Span<const int> missing) const {
  IgnoreExceptions([&] {
    const LoggedCall call = log.Latest();
    std::vector<int> shown(missing.begin(), missing.end());
    for (int& rank : shown) rank = Shown(rank);
    std::string text = absl::StrCat(
        "rank ", Shown(members_[rank_]), " has waited ",
        absl::FormatDuration(waited), " for ", RankList(shown), " in ",
        call.in_background ? "a started " : "", call.operation,
        call.about.empty() ? "" : absl::StrCat(" (", Quote(call.about), ")"),
        call.partner ? ", message " : ", call ", call.number, " of the group ",
        Quote(name()));
    if (is_recorded_ && Recorder::Get().AskEveryone())
      text += "; `shardkit calls` tells more";
    SendNotice(options_, text);
  });
}

void GroupRecord::BeginSpan(const CallLog& log, TraceSpan& span) const {
  IgnoreExceptions([&] {
    const LoggedCall call = log.Latest();
    span.BeginWith(
        call.operation,
        absl::StrCat(
            R"("group":)", QuoteJson(name()), R"(,"number":)", call.number,
            call.partner ? absl::StrCat(R"(,"peer":)", members_[*call.partner])
                         : ""));
  });
}

void GroupRecord::EndSpan(const CallLog& log, TraceSpan& span) {
  IgnoreExceptions([&] { span.End(OutcomeOf(log.Latest())); });
}

bool GroupRecord::HasJustEnded() {
  return !transport_.status().ok() && !closed_.exchange(true);
}

std::string GroupRecord::ToJson() const {
  std::string json = absl::StrFormat(
      R"({"job":%s,"id":"%x","name":%s,"error":%s,"rank":%d,"size":%d,)",
      QuoteJson(transport_.job()), id_, QuoteJson(name()),
      QuoteJson(transport_.status().message()), members_[rank_],
      members_.size());
  std::vector<int> from_zero(members_.size());
  std::iota(from_zero.begin(), from_zero.end(), 0);
  if (members_ != from_zero)
    absl::StrAppend(&json, R"("members":[)", absl::StrJoin(members_, ","),
                    "],");
  std::vector<std::string> calls;
  const std::lock_guard lock(mutex_);
  for (const CallLog& log : logs_) {
    for (const LoggedCall& call : log.ReadAll()) {
      calls.push_back(absl::StrFormat(
          R"({"number":%d,"repeats":%d,"operation":%s,%s"digest":"%x","age":%.6f,%s%s})",
          call.number, call.repeats, QuoteJson(call.operation),
          call.partner ? absl::StrFormat(R"("peer":%d,"sends":%s,)",
                                         members_[*call.partner],
                                         call.sends ? "true" : "false")
                       : "",
          call.digest, absl::ToDoubleSeconds(call.age),
          call.in_background ? R"("background":true,)" : "", OutcomeOf(call)));
    }
  }
  return absl::StrCat(json, "\"calls\":[\n", absl::StrJoin(calls, ",\n"), "]}");
}

}  // namespace shardkit::internal
