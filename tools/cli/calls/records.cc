#include "shardkit/tools/cli/calls/records.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "shardkit/base/text/quoting.h"

namespace shardkit::cli {
namespace {

using Json = nlohmann::json;

constexpr int kMaxRecordedRanks = 1 << 20;

std::string TextAt(const Json& object, const char* key) {
  return internal::Escape(object.at(key).get<std::string>());
}

// Unlike a conversion, this throws for a fraction or a huge number.
int64_t CountOf(const Json& value) {
  return static_cast<int64_t>(value.get_ref<const Json::number_unsigned_t&>() %
                              (uint64_t{1} << 62));
}
int RankOf(const Json& value) {
  return static_cast<int>(std::min<int64_t>(CountOf(value), kMaxRecordedRanks));
}

RecordedCall ReadCall(const Json& json) {
  RecordedCall call;
  call.number = CountOf(json.at("number"));
  call.repeats = CountOf(json.at("repeats"));
  call.operation = TextAt(json, "operation");
  call.about = TextAt(json, "about");
  call.digest = TextAt(json, "digest");
  call.bytes = CountOf(json.at("bytes"));
  if (json.contains("peer")) call.peer = RankOf(json.at("peer"));
  call.sends = json.value("sends", false);
  call.background = json.value("background", false);
  call.age = json.at("age").get<double>();
  call.outcome = TextAt(json, "outcome");
  return call;
}

RecordedGroup ReadGroup(const Json& json) {
  RecordedGroup group;
  group.job = TextAt(json, "job");
  group.id = TextAt(json, "id");
  group.name = TextAt(json, "name");
  group.error = TextAt(json, "error");
  group.rank = RankOf(json.at("rank"));
  group.size = RankOf(json.at("size"));
  if (json.contains("members")) {
    for (const Json& member : json.at("members"))
      group.members.push_back(RankOf(member));
  }
  for (const Json& call : json.at("calls"))
    group.calls.push_back(ReadCall(call));
  return group;
}

}  // namespace

absl::StatusOr<Record> ParseRecord(absl::string_view text) try {
  const Json json = Json::parse(text.begin(), text.end());
  if (CountOf(json.at("format")) != 1)
    return absl::DataLossError("it is a record of a later format");
  Record record{TextAt(json, "host"),
                CountOf(json.at("pid")),
                json.at("time").get<double>(),
                {}};
  for (const Json& group : json.at("groups"))
    record.groups.push_back(ReadGroup(group));
  if (record.groups.empty()) return absl::DataLossError("it has no group");
  return record;
} catch (const Json::exception& error) {
  return absl::DataLossError(absl::StrCat("it is no record of calls: ",
                                          internal::Escape(error.what(), 200)));
}

// Processes are of one job if a chain of shared groups joins them.
std::vector<std::vector<Record>> SortIntoJobs(std::vector<Record> records) {
  std::sort(records.begin(), records.end(),
            [](const Record& a, const Record& b) { return a.time > b.time; });
  std::vector<size_t> leader(records.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto leader_of = [&](size_t i) {
    for (; leader[i] != i; i = leader[i]) leader[i] = leader[leader[i]];
    return i;
  };
  std::map<std::string, size_t> first_of_job;
  for (size_t i = 0; i < records.size(); ++i) {
    for (const RecordedGroup& group : records[i].groups) {
      const size_t theirs =
          leader_of(first_of_job.try_emplace(group.job, i).first->second);
      const size_t own = leader_of(i);
      leader[std::max(own, theirs)] = std::min(own, theirs);
    }
  }
  std::map<size_t, std::vector<Record>> by_leader;
  for (size_t i = 0; i < records.size(); ++i)
    by_leader[leader_of(i)].push_back(std::move(records[i]));
  std::vector<std::vector<Record>> jobs;
  jobs.reserve(by_leader.size());
  for (auto& [first, job] : by_leader) jobs.push_back(std::move(job));
  return jobs;
}

}  // namespace shardkit::cli
