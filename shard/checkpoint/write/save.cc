#include "shardkit/shard/checkpoint/save.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/write/destination.h"
#include "shardkit/shard/checkpoint/write/regrouping.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/shard/checkpoint/write/shared_directory.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/check_locals.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace internal {
namespace {

constexpr char kOperation[] = "SaveCheckpoint";

absl::Status AboutFile(const std::string& name, const absl::Status& status) {
  return status.ok() ? status : Annotate(status, "file ", Quote(name));
}

// One rank's part in a save. Each step does some work on its own and then makes
// a call on the group, which tells every rank of an error on any. So all stop
// at the same place, provided that nothing throws between the steps.
class Save {
 public:
  Save(const ProcessGroup& group, const std::string& path,
       const DistributedDictView& tensors, const SaveOptions& options)
      : group_(group), path_(path), tensors_(tensors), options_(options) {}

  absl::Status Run() {
    SHARDKIT_RETURN_IF_ERROR(group_.communicator().Run(
        kOperation, [&](Exchange&) { return Plan(); },
        [&](Signature& signature) { Describe(signature); }));

    SHARDKIT_ASSIGN_OR_RETURN(
        const auto subdirectories,
        Share([&](std::string& text) { return Begin(text); }));

    Attempt([&] { return OpenFiles(subdirectories.front()); });
    for (const SavePlan::Regrouped& tensor : plan_->regrouped()) {
      SHARDKIT_RETURN_IF_ERROR(Regroup(tensor));
    }
    SHARDKIT_ASSIGN_OR_RETURN(const auto reports, Share([&](std::string& text) {
                                return WriteFiles(text);
                              }));

    Attempt([&] { return Commit(reports); });
    destination_.reset();  // Unlocks the directory before any rank returns.
    return group_.communicator().Run(
        kOperation, [&](Exchange&) { return status_; }, [](Signature&) {});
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

  // Collective. Attempts `work`, and returns the text that it gave on each
  // rank.
  absl::StatusOr<std::vector<std::string>> Share(
      absl::FunctionRef<absl::Status(std::string&)> work) {
    absl::StatusOr<std::string> own = std::string();
    Attempt([&] { return work(*own); });
    if (!status_.ok()) own = status_;
    return ShareMetadata(group_, kOperation, own, [](Signature&) {});
  }

  absl::Status Plan() {
    entries_ = tensors_.entries();
    for (const auto& [name, tensor] : entries_) {
      absl::Status status = CheckRanks(tensor->layout(), group_.communicator());
      status.Update(CheckLocals(*tensor, group_.global_rank()));
      SHARDKIT_RETURN_IF_ERROR(AboutTensor(*name, status));
      list_.push_back({*name, tensor->dtype(), tensor->layout()});
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        plan_, SavePlan::Create(list_, group_.ranks(), options_.metadata));
    return absl::OkStatus();
  }

  void Describe(Signature& signature) const {
    for (const auto& [key, value] : options_.metadata) {
      signature.Add("the next metadata key", key);
      signature.Add("the metadata's value", value);
    }
    for (const TensorToSave& tensor : list_) {
      signature.SetSubject("");
      signature.Add("the next tensor's name", tensor.name);
      if (signature.wants_text())
        signature.SetSubject(TensorLabel(tensor.name));
      signature.Add("the dtype", DTypeName(tensor.dtype));
      signature.Add("the shape", tensor.layout.shape().dims());
      DescribeLayout(signature, "the layout", tensor.layout);
    }
  }

  // The first rank makes the hidden subdirectory that all write in. No other
  // rank touches the path until it has heard that this is done.
  absl::Status Begin(std::string& subdirectory) {
    if (group_.rank() != GroupRank(0)) return absl::OkStatus();
    SHARDKIT_ASSIGN_OR_RETURN(
        destination_,
        Destination::Begin(path_, Replace::kOurs, &plan_->manifest()));
    subdirectory = destination_->subdirectory();
    return absl::OkStatus();
  }

  // Finds that directory, and starts the file for regrouped tensors.
  absl::Status OpenFiles(const std::string& subdirectory) {
    SHARDKIT_RETURN_IF_ERROR(CheckPath(path_));
    directory_ = path_ + "/" + subdirectory;
    SHARDKIT_RETURN_IF_ERROR(FindSharedDirectory(directory_));
    files_ = plan_->FilesOf(group_.rank().value());
    if (plan_->regrouped().empty()) return absl::OkStatus();
    auto file = files_.extract(plan_->RegroupedFileOf(group_.rank().value()));
    if (file.empty()) return absl::OkStatus();
    regrouped_name_ = file.key();
    absl::StatusOr<FileWriter> writer =
        FileWriter::Create(directory_ + regrouped_name_, file.mapped());
    SHARDKIT_RETURN_IF_ERROR(AboutFile(regrouped_name_, writer.status()));
    regrouped_file_.emplace(*std::move(writer));
    return absl::OkStatus();
  }

  // Collective. Moves a tensor to the ranks that write it, a slab at a time.
  absl::Status Regroup(const SavePlan::Regrouped& regrouped) {
    const TensorToSave& tensor = *regrouped.tensor;
    std::optional<RegroupingRounds> rounds;
    do {
      std::optional<TensorView> slab;
      const auto list_move = [&](MoveList& list) -> absl::Status {
        SHARDKIT_RETURN_IF_ERROR(status_);
        if (!rounds) rounds.emplace(tensor.dtype, regrouped.layout);
        SHARDKIT_RETURN_IF_ERROR(
            list.AddMovesFrom({EntryOf(tensor.name)}, group_.global_rank()));
        Layout& target = list.moves.front().to;
        SHARDKIT_ASSIGN_OR_RETURN(target, rounds->Next());
        for (const Shape& shape : target.LocalShapes(group_.global_rank())) {
          SHARDKIT_ASSIGN_OR_RETURN(slab, ViewOfBuffer(tensor.dtype, shape));
          list.targets.push_back(*slab);
        }
        return absl::OkStatus();
      };
      SHARDKIT_RETURN_IF_ERROR(RunMoves(group_, kOperation, list_move));
      Attempt([&] {
        if (!regrouped_file_) return absl::OkStatus();
        if (slab) {
          SHARDKIT_RETURN_IF_ERROR(
              AboutFile(regrouped_name_, regrouped_file_->Append(*slab)));
        }
        if (rounds->done()) regrouped_file_->EndShard();
        return absl::OkStatus();
      });
    } while (!rounds->done());
    return absl::OkStatus();
  }

  // Memory for a slab, which the next call reuses.
  absl::StatusOr<TensorView> ViewOfBuffer(DType dtype, const Shape& shape) {
    SHARDKIT_ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(dtype, shape));
    if (buffer_.num_bytes() < bytes) {
      SHARDKIT_ASSIGN_OR_RETURN(buffer_, Tensor::Empty(DType::kU8, {bytes}));
    }
    return TensorView::Create(buffer_.data(), dtype, shape);
  }

