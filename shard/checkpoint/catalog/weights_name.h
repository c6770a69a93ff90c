#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_WEIGHTS_NAME_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_WEIGHTS_NAME_H_

// What the names of a model's files say about them. Nothing here touches a
// file.

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace shardkit::internal {

using FileNames = std::vector<std::string>;  // Sorted.

bool HasName(const FileNames& names, const std::string& name);

template <typename Predicate>
FileNames SelectNames(const FileNames& names, Predicate predicate) {
  FileNames selected;
  for (const std::string& name : names) {
    if (predicate(name)) selected.push_back(name);
  }
  return selected;
}

// STEM[.VARIANT][-I-of-N].EXTENSION as transformers writes it, or
// STEM[-I-of-N][.VARIANT].EXTENSION as diffusers does.
struct WeightsName {
  explicit WeightsName(absl::string_view name);

  // Whether the two would be parts of one model.
  bool IsOfSameModel(const WeightsName& other) const {
    return stem == other.stem && variant == other.variant &&
           extension == other.extension;
  }

  // The name of another part, with as many digits as this one has.
  std::string OfPart(int other) const;

  std::string stem;
  std::string variant;    // As in "fp16", or empty.
  std::string extension;  // With its dot.
  std::optional<int> part;
  int count = 0;
  // The name of a part, as the text before I, I, and the text after.
  std::string before;
  std::string digits;
  std::string after;
};

// "STEM.safetensors.index.json" or "STEM.bin.index.json", perhaps with a
// variant before or after "index".
bool IsIndexName(absl::string_view name);
// The whole file that the index takes the place of, as "model.fp16.safetensors"
// for "model.safetensors.index.fp16.json".
WeightsName ModelOfIndex(absl::string_view index);

// Whether it has one of torch.save's extensions.
bool IsTorchName(absl::string_view name);
// Whether trainers give this name to what is not a model, as "optimizer.pt".
bool IsTrainerFile(absl::string_view name);

// As in "fp16", "bf16", "int8" and "non_ema", but not "mtp" or "vision".
bool IsUsualVariant(absl::string_view variant);

bool DifferOnlyInNumbers(absl::string_view a, absl::string_view b);

// Those of `files` that are not a variant of another of them.
FileNames WithoutVariants(const FileNames& files);

// Returns DataLoss if the numbers in the names show that a file is missing.
// Parts may count from 0 or from 1.
absl::Status CheckNoPartLost(const FileNames& files);

// A warning if PyTorch's per-rank files leave out a rank or a number, which
// they may also do when nothing is lost.
std::optional<std::string> DescribeAbsentRanks(const FileNames& files);

// If some of `files` are named like a dump from each of several ranks, or like
// any of vLLM's, says what they are and what to do.
std::optional<std::string> DescribeRankDump(const FileNames& files);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_WEIGHTS_NAME_H_
