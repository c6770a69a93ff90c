// Feeds arbitrary bytes to the readers of records, of layouts, and of a
// publisher's addresses and invitations. A tab separates the records of a job.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "shardkit/shard/sync/bridge/lobby.h"
#include "shardkit/tools/cli/calls/diagnosis.h"
#include "shardkit/tools/cli/checkpoint/layout_text.h"

namespace shardkit {
namespace {

template <typename T>
void CheckRoundTrip(absl::string_view text) {
  const absl::StatusOr<T> read = T::Parse(text);
  if (read.ok() &&
      T::Parse(read->ToString()).value().ToString() != read->ToString())
    std::abort();
}

void ReadInEveryWay(absl::string_view text) {
  CheckRoundTrip<internal::Endpoint>(text);
  CheckRoundTrip<internal::Invitation>(text);
  if (const auto spec = cli::ParseLayout(text, 64); spec.ok())
    spec->BuildLayout(*Shape::Create({12, 5})).IgnoreError();
  std::vector<cli::Record> records;
  for (const absl::string_view part : absl::StrSplit(text, '\t')) {
    if (auto record = cli::ParseRecord(part); record.ok())
      records.push_back(*std::move(record));
  }
  for (const std::vector<cli::Record>& job : cli::SortIntoJobs(records)) {
    if (absl::StrContains(cli::Diagnose(job, 3), '\x1b')) std::abort();
  }
}

}  // namespace
}  // namespace shardkit

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shardkit::ReadInEveryWay({reinterpret_cast<const char*>(data), size});
  return 0;
}
