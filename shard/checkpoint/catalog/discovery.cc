#include "shardkit/shard/checkpoint/catalog/discovery.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/distributed.h"
#include "shardkit/shard/checkpoint/catalog/follow_index.h"
#include "shardkit/shard/checkpoint/catalog/join_files.h"
#include "shardkit/shard/checkpoint/catalog/take_state.h"
#include "shardkit/shard/checkpoint/catalog/unfinished_save.h"
#include "shardkit/shard/checkpoint/catalog/weights_name.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/format/shardkit/save_links.h"
#include "shardkit/shard/checkpoint/io/damaged.h"
#include "shardkit/shard/checkpoint/io/file.h"

// docs/checkpoint_formats.md lists the rules. A `directory` here is empty or
// ends in a slash, and `names` are all that it holds.
namespace shardkit::internal {
namespace {

constexpr char kTorchModelName[] = "pytorch_model.bin";
constexpr char kTorchIndexName[] = "pytorch_model.bin.index.json";
constexpr char kNotUsual[] = "they are not named like a part of the model";

absl::Status NotYetSaved(const std::string& save) {
  return Invalid(
      "there is no checkpoint yet: a save to this directory was interrupted, "
      "or is still under way; saving again removes what it left in ",
      Quote(save));
}

absl::Status Ambiguous(const std::string& one, const std::string& other,
                       absl::string_view what) {
  return Invalid("both ", Quote(one), " and ", Quote(other), " are ", what,
                 "; pass the path of one");
}

absl::Status NotListedIn(absl::string_view list, const std::string& name) {
  return Damaged("the file ", Quote(name), " is not in ", list,
                 ", so one of the two is stale; move it elsewhere");
}

absl::StatusOr<Catalog> OpenWithManifest(const std::string& directory,
                                         const FileNames& names) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const Manifest manifest,
      ParseJsonFile(directory, kManifestName, ParseManifest));
  for (const std::string& name : SelectNames(names, IsCheckpointName)) {
    if (name != kManifestName && manifest.files.count(name) == 0)
      return NotListedIn(kManifestName, name);
  }
  CatalogBuilder builder(directory, &manifest);
  absl::Status missing;
  for (const auto& [name, file] : manifest.files) {
    if (HasName(names, name)) {
      SHARDKIT_RETURN_IF_ERROR(AddNamedFile(builder, directory, name));
    } else {
      missing.Update(Damaged("the file ", Quote(name), " is missing"));
    }
  }
  if (!missing.ok()) return AddLostTensor(missing, std::move(builder));
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog, std::move(builder).Finish());
  WarnOfOtherWeights(names, absl::StrCat(kManifestName, " does not list them"),
                     catalog);
  return catalog;
}

// Returns an error if the index does not list one of `rivals`: a whole model,
// or per-rank files. No reader could tell which are the newer.
absl::StatusOr<Catalog> FollowUsualIndex(const std::string& directory,
                                         const FileNames& names,
                                         const std::string& index,
                                         const FileNames& rivals) {
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog,
                            FollowIndex(directory, names, index));
  std::set<absl::string_view> listed;
  for (const StoredFile& file : catalog.files) listed.insert(file.name);
  for (const std::string& name : rivals) {
    if (HasName(names, name) && listed.count(name) == 0)
      return NotListedIn(index, name);
  }
  return catalog;
}

// The only index, or else the only one that is not of a variant.
absl::StatusOr<Catalog> FollowOneOf(const std::string& directory,
                                    const FileNames& names,
                                    const FileNames& indexes) {
  const FileNames plain = SelectNames(indexes, [](const std::string& index) {
    return ModelOfIndex(index).variant.empty();
  });
  const FileNames& choice = plain.empty() ? indexes : plain;
  if (choice.size() > 1) return Ambiguous(choice[0], choice[1], "indexes");
  return FollowIndex(directory, names, choice[0]);
}

// Goes by their names alone.
bool IsIndexOfAny(const std::string& index, const FileNames& files) {
  const WeightsName model = ModelOfIndex(index);
  return std::any_of(files.begin(), files.end(), [&](const std::string& file) {
    return WeightsName(file).IsOfSameModel(model);
  });
}

absl::StatusOr<Catalog> JoinChosenFiles(const std::string& directory,
                                        const FileNames& names,
                                        const FileNames& files) {
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog, JoinFiles(directory, files));
  WarnOfOtherWeights(names, kNotUsual, catalog);
  for (const std::string& index : SelectNames(names, IsIndexName)) {
    if (IsIndexOfAny(index, files)) {
      SHARDKIT_RETURN_IF_ERROR(CheckAgainstIndex(index, catalog));
    }
  }
  return catalog;
}

