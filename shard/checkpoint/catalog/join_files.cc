#include "shardkit/shard/checkpoint/catalog/join_files.h"

#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/format/torch_save/torch_file.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

absl::StatusOr<std::string> ReadJsonFile(const std::string& path) {
  SHARDKIT_ASSIGN_OR_RETURN(std::string json,
                            ReadSmallFile(path, kMaxJsonBytes));
  if (absl::StartsWith(json, "version https://git-lfs")) {
    return Invalid(
        "this is a Git LFS pointer; fetch the real file with `git lfs pull`");
  }
  if (absl::StartsWith(json, "\xFF\xFE") || absl::StartsWith(json, "\xFE\xFF"))
    return Damaged("it was saved as UTF-16; save it as UTF-8");
  return json;
}

absl::StatusOr<InputFile> OpenNeededFile(const std::string& directory,
                                         const std::string& name) {
  absl::StatusOr<InputFile> file = InputFile::Open(directory + name);
  if (file.ok()) return file;
  if (absl::IsNotFound(file.status())) {
    return Damaged("the file ", Quote(name),
                   " is missing, or is a broken link");
  }
  return Annotate(file.status(), "file ", Quote(name));
}

absl::Status AddOpenFile(CatalogBuilder& builder, const std::string& name,
                         const InputFile& file) {
  SHARDKIT_ASSIGN_OR_RETURN(const bool is_torch, IsTorchFile(file));
  if (is_torch && !builder.has_manifest()) {
    VisitBudget budget;
    SHARDKIT_ASSIGN_OR_RETURN(
        TorchFile torch, ReadTorchFile(FilePart(file), std::nullopt, budget));
    return builder.AddTorchState(
        builder.ListFile({name, file.stamp(), std::move(torch.checksum), ""}),
        std::move(torch.state));
  }
  absl::StatusOr<FileHeader> header = ReadFileHeader(file);
  if (header.ok()) return builder.AddFile(name, *std::move(header));
  if (!IsTorchName(name) || !absl::IsDataLoss(header.status()))
    return header.status();
  return Annotate(header.status(),
                  "it does not start as torch.save's files do, and as "
                  "safetensors");
}

absl::Status AddNamedFile(CatalogBuilder& builder, const std::string& directory,
                          const std::string& name) {
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile file,
                            OpenNeededFile(directory, name));
  return Annotate(AddOpenFile(builder, name, file), "file ", Quote(name));
}

absl::Status AddLostTensor(const absl::Status& missing,
                           CatalogBuilder builder) {
  const absl::Status lost = std::move(builder).Finish().status();
  if (lost.ok() || absl::IsResourceExhausted(lost)) return missing;
  return Damaged(missing.message(), ": ", lost.message());
}

absl::StatusOr<Catalog> JoinFiles(const std::string& directory,
                                  const FileNames& files) {
  SHARDKIT_RETURN_IF_ERROR(CheckNoPartLost(files));
  const std::optional<std::string> dump = DescribeRankDump(files);
  CatalogBuilder builder(directory, nullptr);
  for (const std::string& name : files) {
    const absl::Status status = AddNamedFile(builder, directory, name);
    if (dump && builder.has_repeated_tensor()) return Invalid(*dump);
    SHARDKIT_RETURN_IF_ERROR(status);
  }
  const bool has_offsets = builder.has_offsets();
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog, std::move(builder).Finish());
  if (auto absent = DescribeAbsentRanks(files))
    catalog.warnings.push_back(*std::move(absent));
  // Names in one file only are a pipeline's, or else the other ranks are gone.
  if (dump && !has_offsets) {
    catalog.warnings.push_back(
        "unless no tensor was split among ranks, these are not whole: " +
        *dump);
  }
  return catalog;
}

void WarnOfOtherWeights(const FileNames& names, absl::string_view why,
                        Catalog& catalog) {
  std::set<absl::string_view> used;
  for (const StoredFile& file : catalog.files)
    used.insert(absl::StripPrefix(file.name, "./"));
  if (used.empty()) return;
  const WeightsName model(*used.begin());
  std::set<std::string> indexed_variants = {""};
  for (const std::string& index : SelectNames(names, IsIndexName))
    indexed_variants.insert(ModelOfIndex(index).variant);

  const FileNames others = SelectNames(names, [&](const std::string& file) {
    if (used.count(file) > 0) return false;
    const WeightsName name(file);
    const bool is_weights = model.extension == ".safetensors"
                                ? IsSafetensorsName(file)
                                : IsTorchName(file) && !IsTrainerFile(file) &&
                                      name.extension == model.extension;
    const bool is_variant = name.stem == model.stem &&
                            name.variant != model.variant &&
                            (IsUsualVariant(name.variant) ||
                             indexed_variants.count(name.variant) > 0);
    return is_weights && !is_variant;
  });
  if (others.empty()) return;
  catalog.warnings.push_back(absl::StrCat(
      "the weights in ", QuoteAll(others), " are left out, as ", why,
      "; to read such a file, pass its own path or list its tensors in an "
      "index, and if it is stale, move it elsewhere"));
}

}  // namespace shardkit::internal
