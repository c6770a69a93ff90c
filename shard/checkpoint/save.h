#ifndef SHARDKIT_SHARD_CHECKPOINT_SAVE_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAVE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/plain_value.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/mapping.h"

namespace shardkit {

enum class SaveFormat : uint8_t {
  // A file for each rank, with checksums, which PyTorch's
  // HuggingFaceStorageReader loads too. Each rank writes what it holds.
  kPerRank,
  // Whole tensors in model.safetensors, or in numbered parts with an index,
  // which from_pretrained loads. One rank writes each file from start to end,
  // and the others send it their data. There are no checksums.
  kHuggingFace,
};

// What one rank has to tell of a save.
struct SaveReport {
  // Rules that match nothing and tensors that are not saved. On the first rank,
  // also the small files that were not copied, and why.
  std::vector<std::string> warnings;
  // The originals that the mapping drops, which cannot come back.
  std::vector<std::string> dropped;
};

struct SaveOptions {
  // Goes into every file's "__metadata__"; see Checkpoint::metadata. Keys that
  // start with "SHARDKIT_" or "DCP_" are reserved.
  std::map<std::string, std::string> metadata;

  SaveFormat format = SaveFormat::kPerRank;

  // The largest file of kHuggingFace. A tensor that is larger gets a file of
  // its own. Files are written in parallel, so smaller ones use more ranks.
  int64_t max_file_bytes = 5'000'000'000;

  // A model's directory, whose config.json, tokenizer and other small files
  // the first rank copies before the save commits. None is ever overwritten.
  std::string copy_files_from = {};

  // Training state, which is committed and checksummed with the tensors; see
  // training_state.h. It needs kPerRank.
  //
  // These, such as the step, must be equal on all ranks. Names and strings are
  // UTF-8, lists nest at most 32 deep, and all may take 4 MiB as text.
  std::map<std::string, PlainValue> values = {};
  // Up to 1 GiB of this rank's own, such as its random state and its place in
  // the data. Either every rank gives some, which may be empty, or none does.
  std::optional<std::string> rank_state = {};

  // Runs this backwards: the tensors are its results, and its sources are
  // saved. It needs their names, shapes and dtypes, from one of the next two.
  // Two copies of one source that differ are FailedPrecondition.
  std::optional<Mapping> mapping = {};
  // A checkpoint that has them, such as the one that was loaded. Named numbers
  // that the mapping lacks come from its config.json.
  std::string like = {};
  std::map<std::string, TensorType> originals = {};

  // Stores each floating-point tensor of 16 bits or more as this, and says so
  // in the copy of config.json.
  std::optional<DType> dtype = {};

  // Is overwritten, if not null. Otherwise the group's first rank prints any
  // warnings on standard error. In the background, it must outlive the Work.
  SaveReport* report = nullptr;
};

// Collective. Saves to a directory that all ranks share, creating it if need
// be. load.h and checkpoint.h load either format. Of replicas only one is
// written, and tied weights are written under each name. The tensors may be on
// any device, and must not change until the call returns.
//
// With kPerRank, a rank writes at most 8 files. If it would have more than 7
// boxes of a tensor to write, the ranks first regroup that tensor into larger
// boxes, each receiving about 4 MiB at a time. Only F4 or F6 in boxes that
// would share bytes there, such as single columns, is written as it is, in a
// file for each box.
//
// Safetensors 0.7, which PyTorch reads with, refuses any file that has a tensor
// of F8_E4M3FNUZ or F8_E5M2FNUZ. Shardkit reads them.
//
// The save is atomic and durable: after a kill at any moment, a full disk or
// any rank's error, the directory holds the old checkpoint or the new one,
// whole. It replaces only what SaveCheckpoint wrote, and leaves all other files
// alone. Replacing needs symbolic links, hard links and rename. A new
// checkpoint needs none of them, and only sequential writes; see
// docs/saving.md.
//
// Besides those of process_group.h and of the file system, these errors reach
// every rank and leave the group working:
//  - InvalidArgument for a Partial tensor (Redistribute it first), for C128,
//    for a name or metadata that is reserved or not UTF-8, and for tensors that
//    are not what the mapping makes of the originals.
//  - AlreadyExists if the directory holds another program's safetensors.
//  - Unimplemented if it holds a later version of the format.
//  - FailedPrecondition if another save to it is under way, or if the file
//    system cannot replace the checkpoint there. No data has been written.
//  - ResourceExhausted if a rank runs out of memory.
absl::Status SaveCheckpoint(const ProcessGroup& group, const std::string& path,
                            const DistributedDictView& tensors,
                            const SaveOptions& options = {});

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAVE_H_
