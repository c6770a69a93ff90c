#include "shardkit/shard/checkpoint/compare.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

constexpr char kCompareUsage[] = R"(Usage: shardkit compare A B

Compares the tensors of two checkpoints bit for bit, however each is sharded.
Metadata is not compared. The exit status is 0 if they are the same, and 1 if
they differ or one is not valid.
)";

absl::StatusOr<std::vector<TensorDifference>> Compare(const Checkpoint& a,
                                                      const Checkpoint& b) {
  ProgressBar bar(TotalBytes(a));
  return CompareCheckpoints(a, b, {[&](int64_t bytes) { bar.Advance(bytes); }});
}

int RunCompare(absl::Span<const std::string> args) {
  const auto paths = ParseOptions(args, {});
  if (!paths.ok()) return UsageError(kCompareCommand, paths.status().message());
  if (paths->size() != 2)
    return UsageError(kCompareCommand, "expected two paths");
  const absl::StatusOr<Checkpoint> a = Checkpoint::Open(paths->front());
  if (!a.ok()) return Failure(kCompareCommand, a.status());
  const absl::StatusOr<Checkpoint> b = Checkpoint::Open(paths->back());
  if (!b.ok()) return Failure(kCompareCommand, b.status());
  const auto differences = Compare(*a, *b);
  if (!differences.ok()) return Failure(kCompareCommand, differences.status());
  if (differences->empty()) {
    return Print(kCompareCommand,
                 absl::StrCat("identical: ", FormatContents(*a), "\n"));
  }
  std::string text;
  for (const TensorDifference& difference : *differences) {
    absl::StrAppend(&text, difference.ToString(), "\n");
  }
  absl::StrAppend(
      &text, "different: ", FormatCount(differences->size(), "tensor"), "\n");
  return Print(kCompareCommand, text, kExitFailure);
}

}  // namespace

const Command kCompareCommand = {"compare",
                                 "Compare two checkpoints bit for bit",
                                 kCompareUsage, RunCompare};

}  // namespace shardkit::cli
