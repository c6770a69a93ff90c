// Feeds arbitrary bytes to the readers of records, of layouts, and of a
// publisher's addresses, invitations and manifests. A tab separates the records
// of a job.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/sync/bridge/lobby.h"
#include "shardkit/shard/sync/bridge/manifest.h"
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

void ReadManifest(absl::string_view text) {
  static const internal::Manifest& sources = *new internal::Manifest{
      {"w", DType::kF32, Layout::Whole(*Shape::Create({4}), GlobalRank(0)), 0}};
  const auto manifest = internal::DecodeManifest(text, 1, 3, sources);
  if (!manifest.ok()) return;
  for (const internal::ListedTensor& tensor : *manifest) {
    if (BitWidth(manifest->at(tensor.first_name).dtype) == 0 ||
        tensor.layout.ToString().empty()) {
      std::abort();
    }
  }
}

void ReadInEveryWay(absl::string_view text) {
  ReadManifest(text);
  // A manifest is mostly small numbers of eight bytes, which chance seldom
  // gives.
  std::string numbers;
  for (const char digit : text) internal::AppendInt(numbers, digit - '0');
  ReadManifest(numbers);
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
