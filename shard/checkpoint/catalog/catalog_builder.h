#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_CATALOG_BUILDER_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_CATALOG_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/format/hugging_face/model_index.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/format/torch_save/state.h"

namespace shardkit::internal {

// Joins what a checkpoint's files hold, and returns DataLoss unless they agree
// with each other and with the manifest. Touches no file, and leaves it to the
// caller to name the one that it is adding in an error.
class CatalogBuilder {
 public:
  // `manifest` may be null, and must outlive the builder.
  CatalogBuilder(std::string directory, const Manifest* manifest);

  // Of a tensor that several files have, only the copy that `index` names will
  // count. Call it first. The index must outlive the builder.
  void PreferCopiesIn(const ModelIndex& index) { index_ = &index; }

  // A safetensors file.
  absl::Status AddFile(const std::string& name, FileHeader file);

  // For other formats, a file is listed, which gives it a number, and then what
  // it holds is added.
  size_t ListFile(StoredFile file);
  StoredFile& file(size_t number) { return catalog_.files[number]; }
  absl::Status AddTorchState(size_t file, TorchState state);
  // A new name, of a tensor whose shape is stored. The shards lie inside it.
  void AddWholeTensor(const std::string& name, DType dtype, Shape shape,
                      std::vector<StoredShard> shards);
  void AddUnsupported(const std::string& name, const std::string& what);

  bool has_manifest() const { return manifest_ != nullptr; }
  // Whether a file so far says where in their tensors its entries belong.
  bool has_offsets() const { return has_offsets_; }
  // Whether two files that do not say so have the same name.
  bool has_repeated_tensor() const { return has_repeated_tensor_; }

  absl::StatusOr<Catalog> Finish() &&;

 private:
  // The start of a tensor that the index puts in another file.
  struct Spare {
    std::string name;
    DType dtype;
    StoredShard shard;
  };

  absl::Status CheckAgainstManifest(const std::string& name,
                                    const FileHeader& file) const;
  bool IsElsewhere(const std::string& name, size_t file) const;
  absl::Status AddShard(const std::string& name, DType dtype,
                        StoredShard shard);
  absl::Status AddNeededSpares();
  absl::Status WarnOfWhatIsLeftOut();
  void MergeMetadata(std::map<std::string, std::string> metadata);
  absl::Status SetShape(const std::string& name, StoredTensor& tensor) const;
  absl::Status CheckTiling(StoredTensor& tensor) const;
  std::string Describe(const StoredShard& shard) const;
  std::string DescribeGaps(const StoredTensor& tensor) const;

  const Manifest* manifest_;
  const ModelIndex* index_ = nullptr;
  Catalog catalog_;
  std::set<const StoredTensor*> whole_;  // From AddWholeTensor.
  std::vector<Spare> spares_;
  std::set<std::string> disputed_keys_;
  int64_t torch_warnings_ = 0;
  bool has_offsets_ = false;
  bool has_repeated_tensor_ = false;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_CATALOG_BUILDER_H_
