#include "shardkit/shard/checkpoint/read/compare.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/checkpoint/read/discovery.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Catalog;

constexpr char kUsage[] = R"(Usage: shardkit compare A B

Compares the tensors of two checkpoints bit for bit, however each is sharded.
Metadata is not compared. The exit status is 0 if they are the same, and 1 if
they differ or one is not valid.
)";

absl::StatusOr<std::vector<std::string>> Compare(const Catalog& a,
                                                 const Catalog& b) {
  ProgressBar bar(a.total_bytes);
  return internal::CompareCheckpoints(
      a, b, [&](int64_t bytes) { bar.Advance(bytes); });
}

int Run(absl::Span<const std::string> args) {
  const auto paths = ParseOptions(args, {});
  if (!paths.ok()) return UsageError(kCompareCommand, paths.status().message());
  if (paths->size() != 2)
    return UsageError(kCompareCommand, "expected two paths");
  const absl::StatusOr<Catalog> a = internal::OpenCatalog(paths->front());
  if (!a.ok()) return Failure(kCompareCommand, a.status());
  const absl::StatusOr<Catalog> b = internal::OpenCatalog(paths->back());
  if (!b.ok()) return Failure(kCompareCommand, b.status());
  const auto lines = Compare(*a, *b);
  if (!lines.ok()) return Failure(kCompareCommand, lines.status());
  if (lines->empty()) {
    return Print(
        kCompareCommand,
        absl::StrCat("identical: ", FormatCount(a->tensors.size(), "tensor"),
                     ", ", FormatBytes(a->total_bytes), "\n"));
  }
  return Print(kCompareCommand,
               absl::StrCat(absl::StrJoin(*lines, "\n"), "\ndifferent: ",
                            FormatCount(lines->size(), "tensor"), "\n"),
               kExitFailure);
}

}  // namespace

const Command kCompareCommand = {
    "compare", "Compare two checkpoints bit for bit", kUsage, Run};

}  // namespace shardkit::cli
