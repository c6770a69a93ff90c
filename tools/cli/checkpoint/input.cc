#include "shardkit/tools/cli/checkpoint/input.h"

#include <cstddef>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/json/parse.h"
#include "shardkit/shard/mapping/rules.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Invalid;
using internal::Quote;

absl::StatusOr<std::optional<std::string>> AtMostOne(
    const char* flag, const std::vector<std::string>& values) {
  if (values.size() > 1) return Invalid(flag, " may be given only once");
  if (values.empty()) return std::nullopt;
  return values.front();
}

absl::StatusOr<Checkpoint> OnlyTheModel(const Checkpoint& whole) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const Mapping mapping,
      Mapping::Create({Mapping::Rule({"model.{rest*}"}, {"{rest*}"})},
                      Mapping::Others::kDrop));
  SHARDKIT_ASSIGN_OR_RETURN(Checkpoint model, whole.Mapped(mapping));
  if (!model.tensors().empty()) return model;
  std::set<std::string> prefixes;
  for (const auto& [name, type] : whole.tensors())
    prefixes.insert(name.substr(0, name.find('.')));
  return Invalid(
      "--model-only finds no tensor whose name starts with \"model.\", but "
      "only with ",
      internal::QuoteSome(
          std::vector<std::string>(prefixes.begin(), prefixes.end())),
      "; for another prefix, use --map with ",
      R"({"rules": [{"from": "PREFIX.{x*}", "to": "{x*}"}], "others": "drop"})");
}

// Each step that succeeds replaces `checkpoint`, and keeps its warnings.
absl::Status ApplyMappingOptions(const Command& command,
                                 const MappingOptions& options,
                                 Checkpoint& checkpoint) {
  if (options.model_only) {
    if (checkpoint.tensors().count("lm_head.weight") > 0) {
      Warn(command,
           "--model-only drops \"lm_head.weight\"; this looks like a model "
           "already, rather than a trainer's checkpoint");
    }
    SHARDKIT_ASSIGN_OR_RETURN(checkpoint, OnlyTheModel(checkpoint));
  }
  if (!options.map && !options.dtype) return absl::OkStatus();
  Mapping mapping;
  if (options.map) {
    // Unlike FromFile, this lets the file's own errors be listed together with
    // those that depend on the tensors.
    SHARDKIT_ASSIGN_OR_RETURN(mapping, internal::ReadMappingFile(*options.map));
    mapping = mapping.WithNumbers(options.numbers);
  }
  if (!options.reverse) {
    if (options.dtype) mapping = mapping.WithDType(*options.dtype);
    SHARDKIT_ASSIGN_OR_RETURN(checkpoint, checkpoint.Mapped(mapping));
    return absl::OkStatus();
  }
  std::optional<Input> like;
  if (options.like) {
    SHARDKIT_ASSIGN_OR_RETURN(like, OpenInput(command, *options.like));
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      checkpoint,
      checkpoint.Unmapped(mapping, like ? &like->checkpoint : nullptr,
                          options.dtype));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseWithMappingOptions(
    absl::Span<const std::string> args, std::vector<Option> options,
    MappingOptions& mapping) {
  std::vector<std::string> map, sets, like, dtypes;
  options.insert(options.end(), {{"model-only", &mapping.model_only},
                                 {"map", &map},
                                 {"set", &sets},
                                 {"reverse", &mapping.reverse},
                                 {"like", &like},
                                 {"dtype", &dtypes}});
  SHARDKIT_ASSIGN_OR_RETURN(auto operands, ParseOptions(args, options));
  SHARDKIT_ASSIGN_OR_RETURN(mapping.map, AtMostOne("--map", map));
  SHARDKIT_ASSIGN_OR_RETURN(mapping.like, AtMostOne("--like", like));
  SHARDKIT_ASSIGN_OR_RETURN(const auto dtype, AtMostOne("--dtype", dtypes));
  if (!mapping.map && (mapping.reverse || !sets.empty()))
    return Invalid("--reverse and --set need --map");
  if (mapping.like && !mapping.reverse)
    return Invalid("--like needs --reverse");
  if (dtype) {
    const absl::StatusOr<DType> parsed =
        ParseDType(absl::AsciiStrToUpper(*dtype));
    if (!parsed.ok() || !internal::CheckCastable(*parsed).ok()) {
      return Invalid("--dtype is ", Quote(*dtype),
                     "; expected F64, F32, F16, BF16, F8_E4M3 or F8_E5M2");
    }
    mapping.dtype = *parsed;
  }
  for (const std::string& set : sets) {
    const size_t equals = set.rfind('=');
    if (equals == 0 || equals == std::string::npos ||
        !absl::SimpleAtoi(set.substr(equals + 1),
                          &mapping.numbers[set.substr(0, equals)])) {
      return Invalid("--set is ", Quote(set), "; expected NAME=INTEGER");
    }
  }
  return operands;
}

absl::StatusOr<Input> OpenInput(const Command& command, const std::string& path,
                                const MappingOptions& options) {
  SHARDKIT_ASSIGN_OR_RETURN(const Checkpoint stored, Checkpoint::Open(path));
  Input input = {stored, {}};
  const absl::Status status =
      ApplyMappingOptions(command, options, input.checkpoint);
  // A warning may be what explains an error.
  for (const std::string& warning : input.checkpoint.warnings())
    Warn(command, warning);
  SHARDKIT_RETURN_IF_ERROR(status);
  if (options.reverse || !(options.map || options.model_only)) return input;
  std::set<std::string> used;
  for (const auto& [name, sources] : input.checkpoint.Sources())
    used.insert(sources.begin(), sources.end());
  for (const auto& [name, type] : stored.tensors()) {
    if (used.count(name) == 0) input.dropped.push_back(name);
  }
  return input;
}

}  // namespace shardkit::cli
