#include "shardkit/shard/checkpoint/save.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/base/trace/trace.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/saving/gather_rounds.h"
#include "shardkit/shard/checkpoint/saving/gatherer.h"
#include "shardkit/shard/checkpoint/saving/own_files.h"
#include "shardkit/shard/checkpoint/saving/save_source.h"
#include "shardkit/shard/checkpoint/saving/shared_directory.h"
#include "shardkit/shard/checkpoint/saving/state_to_save.h"
#include "shardkit/shard/checkpoint/write/destination.h"
#include "shardkit/shard/checkpoint/write/model_plan.h"
#include "shardkit/shard/checkpoint/write/regrouping.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/shard/checkpoint/write/side_files.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace internal {
namespace {

// One rank's part in a save. Each step does some work on its own and then makes
// a call on the group, which tells every rank of an error on any. So all stop
// at the same place, provided that nothing throws between the steps.
class Save {
 public:
  Save(const ProcessGroup& group, const std::string& path,
       const DistributedDictView& tensors, const SaveOptions& options)
      : group_(group), path_(path), tensors_(tensors), options_(options) {}

  ~Save() {
    // If the group has broken, a slow rank may yet create a file.
    if (destination_ && !group_.status().ok()) destination_->ExpectLateFiles();
  }

  absl::Status Run() {
    if (options_.report != nullptr) *options_.report = {};
    SHARDKIT_RETURN_IF_ERROR(state_.ShareSizes(kSaveOperation));
    SHARDKIT_RETURN_IF_ERROR(group_.communicator().Run(
        kSaveOperation, [&](Exchange&) { return Plan(); },
        [&](Signature& signature) { Describe(signature); }));

    SHARDKIT_ASSIGN_OR_RETURN(const auto begun, Share([&](std::string& text) {
                                return Begin(text);
                              }));
    MetadataReader place(begun.front());
    const bool hash_first = place.Int() != 0;
    Attempt([&] { return FindDirectory(place, hash_first); });

    if (hash_first) {
      SHARDKIT_RETURN_IF_ERROR(Gather(/*hashing=*/true));
      // No file is finished until every rank has begun its own. So even a
      // reader that ignores the manifest cannot take some files for all.
      Attempt([&] { return files_.BeginHeld(); });
      SHARDKIT_RETURN_IF_ERROR(Vote());
    }
    SHARDKIT_RETURN_IF_ERROR(Gather(/*hashing=*/false));
    SHARDKIT_ASSIGN_OR_RETURN(const auto reports, Share([&](std::string& text) {
                                return FinishFiles(text);
                              }));

    Attempt([&] { return Commit(reports); });
    destination_.reset();  // Unlocks the directory before any rank returns.
    return Vote();
  }

 private:
  // Runs `work` unless earlier work has failed. An error or an exception is
  // kept for the next call on the group.
  void Attempt(absl::FunctionRef<absl::Status()> work) {
    if (!status_.ok()) return;
    status_ = CatchExceptions(work);
    if (status_.ok()) return;
    status_ = CatchExceptions(
        [&] { return Annotate(status_, "saving to ", Quote(path_)); });
  }

  // Collective. Returns any rank's error.
  absl::Status Vote() {
    return group_.communicator().Run(
        kSaveOperation, [&](Exchange&) { return status_; }, [](Signature&) {});
  }

  // Collective. Attempts `work`, and returns the text that it gave on each
  // rank.
  absl::StatusOr<std::vector<std::string>> Share(
      absl::FunctionRef<absl::Status(std::string&)> work) {
    absl::StatusOr<std::string> own = std::string();
    Attempt([&] { return work(*own); });
    if (!status_.ok()) own = status_;
    return ShareMetadata(group_, kSaveOperation, own, [](Signature&) {});
  }

  void Print(const std::string& warning) const {
    if (options_.report == nullptr && group_.rank() == GroupRank(0))
      absl::FPrintF(stderr, "shardkit: warning: %s\n", warning);
  }

