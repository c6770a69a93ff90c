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
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/spec/mesh.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/input.h"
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

  --model-only            take only the tensors named model.*, less that prefix
  --map=FILE              rename, fuse, split, transpose, pad or cast tensors
  --set NAME=N            a number that FILE names, unless config.json gives it
  --reverse               run FILE backwards, to the names that IN has recorded
  --like=ORIGINAL         or to the names, shapes and dtypes of this checkpoint
  --dtype=D               cast floating-point tensors of 16 bits or more, which
                          no rule casts, to F64, F32, F16, BF16, F8_E4M3 or
                          F8_E5M2
  --dry-run               list each result with its sources, and write nothing

A directory also gets config.json, the tokenizer and IN's other small files,
unless it has them already. --dtype sets the dtype in that copy of config.json.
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
  bool dim_is_given = false;
  std::vector<Rule> rules;
  MappingOptions mapping;
  bool dry_run = false;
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
                            ParseWithMappingOptions(args,
                                                    {{"force", &job.force},
                                                     {"dry-run", &job.dry_run},
                                                     {"max-file-size", &size},
                                                     {"ranks", &ranks},
                                                     {"dim", &dim},
                                                     {"rule", &rules}},
                                                    job.mapping));
  if (paths.size() != 2 && !(job.dry_run && paths.size() == 1))
    return Invalid("expected an input and an output");
  job.in = paths[0];
  if (paths.size() == 2) job.out = paths[1];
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
  job.dim_is_given = !dim.empty();
  if (job.dim_is_given && !absl::SimpleAtoi(dim.back(), &job.dim)) {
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

absl::StatusOr<Layout> LayoutOnRanks(const Job& job, const std::string& name,
                                     const TensorType& type) {
  SHARDKIT_ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({job.ranks}));
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto spec,
      MeshShardingSpec::Create(mesh, {PlacementOf(job, name, type.shape)}));
  return spec.BuildLayout(type.shape);
}

absl::Status CheckRulesMatch(const Job& job, const Checkpoint& input) {
  for (const Rule& rule : job.rules) {
    if (std::none_of(
            input.tensors().begin(), input.tensors().end(),
            [&](const auto& tensor) { return rule.Matches(tensor.first); })) {
      return Invalid("no tensor matches the rule for ", Quote(rule.glob));
    }
  }
  return absl::OkStatus();
}

// For options that are valid, but are unlikely to do what the user expects.
void WarnOfSurprises(const Job& job, const Checkpoint& input) {
  for (const char* suffix :
       {".bin", ".ckpt", ".ggml", ".gguf", ".h5", ".msgpack", ".npy", ".npz",
        ".onnx", ".pkl", ".pt", ".pth", ".safetensor", ".safetensors",
        ".tflite"}) {
    if (job.to_file || !absl::EndsWithIgnoreCase(job.out, suffix)) continue;
    Warn(kConvertCommand,
         absl::StrCat(Quote(job.out),
                      " will be a directory of safetensors files, not a ",
                      suffix,
                      " file; for one file, end the name in .safetensors"));
  }
  const auto has_dim = [&](const auto& tensor) {
    return tensor.second.shape.NormalizeDim(job.dim).ok();
  };
  if (job.dim_is_given &&
      std::none_of(input.tensors().begin(), input.tensors().end(), has_dim)) {
    Warn(kConvertCommand, absl::StrCat("no tensor has a dimension ", job.dim,
                                       ", so --dim splits none: all that no "
                                       "--rule splits are replicated"));
  }
}

absl::Status Convert(const Job& job, const Checkpoint& input,
                     std::string& notes) {
  ProgressBar bar(TotalBytes(input));
  ConvertOptions options;
  options.replace = job.force;
  options.max_file_bytes = job.max_file_bytes;
  options.progress = [&](int64_t bytes) { bar.Advance(bytes); };
  options.side_files = true;
  options.note = [&](const std::string& line) {
    absl::StrAppend(&notes, line, "\n");
  };
  if (job.ranks > 0) {
    options.ranks = job.ranks;
    options.layout = [&](const std::string& name, const TensorType& type) {
      return LayoutOnRanks(job, name, type);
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

absl::StatusOr<std::string> DescribeDryRun(const Job& job, const Input& input) {
  Table table = {{"RESULT", "DTYPE", "SHAPE", "SOURCES"}};
  for (const auto& [name, sources] : input.checkpoint.Sources()) {
    const TensorType& type = input.checkpoint.tensors().at(name);
    if (job.ranks > 0) {
      SHARDKIT_RETURN_IF_ERROR(internal::Annotate(
          LayoutOnRanks(job, name, type).status(), "tensor ", Quote(name)));
    }
    table.push_back({Quote(name), std::string(DTypeName(type.dtype)),
                     type.shape.ToString(), internal::QuoteAll(sources)});
  }
  for (const std::string& name : input.dropped)
    table.push_back({"dropped", "", "", Quote(name)});
  return absl::StrCat(FormatTable(table), "\nwould write ",
                      FormatContents(input.checkpoint), "\n");
}

int RunConvert(absl::Span<const std::string> args) {
  const absl::StatusOr<Job> job = ParseJob(args);
  if (!job.ok()) return UsageError(kConvertCommand, job.status().message());
  const absl::StatusOr<Input> input =
      OpenInput(kConvertCommand, job->in, job->mapping);
  if (!input.ok()) return Failure(kConvertCommand, input.status());
  const Checkpoint& checkpoint = input->checkpoint;
  absl::Status status = CheckRulesMatch(*job, checkpoint);
  if (!status.ok()) return Failure(kConvertCommand, status);
  WarnOfSurprises(*job, checkpoint);
  if (job->dry_run) {
    const absl::StatusOr<std::string> text = DescribeDryRun(*job, *input);
    return text.ok() ? Print(kConvertCommand, *text)
                     : Failure(kConvertCommand, text.status());
  }

  std::string notes;
  if (!input->dropped.empty()) {
    notes =
        absl::StrCat("dropped ", FormatCount(input->dropped.size(), "tensor"),
                     ": ", internal::QuoteSome(input->dropped), "\n");
  }
  status = Convert(*job, checkpoint, notes);
  if (absl::IsAlreadyExists(status) && !job->force) {
    status = absl::AlreadyExistsError(
        absl::StrCat(status.message(), " (--force replaces a checkpoint)"));
  }
  if (!status.ok()) return Failure(kConvertCommand, status);
  return Print(kConvertCommand,
               absl::StrCat("wrote ", FormatContents(checkpoint), ", to ",
                            internal::Escape(job->out), "\n", notes,
                            CompatibilityNote(checkpoint)));
}

}  // namespace

const Command kConvertCommand = {"convert",
                                 "Merge, split, reshard or map a checkpoint",
                                 kConvertUsage, RunConvert};

}  // namespace shardkit::cli
