#include "shardkit/tools/cli/checkpoint/listing.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/take_state.h"
#include "shardkit/shard/checkpoint/format/value_json.h"
#include "shardkit/tools/cli/checkpoint/folding.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Catalog;
using internal::QuoteJson;
using internal::StoredShard;

constexpr size_t kLongestCell = 200;

bool PassesFilters(const std::string& name, const ListingOptions& options) {
  const std::vector<std::string>& globs = options.filters;
  return globs.empty() ||
         std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) {
           return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
         });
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

// A long list shows its first items and its length.
std::string ValueCell(const PlainValue& value) {
  const absl::StatusOr<absl::Span<const PlainValue>> items = value.AsList();
  std::string cell = value.ToString();
  if (!items.ok() || cell.size() <= kLongestCell) return cell;
  const size_t comma = cell.rfind(", ", kLongestCell);
  cell.resize(comma == std::string::npos ? 1 : comma + 2);
  return absl::StrCat(cell, "... (", FormatCount(items->size(), "item"), ")");
}

std::vector<ListedRow> TensorRows(const Catalog& catalog,
                                  const ListingOptions& options) {
  std::vector<ListedRow> rows;
  for (const auto& [name, tensor] : catalog.tensors) {
    if (!PassesFilters(name, options)) continue;
    rows.push_back(
        {name,
         {std::string(DTypeName(tensor.dtype)), tensor.shape.ToString(),
          absl::StrCat(tensor.shards.size())},
         1,
         tensor.bytes});
  }
  return rows;
}

std::string TensorsAsText(const Catalog& catalog, std::vector<ListedRow> rows,
                          const ListingOptions& options) {
  const size_t tensors = rows.size();
  if (options.fold) rows = FoldRows(std::move(rows));
  const bool has_counts = rows.size() < tensors;
  Table table = {{"TENSOR", "DTYPE", "SHAPE", "SIZE", "SHARDS"}};
  if (has_counts) table[0].insert(table[0].end(), {"COUNT", "TOTAL"});
  for (const ListedRow& row : rows) {
    table.push_back({NameCell(row.name), row.cells[0], row.cells[1],
                     FormatBytes(row.bytes / row.count), row.cells[2]});
    if (has_counts) {
      table.back().insert(table.back().end(),
                          {absl::StrCat(row.count), FormatBytes(row.bytes)});
    }
    if (!options.shards) continue;
    for (const StoredShard& shard : catalog.tensors.at(row.name).shards) {
      table.push_back({"  at " + DimsToString(shard.box.offsets), "",
                       DimsToString(shard.box.sizes), FormatBytes(shard.bytes),
                       internal::Escape(catalog.files[shard.file].name)});
    }
  }
  return FormatTable(table) + "\n";
}

std::string ValuesAsText(const Catalog& catalog,
                         const ListingOptions& options) {
  std::vector<ListedRow> rows;
  for (const auto& [name, value] : catalog.values) {
    if (!PassesFilters(name, options)) continue;
    rows.push_back({name, {ValueCell(value)}});
    // Values that are cut short may differ in the rest.
    if (options.fold) rows.back().cells.push_back(internal::ValueToJson(value));
  }
  if (rows.empty()) return "";
  if (options.fold) rows = FoldRows(std::move(rows));
  Table table = {{"NAME", "VALUE"}};
  for (const ListedRow& row : rows)
    table.push_back({NameCell(row.name), row.cells[0]});
  return FormatTable(table) + "\n";
}

std::string MetadataAsText(const Catalog& catalog) {
  if (catalog.metadata.empty()) return "";
  Table table = {{"METADATA", "VALUE"}};
  for (const auto& [key, value] : catalog.metadata)
    table.push_back({NameCell(key), internal::Escape(value, kLongestCell)});
  return FormatTable(table) + "\n";
}

std::string RankStateAsText(const Catalog& catalog) {
  const std::vector<int64_t> sizes = internal::RankStateSizes(catalog);
  if (sizes.empty()) return "";
  return absl::StrCat(
      "state of ", FormatCount(sizes.size(), "rank"), ", ",
      FormatBytes(std::accumulate(sizes.begin(), sizes.end(), int64_t{0})),
      "\n");
}

std::string MatchesAsText(const std::vector<ListedRow>& rows) {
  int64_t bytes = 0;
  for (const ListedRow& row : rows) bytes += row.bytes;
  return absl::StrCat("the filter matches ", FormatCount(rows.size(), "tensor"),
                      ", ", FormatBytes(bytes), "\n");
}

}  // namespace

std::string ListAsText(const Catalog& catalog, const ListingOptions& options) {
  std::vector<ListedRow> rows = TensorRows(catalog, options);
  const std::string matches =
      options.filters.empty() ? "" : MatchesAsText(rows);
  return absl::StrCat(
      TensorsAsText(catalog, std::move(rows), options),
      ValuesAsText(catalog, options),
      options.metadata ? MetadataAsText(catalog) : "", RankStateAsText(catalog),
      matches, FormatCount(catalog.tensors.size(), "tensor"), ", ",
      FormatBytes(catalog.total_bytes), " in ",
      FormatCount(catalog.files.size(), "file"), "; no gap or overlap; ",
      catalog.block_bytes == 0 ? "no checksums\n"
      : options.verified       ? "all checksums match\n"
                               : "--verify checks the data\n");
}

std::string ListAsJson(const Catalog& catalog) {
  const auto file = [](std::string* out, const internal::StoredFile& stored) {
    absl::StrAppend(out, "\n    {\"name\": ", QuoteJson(stored.name),
                    ", \"bytes\": ", stored.stamp.size, "}");
  };
  const auto pair = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, QuoteJson(entry.first), ": ", QuoteJson(entry.second));
  };
  const auto value = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, "\n    ", QuoteJson(entry.first), ": ",
                    internal::ValueToJson(entry.second));
  };
  const auto text = [](std::string* out, const std::string& warning) {
    *out += QuoteJson(warning);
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
      ",\n  \"metadata\": {", absl::StrJoin(catalog.metadata, ", ", pair),
      "},\n  \"files\": [", absl::StrJoin(catalog.files, ",", file),
      "\n  ],\n  \"tensors\": {", absl::StrJoin(catalog.tensors, ",", tensor),
      "\n  },\n  \"values\": {", absl::StrJoin(catalog.values, ",", value),
      "\n  },\n  \"rank_state_bytes\": [",
      absl::StrJoin(internal::RankStateSizes(catalog), ", "),
      "],\n  \"unsupported\": {",
      absl::StrJoin(catalog.unsupported, ", ", pair), "},\n  \"warnings\": [",
      absl::StrJoin(catalog.warnings, ", ", text), "]\n}\n");
}

}  // namespace shardkit::cli
