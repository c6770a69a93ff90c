#include "shardkit/shard/checkpoint/compare.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/input.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

constexpr char kCompareUsage[] = R"(Usage: shardkit compare A B [OPTION...]

Compares the tensors of two checkpoints bit for bit, however each is sharded,
and prints the largest differences. Metadata is not compared. The exit status is
0 if they are the same, and 1 if they differ or one is not valid.

  --atol=X, --rtol=Y   accept floating-point values, of any two dtypes, where
                       |a - b| <= X + Y * |b|; a NaN matches only a NaN, and an
                       infinity only itself
  --map=FILE           compare what the mapping makes of A with B
  --json               print JSON, whose "result" is "identical",
                       "within_tolerance", "different" or "error"

--model-only, --set, --reverse, --like and --dtype also act on A, as in convert.
)";

absl::StatusOr<std::optional<double>> ParseTolerance(
    const char* flag, const std::vector<std::string>& values) {
  if (values.empty()) return std::nullopt;
  double value = 0;
  if (absl::SimpleAtod(values.back(), &value) && value >= 0) return value;
  return internal::Invalid(flag, " is ", internal::Quote(values.back()),
                           "; expected a number that is not negative");
}

struct CompareJob {
  std::vector<std::string> paths;
  MappingOptions mapping;
  CompareOptions options;
  bool json = false;
};

absl::StatusOr<CompareJob> ParseCompareJob(absl::Span<const std::string> args) {
  CompareJob job;
  std::vector<std::string> atol, rtol;
  SHARDKIT_ASSIGN_OR_RETURN(
      job.paths,
      ParseWithMappingOptions(
          args, {{"atol", &atol}, {"rtol", &rtol}, {"json", &job.json}},
          job.mapping));
  SHARDKIT_ASSIGN_OR_RETURN(job.options.atol, ParseTolerance("--atol", atol));
  SHARDKIT_ASSIGN_OR_RETURN(job.options.rtol, ParseTolerance("--rtol", rtol));
  if (job.paths.size() != 2) return internal::Invalid("expected two paths");
  return job;
}

struct CompareResult {
  std::vector<TensorDifference> differences;
  std::vector<TensorDifference> tolerated;
  std::vector<std::string> warnings;
  std::string contents;  // Of the first, as FormatContents gives them.
};

// The names of the plain values that both have, and that differ.
std::vector<std::string> UnequalValues(const Checkpoint& a,
                                       const Checkpoint& b) {
  std::vector<std::string> names;
  for (const auto& [name, value] : a.values()) {
    const auto other = b.values().find(name);
    if (other != b.values().end() && !(other->second == value))
      names.push_back(name);
  }
  return names;
}

absl::Status Compare(const CompareJob& job, CompareResult& result) {
  const auto open = [&](const std::string& path,
                        const MappingOptions& mapping) {
    absl::StatusOr<Input> input = OpenInput(kCompareCommand, path, mapping);
    if (input.ok()) {
      const std::vector<std::string>& more = input->checkpoint.warnings();
      result.warnings.insert(result.warnings.end(), more.begin(), more.end());
    }
    return input;
  };
  SHARDKIT_ASSIGN_OR_RETURN(const Input a, open(job.paths[0], job.mapping));
  SHARDKIT_ASSIGN_OR_RETURN(const Input b, open(job.paths[1], {}));
  if (const auto names = UnequalValues(a.checkpoint, b.checkpoint);
      !names.empty()) {
    result.warnings.push_back("only tensors count, but these values differ: " +
                              internal::QuoteSome(names));
    Warn(kCompareCommand, result.warnings.back());
  }
  result.contents = FormatContents(a.checkpoint);
  ProgressBar bar(TotalBytes(a.checkpoint));
  CompareOptions options = job.options;
  options.progress = [&](int64_t bytes) { bar.Advance(bytes); };
  options.tolerated = [&](const TensorDifference& difference) {
    result.tolerated.push_back(difference);
  };
  SHARDKIT_ASSIGN_OR_RETURN(
      result.differences,
      CompareCheckpoints(a.checkpoint, b.checkpoint, options));
  return absl::OkStatus();
}

// Enough digits to tell the value from its neighbours in that dtype.
std::string FormatElement(double value, const TensorType& type) {
  return absl::StrFormat("%.*g", type.dtype == DType::kF64 ? 17 : 9, value);
}

