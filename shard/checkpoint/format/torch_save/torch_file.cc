#include "shardkit/shard/checkpoint/format/torch_save/torch_file.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/zip/zip_archive.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

enum class TorchLayout { kOther, kZip, kLegacy, kTar };

absl::StatusOr<TorchLayout> LayoutOf(const FilePart& part) {
  constexpr int64_t kSniffed = 24;
  SHARDKIT_ASSIGN_OR_RETURN(const std::string start,
                            part.Read(0, std::min(part.size(), kSniffed)));
  // The length that starts a safetensors file can look like any signature.
  if (start.size() > 8 && start[8] == '{') return TorchLayout::kOther;
  if (absl::StartsWith(start, "PK\3\4")) return TorchLayout::kZip;
  if (absl::StartsWith(start, "\x80") &&
      absl::StrContains(start, "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8")) {
    return TorchLayout::kLegacy;
  }
  // The first member of the oldest format, or the header that precedes it.
  const bool is_tar = absl::StartsWith(start, "././@PaxHeader") ||
                      absl::StartsWith(start, "sys_info");
  return is_tar ? TorchLayout::kTar : TorchLayout::kOther;
}

// The records of an archive lie in one folder of any name.
class TorchZip {
 public:
  static absl::StatusOr<TorchZip> Open(FilePart& part) {
    SHARDKIT_ASSIGN_OR_RETURN(ZipArchive archive, ZipArchive::Open(part));
    for (const auto& [name, record] : archive.records()) {
      std::string folder = name.substr(0, name.find('/') + 1);
      if (name.compare(folder.size(), name.npos, "data.pkl") != 0) continue;
      TorchZip zip(part, std::move(archive), std::move(folder));
      SHARDKIT_RETURN_IF_ERROR(zip.CheckSupported());
      return zip;
    }
    return Invalid(
        "this is a zip archive with no data.pkl, so torch.save did not write "
        "it; if it holds a checkpoint, unpack it");
  }

  const std::string& checksum() const { return archive_.checksum(); }

  absl::StatusOr<Pickle> ReadPickle() const {
    SHARDKIT_ASSIGN_OR_RETURN(const Interval range,
                              archive_.Locate(folder_ + "data.pkl"));
    return Pickle::Parse(*part_, range, kMaxTorchPickleMemory);
  }

  // As a FindStorage.
  absl::StatusOr<int64_t> operator()(const TorchStorage& storage) const {
    SHARDKIT_ASSIGN_OR_RETURN(
        const Interval data,
        archive_.Locate(absl::StrCat(folder_, "data/", storage.key)));
    if (data.size == storage.bytes) return part_->start() + data.offset;
    return Damaged("its storage ", Quote(storage.key), " has ", data.size,
                   " bytes; expected ", storage.bytes);
  }

 private:
  TorchZip(const FilePart& part, ZipArchive archive, std::string folder)
      : part_(&part),
        archive_(std::move(archive)),
        folder_(std::move(folder)) {}

  absl::Status CheckSupported() const {
    if (archive_.records().count(folder_ + "constants.pkl") > 0) {
      return absl::UnimplementedError(
          "this is a TorchScript program; save "
          "torch.jit.load(path).state_dict() with torch.save");
    }
    const std::string name = folder_ + "byteorder";
    if (archive_.records().count(name) == 0) return absl::OkStatus();
    SHARDKIT_ASSIGN_OR_RETURN(const Interval range, archive_.Locate(name));
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::string order,
        part_->Read(range.offset, std::min<int64_t>(range.size, 16)));
    if (order == "little") return absl::OkStatus();
    if (order != "big") return Damaged("its byte order is ", Quote(order));
    return absl::UnimplementedError(
        "its data is big-endian; load it and save it again with PyTorch on a "
        "little-endian machine");
  }

  const FilePart* part_;
  ZipArchive archive_;
  std::string folder_;  // Empty, or ends in a slash.
};