  absl::Status Plan() {
    SHARDKIT_RETURN_IF_ERROR(
        source_.AddConverted(group_, tensors_.entries(), options_));
    SaveReport report = source_.Report();
    for (const std::string& warning : report.warnings) Print(warning);
    if (options_.report != nullptr) *options_.report = std::move(report);
    SHARDKIT_RETURN_IF_ERROR(state_.Build());
    SHARDKIT_RETURN_IF_ERROR(source_.Add(group_, state_.tensors().entries()));
    switch (options_.format) {
      case SaveFormat::kPerRank:
        return PlanRankFiles();
      case SaveFormat::kHuggingFace:
        return PlanModel();
    }
    return Invalid("`format` is not a SaveFormat");
  }

  absl::Status PlanRankFiles() {
    SHARDKIT_ASSIGN_OR_RETURN(
        const SavePlan plan,
        SavePlan::Create(source_.stored(), group_.ranks(), options_.metadata));
    manifest_ = plan.manifest();
    std::map<GlobalRank, std::vector<GatherRounds::Shard>> shards;
    for (const auto& [tensor, layout] : plan.regrouped()) {
      const Tiling& tiling = layout.tiling();
      for (const Tile& tile : tiling.tiles)
        shards[tiling.HoldersOf(tile).front().rank].push_back(
            {tensor, tile.box});
    }
    for (int index = 0; index < group_.size(); ++index) {
      const auto found = shards.find(group_.ranks()[index]);
      if (found == shards.end()) continue;
      rounds_.AddFile(found->first, plan.RegroupedFileOf(index),
                      std::move(found->second));
    }
    const int own = group_.rank().value();
    for (auto& [name, file] : plan.FilesOf(own)) {
      if (name == manifest_.files.begin()->first) {
        file.metadata.insert(state_.metadata().begin(),
                             state_.metadata().end());
      }
      const bool gathered = shards.count(group_.global_rank()) > 0 &&
                            name == plan.RegroupedFileOf(own);
      files_.Add(name, std::move(file), gathered);
    }
    return absl::OkStatus();
  }

  // Each file goes to the rank that has the fewest bytes so far.
  absl::Status PlanModel() {
    SHARDKIT_RETURN_IF_ERROR(CheckSavable(source_.stored(), options_.metadata));
    std::map<std::string, TensorType> types;
    for (const TensorToSave& tensor : source_.stored()) {
      if (!CanRegroup(tensor.dtype, tensor.layout)) {
        return AboutTensor(
            tensor.name,
            Invalid("its shards share bytes of the whole tensor, so they "
                    "cannot be joined; shard it by rows, or save per rank"));
      }
      types[tensor.name] = {tensor.dtype, tensor.layout.shape()};
    }
    std::map<std::string, std::string> metadata = options_.metadata;
    metadata[kSavedKey] = "1";
    SHARDKIT_ASSIGN_OR_RETURN(
        model_, ModelPlan::Create(types, metadata, options_.max_file_bytes));
    std::vector<double> bits(group_.size());
    for (const auto& [name, file] : model_->files) {
      const auto least = std::min_element(bits.begin(), bits.end());
      const GlobalRank writer = group_.ranks()[least - bits.begin()];
      std::vector<GatherRounds::Shard> shards;
      for (const auto& [tensor, shard] : file.shards) {
        shards.push_back({&source_.Find(tensor), shard.box});
        *least += static_cast<double>(shard.box.num_elements()) *
                  BitWidth(shard.dtype);
      }
      rounds_.AddFile(writer, name, std::move(shards));
      if (writer == group_.global_rank())
        files_.Add(name, file, /*gathered=*/true);
    }
    return absl::OkStatus();
  }

  void Describe(Signature& signature) const {
    state_.Describe(signature);
    signature.Add("the format", model_ ? "Hugging Face" : "per rank");
    if (model_) signature.Add("max_file_bytes", options_.max_file_bytes);
    for (const auto& [key, value] : options_.metadata) {
      signature.Add("the next metadata key", key);
      signature.Add("the metadata's value", value);
    }
    source_.Describe(signature);
  }