// A table of the tensors that differ most, of those that have such a measure.
std::string FormatLargest(const std::vector<TensorDifference>& differences) {
  constexpr size_t kRows = 10;
  std::vector<const TensorDifference*> ranked;
  for (const TensorDifference& difference : differences) {
    if (difference.largest) ranked.push_back(&difference);
  }
  if (ranked.empty()) return "";
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto* a, const auto* b) {
                     return a->largest->distance > b->largest->distance;
                   });
  ranked.resize(std::min(ranked.size(), kRows));
  Table table = {
      {"TENSOR", "DIFFERENCE", "INDEX", "FIRST", "SECOND", "MISMATCHES"}};
  for (const TensorDifference* row : ranked) {
    table.push_back(
        {internal::Quote(row->name),
         absl::StrFormat("%g", row->largest->distance),
         DimsToString(row->largest->index),
         FormatElement(row->largest->first, *row->first),
         FormatElement(row->largest->second, *row->second),
         absl::StrCat(row->count, " of ", row->first->shape.num_elements())});
  }
  return "largest differences:\n" + FormatTable(table, "  ");
}

std::string ResultAsText(const CompareJob& job, const CompareResult& result) {
  if (result.differences.empty()) {
    return absl::StrCat(FormatLargest(result.tolerated),
                        job.options.atol || job.options.rtol
                            ? "within tolerance: "
                            : "identical: ",
                        result.contents, "\n");
  }
  std::string text;
  for (const TensorDifference& difference : result.differences) {
    absl::StrAppend(&text, difference.ToString(), "\n");
  }
  return absl::StrCat(text, FormatLargest(result.differences), "different: ",
                      FormatCount(result.differences.size(), "tensor"), "\n");
}

// JSON has no numbers for these, so they are "nan", "inf" and "-inf".
std::string NumberAsJson(double value) {
  if (std::isnan(value)) return R"("nan")";
  if (std::isinf(value)) return value > 0 ? R"("inf")" : R"("-inf")";
  return absl::StrFormat("%.17g", value);
}

std::string TypeAsJson(const std::optional<TensorType>& type) {
  if (!type) return "null";
  return absl::StrCat(R"({"dtype": ")", DTypeName(type->dtype),
                      R"(", "shape": )", type->shape.ToString(), "}");
}

void AppendDifferenceAsJson(std::string* out,
                            const TensorDifference& difference) {
  absl::StrAppend(out,
                  "\n    {\"name\": ", internal::QuoteJson(difference.name),
                  ", \"first\": ", TypeAsJson(difference.first),
                  ", \"second\": ", TypeAsJson(difference.second));
  if (difference.index)
    absl::StrAppend(out, ", \"index\": ", DimsToString(*difference.index));
  if (const auto& largest = difference.largest) {
    absl::StrAppend(out, ", \"mismatches\": ", difference.count,
                    R"(, "largest": {"index": )", DimsToString(largest->index),
                    ", \"first\": ", NumberAsJson(largest->first),
                    ", \"second\": ", NumberAsJson(largest->second),
                    ", \"difference\": ", NumberAsJson(largest->distance), "}");
  }
  *out += "}";
}

std::string ResultAsJson(const CompareJob& job, const absl::Status& status,
                         const CompareResult& result) {
  std::string json = "{\n  \"result\": ";
  if (!status.ok()) {
    absl::StrAppend(&json, "\"error\",\n  \"error\": {\"code\": \"",
                    absl::StatusCodeToString(status.code()),
                    R"(", "message": )", internal::QuoteJson(status.message()),
                    "}");
  } else if (!result.differences.empty()) {
    json += R"("different")";
  } else {
    json += job.options.atol || job.options.rtol ? R"("within_tolerance")"
                                                 : R"("identical")";
  }
  const auto warning = [](std::string* out, const std::string& text) {
    absl::StrAppend(out, "\n    ", internal::QuoteJson(text));
  };
  return absl::StrCat(
      json, ",\n  \"differences\": [",
      absl::StrJoin(result.differences, ",", AppendDifferenceAsJson),
      "],\n  \"tolerated\": [",
      absl::StrJoin(result.tolerated, ",", AppendDifferenceAsJson),
      "],\n  \"warnings\": [", absl::StrJoin(result.warnings, ",", warning),
      "]\n}\n");
}

int RunCompare(absl::Span<const std::string> args) {
  const absl::StatusOr<CompareJob> job = ParseCompareJob(args);
  if (!job.ok()) return UsageError(kCompareCommand, job.status().message());
  CompareResult result;
  const absl::Status status = Compare(*job, result);
  int exit_status = result.differences.empty() ? kExitSuccess : kExitFailure;
  if (!status.ok()) exit_status = Failure(kCompareCommand, status);
  if (job->json)
    return Print(kCompareCommand, ResultAsJson(*job, status, result),
                 exit_status);
  if (!status.ok()) return exit_status;
  return Print(kCompareCommand, ResultAsText(*job, result), exit_status);
}

}  // namespace

const Command kCompareCommand = {"compare",
                                 "Compare the tensors of two checkpoints",
                                 kCompareUsage, RunCompare};

}  // namespace shardkit::cli
