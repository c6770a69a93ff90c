// A libFuzzer target for all that parses a checkpoint, except what
// torch_fuzzer.cc covers; see `run`.
//
// An input is a list of documents, separated by form feeds. Each goes to every
// parser, and those that are headers are then joined into one checkpoint.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/catalog_builder.h"
#include "shardkit/shard/checkpoint/catalog/weights_name.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/hugging_face/model_index.h"
#include "shardkit/shard/checkpoint/format/pytorch/sharding_info.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/format/shardkit/stored_state.h"

namespace shardkit::internal {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

// Whatever parses must survive being written and parsed again.
void FuzzDocument(absl::string_view text) {
  ParseSafetensorsLength(text.substr(0, kSafetensorsSniffBytes),
                         static_cast<int64_t>(text.size()))
      .IgnoreError();
  Require(IsUtf8(Escape(text)) && IsUtf8(QuoteJson(text)));
  Require(!IsRankFile(text) || StaysInside(text));
  if (const auto info = ParseShardingInfo(text); info.ok()) {
    Require(ParseShardingInfo(SerializeShardingInfo(*info)).value() == *info);
  }
  if (const auto index = ParseModelIndex(text); index.ok()) {
    Require(ParseModelIndex(SerializeModelIndex(*index, 0)).value() == *index);
  }
  if (const auto manifest = ParseManifest(text); manifest.ok()) {
    const std::string json = SerializeManifest(*manifest);
    Require(SerializeManifest(ParseManifest(json).value()) == json);
  }
  if (const auto values = ParseValues(text); values.ok()) {
    const absl::StatusOr<std::string> json = SerializeValues(*values);
    Require(!json.ok() || ParseValues(*json).value() == *values);
  }
  ParseRankStateSizes(text).IgnoreError();
}

// The documents as the names in a directory.
void FuzzFileNames(const std::vector<absl::string_view>& documents) {
  FileNames names(documents.begin(), documents.end());
  std::sort(names.begin(), names.end());
  for (const std::string& name : names) {
    if (IsIndexName(name)) ModelOfIndex(name);
    Require(DifferOnlyInNumbers(name, name));
  }
  Require(IsUtf8(CheckNoPartLost(WithoutVariants(names)).message()));
  Require(IsUtf8(DescribeAbsentRanks(names).value_or("")));
  Require(IsUtf8(DescribeRankDump(names).value_or("")));
}

// A header is given as the size of its data, a space, and its JSON.
std::optional<FileHeader> HeaderOf(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits(' ', 1));
  FileHeader file;
  if (!absl::SimpleAtoi(parts.first, &file.stamp.size) || file.stamp.size < 0)
    return std::nullopt;
  absl::StatusOr<SafetensorsHeader> header =
      ParseSafetensorsHeader(parts.second, file.stamp.size);
  if (!header.ok()) return std::nullopt;
  file.header = *std::move(header);
  // A fuzzer cannot forge a checksum, so every header has this one.
  file.checksum.assign(kChecksumDigits, '0');
  return file;
}

// What the reader relies on.
void CheckCatalog(const Catalog& catalog) {
  for (const auto& [name, tensor] : catalog.tensors) {
    int64_t bytes = 0;
    for (const StoredShard& shard : tensor.shards) {
      const StoredFile& file = catalog.files.at(shard.file);
      Require(shard.position + shard.bytes <= file.stamp.size);
      Require(shard.box.empty() ||
              Intersect(shard.box, Box::Whole(tensor.shape)) == shard.box);
      Require(
          catalog.block_bytes == 0 ||
          shard.first_block + CountBlocks(shard.bytes, catalog.block_bytes) <=
              static_cast<int64_t>(file.checksums.size() / kChecksumDigits));
      bytes += shard.bytes;
    }
    Require(bytes == tensor.bytes);
  }
}

void Fuzz(absl::string_view input) {
  const std::vector<absl::string_view> documents = absl::StrSplit(input, '\f');
  FuzzFileNames(documents);
  const absl::StatusOr<Manifest> manifest = ParseManifest(documents.front());
  CatalogBuilder builder("", manifest.ok() ? &*manifest : nullptr);
  int rank = 0;
  for (const absl::string_view text : documents) {
    FuzzDocument(text);
    std::optional<FileHeader> file = HeaderOf(text);
    if (!file) continue;
    const NumberedName name = {RankStem(rank++), 1, 1};
    if (!builder.AddFile(name.ToString(), *std::move(file)).ok()) return;
  }
  const absl::StatusOr<Catalog> catalog = std::move(builder).Finish();
  if (catalog.ok()) CheckCatalog(*catalog);
}

}  // namespace
}  // namespace shardkit::internal

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shardkit::internal::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
