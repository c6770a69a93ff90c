#include "shardkit/shard/checkpoint/convert.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/spec/mesh.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Invalid;
using internal::Quote;

constexpr char kConvertUsage[] = R"(Usage: shardkit convert IN OUT [OPTION...]

Rewrites a checkpoint, a few MiB at a time. The output appears atomically.

  shardkit convert IN OUT.safetensors     one file
  shardkit convert IN OUTDIR              a Hugging Face directory
  shardkit convert IN OUTDIR --ranks=N    per-rank files, which PyTorch loads too

  --max-file-size=SIZE    for a Hugging Face directory, as in 500MB or 2GiB
                          (5GB); a larger tensor gets a file of its own
  --dim=D                 the dimension to split over the ranks (0; -1 is the
                          last); a tensor that lacks it is replicated
  --rule=GLOB=DIM         overrides --dim for the tensors whose names match;
  --rule=GLOB=replicate   the first rule that matches wins
  --force                 replace an existing checkpoint; other files stay
)";

constexpr int kMaxRanks = 99'999;

struct Rule {
  bool Matches(const std::string& name) const {
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  }

  std::string glob;
  std::optional<int> dim;  // None to replicate.
};

struct Job {
  std::string in;
  std::string out;
  bool to_file = false;
  bool force = false;
  int64_t max_file_bytes = ConvertOptions().max_file_bytes;
  int ranks = 0;  // Not per-rank files if 0.
  int dim = 0;
  std::vector<Rule> rules;
};

absl::StatusOr<int64_t> ParseSize(const std::string& text) {
  constexpr std::pair<const char*, double> kUnits[] = {
      {"", 1},         {"b", 1},       {"kb", 1e3},     {"mb", 1e6},
      {"gb", 1e9},     {"tb", 1e12},   {"kib", 0x1p10}, {"mib", 0x1p20},
      {"gib", 0x1p30}, {"tib", 0x1p40}};
  const size_t digits =
      std::min(text.find_first_not_of("0123456789. "), text.size());
  double amount = 0;
  if (absl::SimpleAtod(text.substr(0, digits), &amount)) {
    for (const auto& [unit, scale] : kUnits) {
      const double bytes = amount * scale;
      if (absl::EqualsIgnoreCase(text.substr(digits), unit) && bytes >= 1 &&
          bytes < 0x1p62) {
        return static_cast<int64_t>(bytes);
      }
    }
  }
  return Invalid("--max-file-size is ", Quote(text),
                 "; expected a size such as 500MB or 2GiB");
}

absl::StatusOr<Rule> ParseRule(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals != std::string::npos) {
    const std::string glob = text.substr(0, equals);
    const std::string value = text.substr(equals + 1);
    if (value == "replicate") return Rule{glob, std::nullopt};
    if (int dim = 0; absl::SimpleAtoi(value, &dim)) return Rule{glob, dim};
  }
  return Invalid("--rule is ", Quote(text),
                 "; expected GLOB=DIM or GLOB=replicate");
}

absl::StatusOr<Job> ParseJob(absl::Span<const std::string> args) {
  Job job;
  std::vector<std::string> size, ranks, dim, rules;
  SHARDKIT_ASSIGN_OR_RETURN(const auto paths,
                            ParseOptions(args, {{"force", &job.force},
                                                {"max-file-size", &size},
                                                {"ranks", &ranks},
                                                {"dim", &dim},
                                                {"rule", &rules}}));
  if (paths.size() != 2) return Invalid("expected an input and an output");
  job.in = paths[0];
  job.out = paths[1];
  job.to_file = absl::EndsWith(job.out, ".safetensors");
  if (job.to_file && !(ranks.empty() && size.empty())) {
    return Invalid("--ranks and --max-file-size need a directory to write to");
  }
  if (ranks.empty() && !(dim.empty() && rules.empty()))
    return Invalid("--dim and --rule need --ranks");
  if (!ranks.empty() && !size.empty())
    return Invalid("--max-file-size does not go with --ranks");
  if (!ranks.empty() && !(absl::SimpleAtoi(ranks.back(), &job.ranks) &&
                          job.ranks >= 1 && job.ranks <= kMaxRanks)) {
    return Invalid("--ranks is ", Quote(ranks.back()), "; expected 1 to ",
                   kMaxRanks);
  }
  if (!dim.empty() && !absl::SimpleAtoi(dim.back(), &job.dim)) {
    return Invalid("--dim is ", Quote(dim.back()), "; expected an integer");
  }
  if (!size.empty()) {
    SHARDKIT_ASSIGN_OR_RETURN(job.max_file_bytes, ParseSize(size.back()));
  }
  for (const std::string& rule : rules) {
    SHARDKIT_ASSIGN_OR_RETURN(job.rules.emplace_back(), ParseRule(rule));
  }
  return job;
}