  // The first rank prepares the directory, and says where and how to write. No
  // other rank touches the path until it has heard that this is done.
  absl::Status Begin(std::string& place) {
    if (group_.rank() != GroupRank(0)) return absl::OkStatus();
    if (const std::string& from = options_.copy_files_from; !from.empty()) {
      SHARDKIT_RETURN_IF_ERROR(Annotate(ListDirectory(from).status(),
                                        "`copy_files_from` ", Quote(from)));
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        destination_,
        model_ ? Destination::Begin(path_, Replace::kOurs, *model_)
               : Destination::Begin(path_, Replace::kOurs, manifest_));
    // In place, the only file of a model commits the save by itself.
    if (destination_->in_place()) SHARDKIT_RETURN_IF_ERROR(CopyFiles());
    AppendInt(place, destination_->hash_first() ? 1 : 0);
    AppendText(place, destination_->hidden());
    AppendText(place, destination_->subdirectory());
    return absl::OkStatus();
  }

  absl::Status CopyFiles() {
    if (options_.copy_files_from.empty()) return absl::OkStatus();
    SHARDKIT_ASSIGN_OR_RETURN(
        const SideFiles copied,
        CopySideFiles(options_.copy_files_from, path_, options_.dtype));
    for (const std::string& warning : copied.warnings) {
      Print(warning);
      if (options_.report != nullptr)
        options_.report->warnings.push_back(warning);
    }
    return absl::OkStatus();
  }

  absl::Status FindDirectory(MetadataReader& place, bool hash_first) {
    SHARDKIT_RETURN_IF_ERROR(CheckPath(path_));
    SHARDKIT_RETURN_IF_ERROR(
        FindSharedDirectory(absl::StrCat(path_, "/", place.Text())));
    files_.SetDirectory(absl::StrCat(path_, "/", place.Text()), hash_first);
    return absl::OkStatus();
  }

  // Collective. One pass over the files whose writers do not hold their data.
  absl::Status Gather(bool hashing) {
    for (rounds_.Restart(); !rounds_.done();) {
      SHARDKIT_RETURN_IF_ERROR(gatherer_.Run(rounds_, status_));
      if (!gatherer_.turn()) continue;
      Attempt([&] {
        SHARDKIT_RETURN_IF_ERROR(gatherer_.CheckCopies());
        return files_.Append(*gatherer_.turn(), gatherer_.slabs(), hashing);
      });
    }
    return absl::OkStatus();
  }

  // Writes the files that remain, and reports what a manifest says of each.
  absl::Status FinishFiles(std::string& report) {
    SHARDKIT_RETURN_IF_ERROR(files_.WriteHeld());
    for (const auto& [name, file] : files_.written()) {
      AppendText(report, name);
      AppendInt(report, file.bytes);
      AppendText(report, file.header_checksum);
    }
    return absl::OkStatus();
  }

  absl::Status Commit(const std::vector<std::string>& reports) {
    if (!destination_) return absl::OkStatus();
    if (!destination_->in_place()) SHARDKIT_RETURN_IF_ERROR(CopyFiles());
    if (model_) return destination_->Commit(*model_);
    for (const std::string& report : reports) {
      for (MetadataReader reader(report); !reader.done();) {
        Manifest::File& file = manifest_.files.at(std::string(reader.Text()));
        file.bytes = reader.Int();
        file.header_checksum = std::string(reader.Text());
      }
    }
    return destination_->Commit(manifest_);
  }

  const ProcessGroup& group_;
  const std::string& path_;
  const DistributedDictView& tensors_;
  const SaveOptions& options_;
  absl::Status status_;  // This rank's first error.
  StateToSave state_{group_, options_};
  SaveSource source_;
  Manifest manifest_;                       // For per-rank files,
  std::optional<ModelPlan> model_;          // or else this.
  std::optional<Destination> destination_;  // On the first rank.
  GatherRounds rounds_;
  Gatherer gatherer_{group_, source_};
  OwnFiles files_{source_};
};

}  // namespace
}  // namespace internal

absl::Status SaveCheckpoint(const ProcessGroup& group, const std::string& path,
                            const DistributedDictView& tensors,
                            const SaveOptions& options) {
  const internal::TraceSpan span("save");
  return internal::Save(group, path, tensors, options).Run();
}

}  // namespace shardkit