  const NamedTensor& EntryOf(const std::string& name) const {
    return *std::partition_point(
        entries_.begin(), entries_.end(),
        [&](const NamedTensor& entry) { return *entry.name < name; });
  }

  // Passes on one of the boxes that this rank holds.
  absl::Status ReadHeldBox(const std::string& name, const Box& box,
                           Sink sink) const {
    const DistributedTensor& tensor = *EntryOf(name).tensor;
    const Tiling& tiling = tensor.layout().tiling();
    for (const Holding& holding : tiling.HoldingsOf(group_.global_rank())) {
      const Tile& tile = tiling.tiles[holding.tile];
      if (tile.box != box) continue;
      const Holder& holder = tiling.HoldersOf(tile)[holding.position];
      const absl::StatusOr<Tensor> view =
          tensor.local_tensors()[holder.local].Slice(
              {holder.local_offsets, box.sizes});
      return view.ok() ? sink(*view) : AboutTensor(name, view.status());
    }
    return absl::OkStatus();  // An empty tensor has no tiles.
  }

  // Completes this rank's files, and reports what the manifest says of each.
  absl::Status WriteFiles(std::string& report) {
    const auto add = [&](const std::string& name,
                         const absl::StatusOr<Manifest::File>& file) {
      if (!file.ok()) return AboutFile(name, file.status());
      AppendText(report, name);
      AppendInt(report, file->bytes);
      AppendText(report, file->header_checksum);
      return absl::OkStatus();
    };
    if (regrouped_file_) {
      SHARDKIT_RETURN_IF_ERROR(add(regrouped_name_, regrouped_file_->Commit()));
      regrouped_file_.reset();
    }
    const auto source = [&](const std::string& name, const Box& box,
                            Sink sink) { return ReadHeldBox(name, box, sink); };
    for (const auto& [name, plan] : files_) {
      SHARDKIT_RETURN_IF_ERROR(
          add(name, WriteFile(directory_ + name, plan, source)));
    }
    return absl::OkStatus();
  }

  absl::Status Commit(const std::vector<std::string>& reports) {
    if (!destination_) return absl::OkStatus();
    Manifest manifest = plan_->manifest();
    for (const std::string& report : reports) {
      for (MetadataReader reader(report); !reader.done();) {
        Manifest::File& file = manifest.files.at(std::string(reader.Text()));
        file.bytes = reader.Int();
        file.header_checksum = std::string(reader.Text());
      }
    }
    return destination_->Commit(manifest);
  }

  const ProcessGroup& group_;
  const std::string& path_;
  const DistributedDictView& tensors_;
  const SaveOptions& options_;
  absl::Status status_;               // This rank's first error.
  std::vector<NamedTensor> entries_;  // In the order of their names.
  std::vector<TensorToSave> list_;
  std::optional<SavePlan> plan_;
  std::optional<Destination> destination_;  // On the first rank.
  std::string directory_;                   // Where the new files go.
  std::map<std::string, FilePlan> files_;   // Without the next one.
  std::optional<FileWriter> regrouped_file_;
  std::string regrouped_name_;
  Tensor buffer_;
};

}  // namespace
}  // namespace internal

absl::Status SaveCheckpoint(const ProcessGroup& group, const std::string& path,
                            const DistributedDictView& tensors,
                            const SaveOptions& options) {
  return internal::Save(group, path, tensors, options).Run();
}

}  // namespace shardkit