// Files of any names make one model, unless some are variants of others.
absl::StatusOr<Catalog> OpenOtherSafetensors(const std::string& directory,
                                             const FileNames& names,
                                             const FileNames& indexes) {
  const FileNames files = SelectNames(names, IsSafetensorsName);
  absl::StatusOr<Catalog> all = JoinChosenFiles(directory, names, files);
  if (all.ok() || absl::IsResourceExhausted(all.status())) return all;
  const FileNames plain = WithoutVariants(files);
  if (plain.size() < files.size())
    return JoinChosenFiles(directory, names, plain);
  const WeightsName first(files.front());
  for (const std::string& file : files) {
    const WeightsName other(file);
    if (other.stem == first.stem && other.variant != first.variant &&
        (IsUsualVariant(first.variant) || IsUsualVariant(other.variant))) {
      return Ambiguous(files.front(), file,
                       "variants of the model, and there is no default");
    }
  }
  // The index of the one variant may say which copies of its tensors count.
  if (indexes.size() != 1 || ModelOfIndex(indexes[0]).variant.empty())
    return all;
  return FollowIndex(directory, names, indexes[0]);
}

// None if the directory has nothing of that format.
std::optional<absl::StatusOr<Catalog>> OpenSafetensors(
    const std::string& directory, const FileNames& names) {
  if (HasName(names, kManifestName)) return OpenWithManifest(directory, names);
  if (HasName(names, kIndexName)) {
    FileNames rivals = SelectNames(names, IsRankFile);
    rivals.insert(rivals.begin(), kModelName);
    return FollowUsualIndex(directory, names, kIndexName, rivals);
  }
  const FileNames usual = SelectNames(names, IsCheckpointName);
  if (!usual.empty()) return JoinChosenFiles(directory, names, usual);

  const FileNames indexes = SelectNames(names, [](const std::string& name) {
    return IsIndexName(name) && absl::StrContains(name, ".safetensors");
  });
  // A download often has the indexes of variants whose files it left out.
  const FileNames binding = SelectNames(indexes, [](const std::string& name) {
    return absl::EndsWith(name, kIndexSuffix);
  });
  if (!binding.empty()) return FollowOneOf(directory, names, binding);
  if (std::none_of(names.begin(), names.end(), IsSafetensorsName))
    return std::nullopt;
  return OpenOtherSafetensors(directory, names, indexes);
}

// Beside the safetensors of `catalog`. Models are often published in both
// formats, as "model.safetensors" and "pytorch_model.bin", and that is no news.
void WarnOfTorchFiles(const FileNames& names, Catalog& catalog) {
  if (std::any_of(names.begin(), names.end(), IsDcpDataName)) {
    catalog.warnings.emplace_back(
        "the directory's .distcp files are left out, as it has safetensors "
        "too; to read them, pass the path of their .metadata");
  }
  std::set<std::string> twins;
  for (const StoredFile& file : catalog.files) {
    const std::string stem = WeightsName(file.name).stem;
    twins.insert({stem, "pytorch_" + stem});
  }
  const FileNames others = SelectNames(names, [&](const std::string& name) {
    return IsTorchName(name) && !IsTrainerFile(name) &&
           twins.count(WeightsName(name).stem) == 0;
  });
  if (others.empty()) return;
  catalog.warnings.push_back(absl::StrCat(
      "any weights in ", QuoteSome(others),
      " are left out, as the directory has safetensors too; to read such a "
      "file, pass its own path"));
}

absl::Status ExplainAbsence(const FileNames& names) {
  for (const std::string& name : names) {
    if (IsTorchName(name)) {
      return Invalid("the directory has no weights; to read ", Quote(name),
                     ", pass its path");
    }
    if (absl::EndsWith(name, ".gguf")) {
      return Invalid("there is no *.safetensors file, and ", Quote(name),
                     " is named like a GGUF model");
    }
  }
  return Invalid("the directory ",
                 names.empty() ? "is empty" : "has no weights",
                 "; expected *.safetensors files, or PyTorch's .metadata, "
                 "*.bin or *.pt");
}

// Unlike safetensors, files from torch.save are joined only if their names say
// so: a directory of them is as often one for each epoch.
absl::StatusOr<Catalog> OpenTorchFiles(const std::string& directory,
                                       const FileNames& names) {
  if (HasName(names, kTorchIndexName)) {
    return FollowUsualIndex(directory, names, kTorchIndexName,
                            {kTorchModelName});
  }
  FileNames files = WithoutVariants(SelectNames(names, [](const auto& name) {
    return IsTorchName(name) && !IsTrainerFile(name);
  }));
  if (FileNames usual = SelectNames(files,
                                    [](const std::string& name) {
                                      return WeightsName(name).IsOfSameModel(
                                          WeightsName(kTorchModelName));
                                    });
      !usual.empty()) {
    return JoinChosenFiles(directory, names, usual);
  }
  if (files.empty()) return ExplainAbsence(names);
  const WeightsName model(files.front());
  for (const std::string& index : SelectNames(names, IsIndexName)) {
    if (IsIndexOfAny(index, files)) return FollowIndex(directory, names, index);
  }
  for (const std::string& file : files) {
    if (WeightsName(file).IsOfSameModel(model)) continue;
    if (const auto dump = DescribeRankDump(files)) return Invalid(*dump);
    return Ambiguous(files.front(), file, "named like checkpoints");
  }
  return JoinChosenFiles(directory, names, files);
}