// Where each storage of a legacy file lies. They start at `at`, in the order of
// `keys`, each after a count of its elements. Only the ids in the object's
// pickle say how wide those are.
absl::StatusOr<std::map<absl::string_view, Interval>> LocateLegacyStorages(
    const FilePart& part, int64_t at, const Pickle& object, PickleRef keys) {
  std::map<absl::string_view, TorchStorage> storages;
  for (const PickleRef id : object.PersistentIds()) {
    if (!IsTorchStorage(id)) continue;
    SHARDKIT_ASSIGN_OR_RETURN(const TorchStorage storage, ReadTorchStorage(id));
    if (storage.bytes < 0) {
      return absl::UnimplementedError(absl::StrCat(
          "it has a ", GlobalName(id[0][1]), ", whose size is not known; load ",
          "it and save it again with PyTorch, in the default format"));
    }
    storages.emplace(storage.key, storage);
  }
  std::map<absl::string_view, Interval> places;
  for (size_t i = 0; i < keys.size(); ++i) {
    const absl::string_view key = keys[i].text();
    const auto locate = [&]() -> absl::Status {
      const auto found = storages.find(key);
      if (found == storages.end()) return Damaged("nothing refers to it");
      const TorchStorage& storage = found->second;
      SHARDKIT_ASSIGN_OR_RETURN(const std::string header, part.Read(at, 8));
      const uint64_t count = LittleEndianAt(header, 0, 8);
      if (count != static_cast<uint64_t>(storage.count))
        return Damaged("it has ", count, " elements; expected ", storage.count);
      SHARDKIT_RETURN_IF_ERROR(part.CheckHas(at + 8, storage.bytes));
      places[key] = {at + 8, storage.bytes};
      at += 8 + storage.bytes;
      return absl::OkStatus();
    };
    if (const absl::Status status = locate(); !status.ok())
      return Annotate(status, "storage ", Quote(key));
  }
  return places;
}

absl::StatusOr<TorchFile> ReadLegacyFile(
    const FilePart& part, const std::optional<std::string>& root_name,
    VisitBudget& budget) {
  constexpr int64_t kLegacyVersion = 1001;
  int64_t at = 0;
  const auto next = [&] {
    absl::StatusOr<Pickle> pickle =
        Pickle::Parse(part, {at, part.size() - at}, kMaxTorchPickleMemory);
    if (pickle.ok()) at += static_cast<int64_t>(pickle->bytes().size());
    return pickle;
  };
  SHARDKIT_RETURN_IF_ERROR(next().status());  // The signature.
  SHARDKIT_ASSIGN_OR_RETURN(const Pickle version, next());
  if (version.root().integer() != kLegacyVersion)
    return Damaged("its second pickle is not the version ", kLegacyVersion);
  SHARDKIT_RETURN_IF_ERROR(next().status());  // About the machine.
  SHARDKIT_ASSIGN_OR_RETURN(const Pickle object, next());
  SHARDKIT_ASSIGN_OR_RETURN(const Pickle keys, next());
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto places, LocateLegacyStorages(part, at, object, keys.root()));
  const auto find =
      [&](const TorchStorage& storage) -> absl::StatusOr<int64_t> {
    const auto found = places.find(storage.key);
    if (found != places.end() && found->second.size == storage.bytes)
      return part.start() + found->second.offset;
    return Damaged("the file has no storage ", Quote(storage.key), " of ",
                   storage.bytes, " bytes");
  };
  SHARDKIT_ASSIGN_OR_RETURN(TorchState state,
                            ListTorchState(object, root_name, find, budget));
  return TorchFile{std::move(state), Checksum(object.bytes())};
}

}  // namespace

absl::StatusOr<bool> IsTorchFile(const InputFile& file) {
  SHARDKIT_ASSIGN_OR_RETURN(const TorchLayout layout, LayoutOf(FilePart(file)));
  return layout != TorchLayout::kOther;
}

absl::StatusOr<TorchFile> ReadTorchFile(
    FilePart part, const std::optional<std::string>& root_name,
    VisitBudget& budget) {
  SHARDKIT_ASSIGN_OR_RETURN(const TorchLayout layout, LayoutOf(part));
  if (layout == TorchLayout::kLegacy)
    return ReadLegacyFile(part, root_name, budget);
  if (layout == TorchLayout::kTar) {
    return absl::UnimplementedError(
        "this is a tar archive, as the first versions of PyTorch wrote; load "
        "it and save it again with PyTorch, or else unpack it");
  }
  SHARDKIT_ASSIGN_OR_RETURN(const TorchZip zip, TorchZip::Open(part));
  SHARDKIT_ASSIGN_OR_RETURN(const Pickle pickle, zip.ReadPickle());
  SHARDKIT_ASSIGN_OR_RETURN(TorchState state,
                            ListTorchState(pickle, root_name, zip, budget));
  return TorchFile{std::move(state),
                   Checksum(zip.checksum() + Checksum(pickle.bytes()))};
}

absl::StatusOr<TorchTensor> ReadTorchChunk(FilePart part) {
  SHARDKIT_ASSIGN_OR_RETURN(const TorchZip zip, TorchZip::Open(part));
  SHARDKIT_ASSIGN_OR_RETURN(const Pickle pickle, zip.ReadPickle());
  if (!IsTorchTensor(pickle.root())) return Damaged("it is not a tensor");
  return ReadTorchTensor(pickle.root(), zip);
}

}  // namespace shardkit::internal
