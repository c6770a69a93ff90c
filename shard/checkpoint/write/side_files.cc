#include "shardkit/shard/checkpoint/write/side_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {
namespace {

bool IsSideFileName(const std::string& name) {
  constexpr absl::string_view kOfWeights[] = {
      ".bin",     ".ckpt",        ".distcp",    ".gguf", ".h5",
      ".msgpack", ".onnx",        ".onnx_data", ".ot",   ".pt",
      ".pth",     ".safetensors", ".tflite",    ".tmp"};
  const bool is_index =
      absl::StrContains(name, ".index.") && absl::EndsWith(name, ".json");
  return name.front() != '.' && !is_index && name != kManifestName &&
         std::none_of(std::begin(kOfWeights), std::end(kOfWeights),
                      [&](absl::string_view suffix) {
                        return absl::EndsWithIgnoreCase(name, suffix);
                      });
}

// As config.json spells them.
constexpr std::pair<DType, absl::string_view> kConfigDTypes[] = {
    {DType::kF64, "float64"},          {DType::kF32, "float32"},
    {DType::kF16, "float16"},          {DType::kBF16, "bfloat16"},
    {DType::kF8E4M3, "float8_e4m3fn"}, {DType::kF8E5M2, "float8_e5m2"}};

// Edits the text instead of parsing it, so that all else stays as it is, even
// the Infinity that Python writes and JSON lacks.
std::string WithConfigDType(absl::string_view config, DType dtype) {
  absl::string_view spelling;
  for (const auto& [known, name] : kConfigDTypes) {
    if (known == dtype) spelling = name;
  }
  const auto is_wide = [](absl::string_view value) {
    return std::any_of(std::begin(kConfigDTypes), std::end(kConfigDTypes),
                       [&](const auto& known) {
                         return known.second == value &&
                                BitWidth(known.first) >= 16;
                       });
  };
  std::string edited;
  absl::string_view previous;  // The string before this one.
  for (size_t quote; (quote = config.find('"')) != config.npos;) {
    size_t end = quote + 1;
    while (end < config.size() && config[end] != '"')
      end += config[end] == '\\' ? 2 : 1;
    if (end >= config.size()) break;
    const absl::string_view between = config.substr(0, quote);
    const absl::string_view text = config.substr(quote + 1, end - quote - 1);
    const bool names_dtype =
        (previous == "dtype" || previous == "torch_dtype") &&
        absl::StripAsciiWhitespace(between) == ":" && is_wide(text);
    absl::StrAppend(&edited, between, "\"", names_dtype ? spelling : text,
                    "\"");
    previous = text;
    config.remove_prefix(end + 1);
  }
  return absl::StrCat(edited, config);
}

absl::Status CopySideFile(const std::string& from, const std::string& to,
                          std::optional<DType> dtype) {
  constexpr auto kMode = AtomicFile::Mode::kCreate;
  if (dtype) {
    SHARDKIT_ASSIGN_OR_RETURN(const std::string text,
                              ReadSmallFile(from, kMaxSideFileBytes));
    return WriteWholeFile(to, kMode, WithConfigDType(text, *dtype));
  }
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile in, InputFile::Open(from));
  SHARDKIT_ASSIGN_OR_RETURN(AtomicFile out,
                            AtomicFile::Create(to, kMode, in.size()));
  constexpr int64_t kStep = 1 << 20;
  for (int64_t at = 0; at < in.size(); at += kStep) {
    const int64_t count = std::min(kStep, in.size() - at);
    SHARDKIT_ASSIGN_OR_RETURN(const std::string text, in.ReadString(at, count));
    SHARDKIT_RETURN_IF_ERROR(out.Append(text.data(), count));
  }
  return out.Commit();
}

bool HaveOneConfig(const std::string& one, const std::string& other) {
  return ReadSmallFile(one + "/config.json", kMaxSideFileBytes) ==
         ReadSmallFile(other + "/config.json", kMaxSideFileBytes);
}

}  // namespace

absl::StatusOr<SideFiles> CopySideFiles(const std::string& from,
                                        const std::string& to,
                                        std::optional<DType> dtype) {
  const absl::StatusOr<std::vector<std::string>> names = ListDirectory(from);
  if (!names.ok()) return Annotate(names.status(), "listing ", Quote(from));
  std::vector<std::string> copied, kept, large;
  bool kept_config = false;
  for (const std::string& name : *names) {
    const std::string path = absl::StrCat(from, "/", name);
    struct stat info = {};
    if (!IsSideFileName(name) || stat(path.c_str(), &info) != 0 ||
        !S_ISREG(info.st_mode)) {
      continue;
    }
    if (info.st_size > kMaxSideFileBytes) {
      large.push_back(name);
      continue;
    }
    const bool is_config = name == "config.json";
    const absl::Status status = CopySideFile(path, absl::StrCat(to, "/", name),
                                             is_config ? dtype : std::nullopt);
    if (!status.ok() && !absl::IsAlreadyExists(status)) {
      return Annotate(status, "copying ", Quote(path));
    }
    (status.ok() ? copied : kept).push_back(name);
    kept_config = kept_config || (is_config && !status.ok());
  }

  std::vector<std::string> lines;
  const auto say = [&](const std::string& what,
                       const std::vector<std::string>& files) {
    if (!files.empty()) lines.push_back(what + QuoteSome(files));
  };
  say("kept the existing ", kept);
  say(absl::StrCat("did not copy, being over ", kMaxSideFileBytes >> 20,
                   " MiB: "),
      large);
  if (kept_config && dtype) {
    lines.push_back(absl::StrCat(
        "the dtype in that config.json was not set to ", DTypeName(*dtype)));
  } else if (kept_config && !HaveOneConfig(from, to)) {
    lines.emplace_back(
        "that config.json differs from the input's; check its dtype");
  } else if (dtype && BitWidth(*dtype) < 16 &&
             std::count(copied.begin(), copied.end(), "config.json") > 0) {
    lines.emplace_back(
        "transformers builds no model in 8 bits, so pass it a wider `dtype` "
        "than that of config.json");
  }
  return SideFiles{std::move(copied), std::move(lines)};
}

}  // namespace shardkit::internal
