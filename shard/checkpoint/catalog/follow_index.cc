#include "shardkit/shard/checkpoint/catalog/follow_index.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/join_files.h"
#include "shardkit/shard/checkpoint/format/hugging_face/model_index.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

// Whether the name is stored, though perhaps not as a tensor that can be read.
bool Mentions(const Catalog& catalog, const std::string& name) {
  return catalog.tensors.count(name) > 0 ||
         catalog.unsupported.count(name) > 0 || catalog.values.count(name) > 0;
}

bool IsStoredIn(const Catalog& catalog, const std::string& name,
                const std::string& file) {
  const auto found = catalog.tensors.find(name);
  if (found == catalog.tensors.end()) return Mentions(catalog, name);
  const std::vector<StoredShard>& shards = found->second.shards;
  return std::any_of(shards.begin(), shards.end(), [&](const StoredShard& at) {
    return catalog.files[at.file].name == file;
  });
}

// An error for the first tensor of the index that the catalog lacks.
absl::Status CheckHasAll(const Catalog& catalog, const ModelIndex& index,
                         const std::string& index_name) {
  for (const auto& [tensor, file] : index) {
    if (Mentions(catalog, tensor)) continue;
    return Damaged(Quote(index_name), " puts tensor ", Quote(tensor), " in ",
                   Quote(file), ", and no file that is here has it; copy or ",
                   "download that file again, or remove the index if it is ",
                   "stale");
  }
  return absl::OkStatus();
}

// For an index of which no file exists. `missing` is the error for the first.
absl::StatusOr<Catalog> BypassStaleIndex(const std::string& directory,
                                         const FileNames& names,
                                         const std::string& index_name,
                                         const ModelIndex& index,
                                         const absl::Status& missing) {
  // vLLM copies the model's index beside its dump.
  if (const std::optional<std::string> dump = DescribeRankDump(names))
    return Damaged(missing.message(), "; ", *dump);
  const WeightsName listed(index.begin()->second);
  const FileNames files = SelectNames(names, [&](const std::string& name) {
    return WeightsName(name).IsOfSameModel(listed);
  });
  if (files.empty()) {
    return Damaged(missing.message(), ", as are all that it lists; copy or ",
                   "download them again, or remove the index if it is stale");
  }
  const std::string stale = absl::StrCat(
      Quote(index_name), " is stale: none of the files that it lists, such as ",
      Quote(index.begin()->second), ", is here");
  absl::StatusOr<Catalog> catalog = JoinFiles(directory, files);
  SHARDKIT_RETURN_IF_ERROR(
      Annotate(catalog.ok() ? CheckHasAll(*catalog, index, index_name)
                            : catalog.status(),
               stale));
  catalog->warnings.push_back(absl::StrCat(
      stale, ", so ", Quote(files.front()),
      files.size() > 1 ? " and the other parts are" : " is",
      " read without it; remove the index, or replace it with the right one"));
  WarnOfOtherWeights(names, "they are no part of that model", *catalog);
  return catalog;
}

}  // namespace

absl::StatusOr<Catalog> FollowIndex(const std::string& directory,
                                    const FileNames& names,
                                    const std::string& index_name) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const ModelIndex index,
      ParseJsonFile(directory, index_name, ParseModelIndex));
  std::map<std::string, std::string> first_tensors;
  for (const auto& [tensor, file] : index)
    first_tensors.try_emplace(file, tensor);
  FileNames files;
  for (const auto& [file, tensor] : first_tensors) files.push_back(file);
  const auto is_absent = [&](const std::string& file) {
    return !HasName(names, file) &&
           access((directory + file).c_str(), F_OK) != 0 && errno == ENOENT;
  };

  const std::optional<std::string> dump = DescribeRankDump(files);
  CatalogBuilder builder(directory, nullptr);
  if (!dump) builder.PreferCopiesIn(index);
  for (const auto& [file, tensor] : first_tensors) {
    absl::Status status = AddNamedFile(builder, directory, file);
    if (dump && builder.has_repeated_tensor()) return Invalid(*dump);
    if (status.ok()) continue;
    status = Annotate(status, "following ", Quote(index_name), " to tensor ",
                      Quote(tensor));
    if (!absl::IsDataLoss(status) ||
        !std::all_of(files.begin(), files.end(), is_absent)) {
      return status;
    }
    return BypassStaleIndex(directory, names, index_name, index, status);
  }
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog, std::move(builder).Finish());
  for (const auto& [tensor, file] : index) {
    if (IsStoredIn(catalog, tensor, file)) continue;
    return Damaged(Quote(index_name), " puts tensor ", Quote(tensor), " in ",
                   Quote(file),
                   ", which lacks it; one of the two is stale, so ",
                   "copy or download both again");
  }
  // Someone may have taken a part out on purpose, with its tensors.
  if (const absl::Status numbered = CheckNoPartLost(files);
      !numbered.ok() && CheckNoPartLost(names) == numbered) {
    catalog.warnings.push_back(absl::StrCat(
        Quote(index_name), " leaves out a part; unless that is meant, ",
        numbered.message()));
  }
  WarnOfOtherWeights(names, Quote(index_name) + " does not list them", catalog);
  return catalog;
}

absl::Status CheckAgainstIndex(const std::string& index_name,
                               Catalog& catalog) {
  const absl::StatusOr<ModelIndex> index =
      ParseJsonFile(catalog.directory, index_name, ParseModelIndex);
  if (absl::IsResourceExhausted(index.status())) return index.status();
  std::string problem(index.status().message());
  if (index.ok()) {
    std::set<absl::string_view> used;
    for (const StoredFile& file : catalog.files) used.insert(file.name);
    for (const auto& [tensor, file] : *index) {
      if (used.count(file) > 0) return CheckHasAll(catalog, *index, index_name);
    }
    problem = Quote(index_name) + " is stale, as it lists none of the files";
  }
  catalog.warnings.push_back(
      problem +
      "; the files are read without that index, so remove it, or "
      "replace it with the right one");
  return absl::OkStatus();
}

}  // namespace shardkit::internal