absl::StatusOr<FileNames> ListCheckpointDirectory(
    const std::string& directory) {
  SHARDKIT_ASSIGN_OR_RETURN(const FileNames names,
                            ListDirectory(directory + "."));
  return SelectNames(names, [&](const std::string& name) {
    return !IsStandIn(directory, name);
  });
}

absl::StatusOr<Catalog> OpenDirectory(const std::string& directory) {
  SHARDKIT_ASSIGN_OR_RETURN(const FileNames names,
                            ListCheckpointDirectory(directory));
  const FileNames saves = SelectNames(names, [](const std::string& name) {
    return absl::StartsWith(name, kSavePrefix);
  });
  for (const std::string& save : saves) {
    SHARDKIT_ASSIGN_OR_RETURN(const auto files,
                              UncommittedFiles(directory, save));
    if (!files.empty()) return NotYetSaved(save);
  }
  if (auto catalog = OpenSafetensors(directory, names)) {
    if (catalog->ok()) WarnOfTorchFiles(names, **catalog);
    return *std::move(catalog);
  }
  if (!saves.empty()) return NotYetSaved(saves.front());
  if (HasName(names, kDcpMetadataName) ||
      std::any_of(names.begin(), names.end(), IsDcpDataName) ||
      std::any_of(names.begin(), names.end(), IsDcpRankMetadataName)) {
    return OpenDistributed(directory, names);
  }
  return OpenTorchFiles(directory, names);
}

absl::StatusOr<Catalog> OpenOneFile(const std::string& directory,
                                    const FileNames& names,
                                    const std::string& name) {
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile file,
                            InputFile::Open(directory + name));
  CatalogBuilder builder(directory, nullptr);
  const absl::Status added =
      IsDcpDataName(name) ? absl::OkStatus() : AddOpenFile(builder, name, file);
  // Opened alone, the first rank's file would seem to hold whole, smaller
  // tensors.
  if (IsDcpDataName(name) || (IsRankFile(name) && builder.has_offsets())) {
    return Invalid(
        "this is one rank's part of a checkpoint; pass its directory");
  }
  SHARDKIT_RETURN_IF_ERROR(added);
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog, std::move(builder).Finish());
  const FileNames alike = SelectNames(names, [&](const std::string& other) {
    return DifferOnlyInNumbers(name, other);
  });
  if (const auto dump = DescribeRankDump(alike))
    catalog.warnings.push_back("only one rank's file is read: " + *dump);
  return catalog;
}

absl::StatusOr<Catalog> OpenPath(const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0)
    return absl::ErrnoToStatus(errno, "cannot open it");
  if (S_ISDIR(info.st_mode))
    return OpenDirectory(path.back() == '/' ? path : path + "/");

  const std::string directory = path.substr(0, path.rfind('/') + 1);
  const std::string name = path.substr(directory.size());
  if (name == kManifestName) return OpenDirectory(directory);
  // A file may be readable where its directory cannot be listed.
  absl::StatusOr<FileNames> listed = ListCheckpointDirectory(directory);
  if (absl::IsResourceExhausted(listed.status())) return listed.status();
  FileNames names = std::move(listed).value_or(FileNames{name});
  if (name == kDcpMetadataName) return OpenDistributed(directory, names);
  if (IsDcpRankMetadataName(name)) {
    return OpenDistributed(directory, SelectNames(names, [](const auto& other) {
                             return other != kDcpMetadataName;
                           }));
  }
  if (IsIndexName(name)) return FollowIndex(directory, names, name);
  return OpenOneFile(directory, names, name);
}

}  // namespace

absl::StatusOr<Catalog> OpenCatalog(const std::string& path) {
  absl::StatusOr<Catalog> catalog =
      CatchExceptions([&]() -> absl::StatusOr<Catalog> {
        SHARDKIT_ASSIGN_OR_RETURN(Catalog found, OpenPath(path));
        SHARDKIT_RETURN_IF_ERROR(TakeTrainingState(found));
        return found;
      });
  if (catalog.ok()) return catalog;
  return Annotate(catalog.status(), "opening ", Quote(path));
}

}  // namespace shardkit::internal