MeshPlacement PlacementOf(const Job& job, const std::string& name,
                          const Shape& shape) {
  for (const Rule& rule : job.rules) {
    if (!rule.Matches(name)) continue;
    if (rule.dim) return Shard(*rule.dim);
    return Replicate();
  }
  if (shape.NormalizeDim(job.dim).ok()) return Shard(job.dim);
  return Replicate();
}

absl::Status Convert(const Job& job, const Checkpoint& input) {
  for (const Rule& rule : job.rules) {
    if (std::none_of(
            input.tensors().begin(), input.tensors().end(),
            [&](const auto& tensor) { return rule.Matches(tensor.first); })) {
      return Invalid("no tensor matches the rule for ", Quote(rule.glob));
    }
  }
  ProgressBar bar(TotalBytes(input));
  ConvertOptions options;
  options.replace = job.force;
  options.max_file_bytes = job.max_file_bytes;
  options.progress = [&](int64_t bytes) { bar.Advance(bytes); };
  if (job.ranks > 0) {
    SHARDKIT_ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({job.ranks}));
    options.ranks = job.ranks;
    options.layout = [&job, mesh](
                         const std::string& name,
                         const TensorType& type) -> absl::StatusOr<Layout> {
      SHARDKIT_ASSIGN_OR_RETURN(
          const auto spec,
          MeshShardingSpec::Create(mesh, {PlacementOf(job, name, type.shape)}));
      return spec.BuildLayout(type.shape);
    };
  }
  return ConvertCheckpoint(input, job.out, options);
}

// A line to print if other programs will refuse the output, or else nothing.
std::string CompatibilityNote(const Checkpoint& input) {
  for (const auto& [name, type] : input.tensors()) {
    if (type.dtype == DType::kF8E4M3Fnuz || type.dtype == DType::kF8E5M2Fnuz) {
      return absl::StrCat(
          "note: tensor ", Quote(name), " is ", DTypeName(type.dtype),
          ", and safetensors 0.7 cannot read a file that has an FNUZ dtype\n");
    }
  }
  return "";
}

int RunConvert(absl::Span<const std::string> args) {
  const absl::StatusOr<Job> job = ParseJob(args);
  if (!job.ok()) return UsageError(kConvertCommand, job.status().message());
  const absl::StatusOr<Checkpoint> input = Checkpoint::Open(job->in);
  absl::Status status = input.ok() ? Convert(*job, *input) : input.status();
  if (absl::IsAlreadyExists(status) && !job->force) {
    status = absl::AlreadyExistsError(
        absl::StrCat(status.message(), " (--force replaces a checkpoint)"));
  }
  if (!status.ok()) return Failure(kConvertCommand, status);
  return Print(kConvertCommand,
               absl::StrCat("wrote ", FormatContents(*input), ", to ",
                            internal::Escape(job->out), "\n",
                            CompatibilityNote(*input)));
}

}  // namespace

const Command kConvertCommand = {"convert",
                                 "Merge, split or reshard a checkpoint",
                                 kConvertUsage, RunConvert};

}  // namespace shardkit::cli
