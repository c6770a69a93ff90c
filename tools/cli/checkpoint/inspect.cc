#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/catalog/discovery.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Catalog;
using internal::QuoteJson;
using internal::StoredShard;

constexpr char kInspectUsage[] =
    R"(Usage: shardkit inspect PATH [--json] [--shards] [--verify]

Lists a checkpoint's tensors, and checks that the shards cover each exactly.
PATH is a safetensors file, a Hugging Face directory or a directory of per-rank
files. The exit status is 1 if the checkpoint is not valid.

  --json     print JSON, with every shard
  --shards   list each shard under its tensor
  --verify   also read all the data, and check any checksums
)";

absl::Status Verify(const Catalog& catalog) {
  ProgressBar bar(catalog.total_bytes);
  internal::ShardReader reader(catalog);
  for (const auto& [name, tensor] : catalog.tensors) {
    for (const StoredShard& shard : tensor.shards) {
      SHARDKIT_RETURN_IF_ERROR(reader.ForEachSlab(
          name, shard.box, [&](const Box&, const ConstTensorView& slab) {
            bar.Advance(slab.num_bytes());
            return absl::OkStatus();
          }));
    }
  }
  return absl::OkStatus();
}

std::string AsJson(const Catalog& catalog) {
  const auto file = [](std::string* out, const internal::StoredFile& stored) {
    absl::StrAppend(out, "\n    {\"name\": ", QuoteJson(stored.name),
                    ", \"bytes\": ", stored.stamp.size, "}");
  };
  const auto metadata = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, QuoteJson(entry.first), ": ", QuoteJson(entry.second));
  };
  const auto shard = [&](std::string* out, const StoredShard& stored) {
    absl::StrAppend(
        out, "\n      {\"offsets\": ", DimsToString(stored.box.offsets),
        ", \"sizes\": ", DimsToString(stored.box.sizes),
        ", \"file\": ", QuoteJson(catalog.files[stored.file].name), "}");
  };
  const auto tensor = [&](std::string* out, const auto& entry) {
    const internal::StoredTensor& stored = entry.second;
    absl::StrAppend(out, "\n    ", QuoteJson(entry.first), R"(: {"dtype": ")",
                    DTypeName(stored.dtype), R"(", "shape": )",
                    stored.shape.ToString(), ", \"bytes\": ", stored.bytes,
                    ", \"shards\": [", absl::StrJoin(stored.shards, ",", shard),
                    "]}");
  };
  return absl::StrCat(
      "{\n  \"bytes\": ", catalog.total_bytes,
      ",\n  \"checksums\": ", catalog.block_bytes > 0 ? "true" : "false",
      ",\n  \"metadata\": {", absl::StrJoin(catalog.metadata, ", ", metadata),
      "},\n  \"files\": [", absl::StrJoin(catalog.files, ",", file),
      "\n  ],\n  \"tensors\": {", absl::StrJoin(catalog.tensors, ",", tensor),
      "\n  }\n}\n");
}

// A space at the end of a cell could not be told from the padding after it, and
// one at the start from the indent of a shard's row.
std::string NameCell(const std::string& name) {
  std::string cell = internal::Escape(name);
  if (!cell.empty() && cell.back() == ' ')
    cell.replace(cell.size() - 1, 1, "\\x20");
  if (!cell.empty() && cell.front() == ' ') cell.replace(0, 1, "\\x20");
  return cell;
}

std::string AsText(const Catalog& catalog, bool shards, bool verified) {
  Table table = {{"TENSOR", "DTYPE", "SHAPE", "SIZE", "SHARDS"}};
  for (const auto& [name, tensor] : catalog.tensors) {
    table.push_back({NameCell(name), std::string(DTypeName(tensor.dtype)),
                     tensor.shape.ToString(), FormatBytes(tensor.bytes),
                     absl::StrCat(tensor.shards.size())});
    if (!shards) continue;
    for (const StoredShard& shard : tensor.shards) {
      table.push_back({"  at " + DimsToString(shard.box.offsets), "",
                       DimsToString(shard.box.sizes), FormatBytes(shard.bytes),
                       internal::Escape(catalog.files[shard.file].name)});
    }
  }
  return absl::StrCat(
      FormatTable(table), "\n", FormatCount(catalog.tensors.size(), "tensor"),
      ", ", FormatBytes(catalog.total_bytes), " in ",
      FormatCount(catalog.files.size(), "file"), "; no gap or overlap; ",
      catalog.block_bytes == 0 ? "no checksums\n"
      : verified               ? "all checksums match\n"
                               : "--verify checks the data\n");
}

int RunInspect(absl::Span<const std::string> args) {
  bool json = false;
  bool shards = false;
  bool verify = false;
  const auto paths = ParseOptions(
      args, {{"json", &json}, {"shards", &shards}, {"verify", &verify}});
  if (!paths.ok()) return UsageError(kInspectCommand, paths.status().message());
  if (paths->size() != 1)
    return UsageError(kInspectCommand, "expected one path");
  const absl::StatusOr<Catalog> catalog = internal::OpenCatalog(paths->front());
  const absl::Status status =
      catalog.ok() && verify ? Verify(*catalog) : catalog.status();
  if (!status.ok()) return Failure(kInspectCommand, status);
  return Print(kInspectCommand,
               json ? AsJson(*catalog) : AsText(*catalog, shards, verify));
}

}  // namespace

const Command kInspectCommand = {"inspect",
                                 "List and check the tensors of a checkpoint",
                                 kInspectUsage, RunInspect};

}  // namespace shardkit::cli
