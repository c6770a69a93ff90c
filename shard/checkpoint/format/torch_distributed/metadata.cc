#include "shardkit/shard/checkpoint/format/torch_distributed/metadata.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/file_part.h"
#include "shardkit/shard/checkpoint/format/pickle/pickle.h"
#include "shardkit/shard/checkpoint/format/torch_save/tensors.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

// A dict, or the contents of an OrderedDict.
PickleRef AsDict(PickleRef object) {
  return object.is(PickleKind::kObject) ? object.contents() : object;
}

// Goes by the names of attributes rather than of classes, which have moved
// between versions, and which trainers subclass.
class DcpMetadataReader {
 public:
  absl::StatusOr<DcpMetadata> Run(const Pickle& pickle) && {
    budget_.Grant(pickle);
    const PickleRef root = pickle.root();
    const PickleRef version = root.Attribute("version");
    if (!version.is(PickleKind::kNone) &&
        !absl::StartsWith(version.text(), "1.")) {
      return absl::UnimplementedError(absl::StrCat(
          "it has version ", Quote(version.text()), "; expected 1.x"));
    }
    const PickleRef entries = AsDict(root.Attribute("state_dict_metadata"));
    const PickleRef places = AsDict(root.Attribute("storage_data"));
    if (!entries.is(PickleKind::kDict) || !places.is(PickleKind::kDict)) {
      return Damaged(
          "it lacks state_dict_metadata or storage_data, so it is not the "
          "metadata of a distributed checkpoint");
    }
    for (size_t i = 0; i < entries.size(); i += 2) {
      SHARDKIT_RETURN_IF_ERROR(
          About(entries[i].text(), AddEntry(entries[i], entries[i + 1])));
    }
    for (size_t i = 0; i < places.size(); i += 2) {
      const absl::string_view name = places[i].Attribute("fqn").text();
      SHARDKIT_RETURN_IF_ERROR(About(
          name, Place(name, places[i].Attribute("offset"), places[i + 1])));
    }
    for (const auto& [name, entry] : metadata_.entries) {
      SHARDKIT_RETURN_IF_ERROR(About(name, CheckPlaced(entry)));
    }
    metadata_.checksum = Checksum(pickle.bytes());
    return std::move(metadata_);
  }

 private:
  static absl::Status About(absl::string_view name, const absl::Status& error) {
    return error.ok() ? error : Annotate(error, "entry ", Quote(name));
  }

  absl::Status Spend(size_t text_bytes) {
    return budget_.Spend(VisitBudget::kVisitCost +
                         static_cast<int64_t>(text_bytes));
  }

  absl::Status AddEntry(PickleRef name, PickleRef object) {
    SHARDKIT_RETURN_IF_ERROR(Spend(name.text().size()));
    const auto [place, is_new] =
        metadata_.entries.try_emplace(std::string(name.text()));
    if (!name.is(PickleKind::kString) || !is_new)
      return Damaged("its name is repeated, or is not a string");
    DcpEntry& entry = place->second;
    if (object.callee().name() == "BytesStorageMetadata") {
      entry.chunks.emplace_back();
      return absl::OkStatus();
    }
    entry.is_tensor = true;
    const PickleRef properties = object.Attribute("properties");
    const PickleRef dtype = properties.state().is(PickleKind::kTuple)
                                ? properties.state()[0]
                                : properties.Attribute("dtype");
    const std::optional<Dims> sizes = TorchDims(object.Attribute("size"));
    const PickleRef chunks = object.Attribute("chunks");
    if (!dtype.is(PickleKind::kGlobal) || !sizes || !chunks.is_sequence())
      return Damaged("expected a dtype, a size and a list of chunks");
    const std::optional<DType> known = TorchDType(dtype);
    if (!known) {
      entry.unsupported = "a tensor of " + GlobalName(dtype);
      return absl::OkStatus();
    }
    entry.dtype = *known;
    SHARDKIT_ASSIGN_OR_RETURN(entry.shape, StoredShape(*known, *sizes));
    SHARDKIT_RETURN_IF_ERROR(
        Spend(chunks.size() * (sizeof(DcpChunk) + 16 * sizes->size())));
    entry.chunks.reserve(chunks.size());
    for (size_t i = 0; i < chunks.size(); ++i)
      SHARDKIT_RETURN_IF_ERROR(AddChunk(chunks[i], entry));
    std::sort(entry.chunks.begin(), entry.chunks.end(),
              [](const DcpChunk& a, const DcpChunk& b) {
                return a.box.offsets < b.box.offsets;
              });
    return absl::OkStatus();
  }

