#include "shardkit/shard/checkpoint/save.h"

#include <unistd.h>

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/write/destination.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/check_locals.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace internal {
namespace {

constexpr char kOperation[] = "SaveCheckpoint";

// One rank's part in a save. Each step ends in a vote, so that an error on one
// rank stops them all at the same place.
class Save {
 public:
  Save(const ProcessGroup& group, const std::string& path,
       const DistributedDictView& tensors, const SaveOptions& options)
      : group_(group), path_(path), tensors_(tensors), options_(options) {}

  absl::Status Run() {
    SHARDKIT_RETURN_IF_ERROR(group_.communicator().Call(
        kOperation, [&](Exchange&) { return Plan(); },
        [&](Signature& signature) { Describe(signature); }));
    SHARDKIT_ASSIGN_OR_RETURN(const auto places, Step([&] { return Begin(); }));
    SHARDKIT_ASSIGN_OR_RETURN(const auto records,
                              Step([&] { return Write(places[0]); }));
    return Step([&] { return Commit(records); }).status();
  }

 private:
  using Record = absl::StatusOr<std::string>;

  // Returns what `work` returned on each rank.
  absl::StatusOr<std::vector<std::string>> Step(
      absl::FunctionRef<Record()> work) {
    Record own = CatchExceptions(work);
    if (!own.ok()) own = Annotate(own.status(), "saving to ", Quote(path_));
    return ShareMetadata(group_, kOperation, own, [](Signature&) {});
  }

  absl::Status Plan() {
    for (const auto& [name, tensor] : tensors_.entries()) {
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

  // The first rank returns the subdirectory to write in.
  Record Begin() {
    if (group_.rank() != GroupRank(0)) return "";
    SHARDKIT_ASSIGN_OR_RETURN(
        destination_,
        Destination::Begin(path_, Replace::kOurs, &plan_->manifest()));
    return destination_->subdirectory();
  }

  // This rank's boxes of each tensor.
  using Views =
      absl::flat_hash_map<std::pair<std::string, Box>, ConstTensorView>;

  absl::StatusOr<Views> LocalViews() const {
    Views views;
    for (const auto& [name, tensor] : tensors_.entries()) {
      const Tiling& tiling = tensor->layout().tiling();
      for (const Holding& holding : tiling.HoldingsOf(group_.global_rank())) {
        const Tile& tile = tiling.tiles[holding.tile];
        const Holder& holder = tiling.HoldersOf(tile)[holding.position];
        const absl::StatusOr<Tensor> view =
            tensor->local_tensors()[holder.local].Slice(
                {holder.local_offsets, tile.box.sizes});
        SHARDKIT_RETURN_IF_ERROR(AboutTensor(*name, view.status()));
        views.emplace(std::pair(*name, tile.box), *view);
      }
    }
    return views;
  }

  // Returns the manifest's entries for this rank's files.
  Record Write(const std::string& subdirectory) const {
    SHARDKIT_RETURN_IF_ERROR(CheckPath(path_));
    const std::string directory = path_ + "/" + subdirectory;
    if (access(directory.c_str(), F_OK) != 0) {
      return Invalid(
          "this is not the directory that the first rank is saving to; "
          "all ranks need one path on a file system that they share");
    }
    SHARDKIT_ASSIGN_OR_RETURN(const Views views, LocalViews());
    const auto source = [&](const std::string& name, const Box& box,
                            Sink sink) {
      return box.empty() ? absl::OkStatus()
                         : sink(views.at(std::pair(name, box)));
    };
    std::string record;
    for (const auto& [name, plan] : plan_->FilesOf(group_.rank().value())) {
      const absl::StatusOr<Manifest::File> file =
          WriteFile(directory + name, plan, source);
      if (!file.ok()) return Annotate(file.status(), "file ", Quote(name));
      AppendText(record, name);
      AppendInt(record, file->bytes);
      AppendText(record, file->header_checksum);
    }
    return record;
  }

  Record Commit(const std::vector<std::string>& records) {
    if (!destination_) return "";
    Manifest manifest = plan_->manifest();
    for (const std::string& record : records) {
      for (MetadataReader reader(record); !reader.done();) {
        Manifest::File& file = manifest.files.at(std::string(reader.Text()));
        file.bytes = reader.Int();
        file.header_checksum = std::string(reader.Text());
      }
    }
    const absl::Status status = destination_->Commit(manifest);
    destination_.reset();  // Unlocks the directory before any rank returns.
    SHARDKIT_RETURN_IF_ERROR(status);
    return "";
  }

  const ProcessGroup& group_;
  const std::string& path_;
  const DistributedDictView& tensors_;
  const SaveOptions& options_;
  std::vector<TensorToSave> list_;
  std::optional<SavePlan> plan_;
  std::optional<Destination> destination_;  // On the first rank.
};

}  // namespace
}  // namespace internal

absl::Status SaveCheckpoint(const ProcessGroup& group, const std::string& path,
                            const DistributedDictView& tensors,
                            const SaveOptions& options) {
  return internal::Save(group, path, tensors, options).Run();
}

}  // namespace shardkit
