#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"

#include <optional>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/shardkit/type_fields.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

constexpr char kFormat[] = "shardkit-checkpoint";
constexpr char kAlgorithm[] = "xxh3-64";

// A field of the wrong type counts as missing.
template <typename T, typename Field>
void Take(const JsonValue& value, Field& field) {
  if (const T* found = std::get_if<T>(&value)) field = *found;
}

// The fields as they are read. They are checked only at the end, because a
// later version, which must get its own error, may give them other meanings.
struct Draft {
  void Add(JsonPath path, const JsonValue& value) {
    const std::string& field = path.back();
    if (path.size() == 1) {
      if (field == "format") Take<std::string>(value, format);
      if (field == "version") Take<int64_t>(value, version);
      if (field == "checksum") Take<std::string>(value, algorithm);
      if (field == "block_bytes") Take<int64_t>(value, manifest.block_bytes);
    } else if (path[0] == "files") {
      if (path.size() == 2) file = &manifest.files[field];
      if (path.size() != 3) return;
      if (field == "bytes") Take<int64_t>(value, file->bytes);
      if (field == "header_checksum")
        Take<std::string>(value, file->header_checksum);
    } else if (path[0] == "tensors") {
      if (path.size() == 2) type = &types[field];
      if (path.size() != 3) return;
      type->Take(field, value);
    }
  }

  std::string format;
  std::optional<int64_t> version;
  std::string algorithm;
  Manifest manifest;
  std::map<std::string, TypeFields> types;
  // The entry whose fields are being read. Its name may be very long, so it is
  // looked up only once.
  Manifest::File* file = nullptr;
  TypeFields* type = nullptr;
};

absl::Status CheckFiles(const Manifest& manifest) {
  if (manifest.files.empty()) return Damaged("it lists no \"files\"");
  for (const auto& [name, file] : manifest.files) {
    if (!IsRankFile(name)) {
      return Damaged("it lists the file ", Quote(name),
                     "; expected a rank's file in the same directory");
    }
    if (file.bytes < 0 || file.header_checksum.size() != kChecksumDigits) {
      return Damaged("the file ", Quote(name),
                     " lacks a valid \"bytes\" or \"header_checksum\"");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Manifest> ParseManifest(absl::string_view json) {
  Draft draft;
  SHARDKIT_RETURN_IF_ERROR(
      VisitJson(json, [&](JsonPath path, const JsonValue& value) {
        draft.Add(path, value);
        return absl::OkStatus();
      }));
  if (draft.format != kFormat || !draft.version) {
    return Damaged("expected the \"format\" ", Quote(kFormat),
                   " and an integer \"version\"");
  }
  if (*draft.version != kFormatVersion) {
    return absl::UnimplementedError(
        absl::StrCat("its format is version ", *draft.version,
                     ", but this Shardkit reads version ", kFormatVersion));
  }
  Manifest& manifest = draft.manifest;
  if (draft.algorithm != kAlgorithm) {
    return Damaged("the \"checksum\" is ", Quote(draft.algorithm),
                   "; expected ", Quote(kAlgorithm));
  }
  if (manifest.block_bytes < 1 || manifest.block_bytes > kMaxBlockBytes) {
    return Damaged("expected \"block_bytes\" from 1 to ", kMaxBlockBytes);
  }
  SHARDKIT_RETURN_IF_ERROR(CheckFiles(manifest));
  for (const auto& [name, fields] : draft.types) {
    SHARDKIT_ASSIGN_OR_RETURN(TensorType type, fields.Check(name));
    manifest.tensors[name] = {type.dtype, std::move(type.shape)};
  }
  return std::move(manifest);
}

std::string SerializeManifest(const Manifest& manifest) {
  const auto file = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, "\n    ", QuoteJson(entry.first), R"(: {"bytes": )",
                    entry.second.bytes, R"(, "header_checksum": ")",
                    entry.second.header_checksum, "\"}");
  };
  const auto tensor = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, "\n    ", QuoteJson(entry.first), R"(: {"dtype": ")",
                    DTypeName(entry.second.dtype), R"(", "shape": )",
                    entry.second.shape.ToString(), "}");
  };
  return absl::StrCat(
      "{\n  \"format\": \"", kFormat, "\",\n  \"version\": ", kFormatVersion,
      ",\n  \"checksum\": \"", kAlgorithm,
      "\",\n  \"block_bytes\": ", manifest.block_bytes, ",\n  \"files\": {",
      absl::StrJoin(manifest.files, ",", file), "\n  },\n  \"tensors\": {",
      absl::StrJoin(manifest.tensors, ",", tensor), "\n  }\n}\n");
}

}  // namespace shardkit::internal