  static absl::Status AddChunk(PickleRef chunk, DcpEntry& entry) {
    std::optional<Dims> offsets = TorchDims(chunk.Attribute("offsets"));
    std::optional<Dims> sizes = TorchDims(chunk.Attribute("sizes"));
    const size_t ndim = entry.shape.dims().size();
    if (!offsets || !sizes || offsets->size() != ndim || sizes->size() != ndim)
      return Damaged("a chunk does not have ", ndim, " offsets and sizes");
    Box box = {*std::move(offsets), *std::move(sizes)};
    if (box.empty()) return absl::OkStatus();
    if (Intersect(box, Box::Whole(entry.shape)) != box) {
      return Damaged("the chunk ", box.ToString(), " exceeds its shape ",
                     entry.shape.ToString());
    }
    entry.chunks.push_back({std::move(box)});
    return absl::OkStatus();
  }

  // Takes in one item of storage_data.
  absl::Status Place(absl::string_view name, PickleRef offsets,
                     PickleRef info) {
    const absl::string_view path = info.Attribute("relative_path").text();
    SHARDKIT_RETURN_IF_ERROR(Spend(name.size() + path.size()));
    const Interval range = {info.Attribute("offset").integer().value_or(-1),
                            info.Attribute("length").integer().value_or(-1)};
    int64_t end = 0;
    if (range.offset < 0 || range.size < 0 ||
        __builtin_add_overflow(range.offset, range.size, &end)) {
      return Damaged("its offset or length in its file is malformed");
    }
    if (const PickleRef transforms = info.Attribute("transform_descriptors");
        transforms.size() > 0) {
      return absl::UnimplementedError(absl::StrCat(
          "it is encoded with ", Quote(transforms[0].text()),
          "; save it with no extension in PyTorch's FileSystemWriter"));
    }
    SHARDKIT_ASSIGN_OR_RETURN(const size_t number, FileNumber(path));
    if (DcpFile& file = metadata_.files[number]; end >= file.bytes) {
      file.bytes = end;
      file.last_entry.assign(name.data(), name.size());
    }

    const auto found = metadata_.entries.find(name);
    if (found == metadata_.entries.end()) return absl::OkStatus();
    std::vector<DcpChunk>& chunks = found->second.chunks;
    Dims key;
    if (const auto dims = TorchDims(offsets)) key = *dims;
    const auto chunk = std::partition_point(
        chunks.begin(), chunks.end(),
        [&](const DcpChunk& other) { return other.box.offsets < key; });
    if (chunk != chunks.end() && chunk->box.offsets == key) {
      chunk->file = number;
      chunk->archive = range;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> FileNumber(absl::string_view path) {
    const auto [place, is_new] = numbers_.try_emplace(path, numbers_.size());
    if (!is_new) return place->second;
    if (!StaysInside(path)) {
      return Damaged("it is said to be in ", Quote(path),
                     ", which is outside the directory");
    }
    metadata_.files.emplace_back().name = std::string(path);
    return place->second;
  }

  static absl::Status CheckPlaced(const DcpEntry& entry) {
    for (const DcpChunk& chunk : entry.chunks) {
      if (chunk.archive.size == 0) {
        return Damaged("no file is given for the chunk ", chunk.box.ToString(),
                       ", or it overlaps another");
      }
      // An archive is longer than the elements in it.
      if (entry.is_tensor &&
          chunk.archive.size ==
              chunk.box.num_elements() * (BitWidth(entry.dtype) / 8)) {
        return absl::UnimplementedError(
            "it was saved with serialization_format=SAFETENSORS; save it in "
            "the default format, or with HuggingFaceStorageWriter");
      }
    }
    return absl::OkStatus();
  }

  VisitBudget budget_;
  DcpMetadata metadata_;
  std::map<absl::string_view, size_t> numbers_;  // Of the files.
};

}  // namespace

absl::StatusOr<DcpMetadata> ReadDcpMetadata(const InputFile& file) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const Pickle pickle,
      Pickle::Parse(FilePart(file), {0, file.size()}, kMaxDcpMetadataMemory));
  return DcpMetadataReader().Run(pickle);
}

}  // namespace shardkit::internal
