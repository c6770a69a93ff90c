#include "shardkit/shard/sync/bridge/manifest.h"

#include <algorithm>
#include <map>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/mapping/placed_mapping.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

void AppendTiling(std::string& text, const Tiling& tiling,
                  const Communicator& group) {
  AppendDims(text, tiling.shape.dims());
  AppendInts(text, tiling.addends, tiling.op, tiling.divisor,
             tiling.tiles.size());
  for (const auto& [box, first_holder, num_holders] : tiling.tiles) {
    AppendDims(text, box.offsets);
    AppendDims(text, box.sizes);
    AppendInts(text, first_holder, num_holders);
  }
  AppendInts(text, tiling.holders.size());
  for (const Holder& holder : tiling.holders) {
    AppendInts(text, *group.IndexOf(holder.rank), holder.local);
    AppendDims(text, holder.local_offsets);
  }
  AppendInts(text, tiling.locals.size());
  for (const LocalTensor& local : tiling.locals) {
    AppendInts(text, *group.IndexOf(local.rank));
    AppendDims(text, local.shape.dims());
  }
}

DType ReadDType(MetadataReader& reader) {
  return static_cast<DType>(reader.Below(AllDTypes().size()));
}

Dims ReadPoint(MetadataReader& reader, const Shape& within) {
  Dims point = reader.Ints();
  reader.Require(static_cast<int>(point.size()) == within.ndim());
  return point;
}

Shape ReadShape(MetadataReader& reader) {
  absl::StatusOr<Shape> shape = Shape::Create(reader.Ints());
  reader.Require(shape.ok());
  return shape.ok() ? *std::move(shape) : Shape();
}

Tiling ReadTiling(MetadataReader& reader, int first_rank, int ranks) {
  const auto read_rank = [&] {
    return GlobalRank(first_rank + static_cast<int>(reader.Below(ranks)));
  };
  Tiling tiling;
  tiling.shape = ReadShape(reader);
  reader.Read(tiling.addends, tiling.op, tiling.divisor);
  reader.Require(tiling.addends > 0 && tiling.op <= ReduceOp::kBitXor &&
                 tiling.divisor > 0);
  tiling.tiles.resize(reader.Count());
  for (auto& [box, first_holder, num_holders] : tiling.tiles) {
    box = {ReadPoint(reader, tiling.shape), ReadPoint(reader, tiling.shape)};
    reader.Read(first_holder, num_holders);
  }
  tiling.holders.resize(reader.Count());
  for (Holder& holder : tiling.holders) {
    // Its local tensor is among those that follow.
    holder = {read_rank(), static_cast<int>(reader.Count()), reader.Ints()};
  }
  tiling.locals.resize(reader.Count());
  for (LocalTensor& local : tiling.locals)
    local = {read_rank(), ReadShape(reader), Device()};
  const auto holders = static_cast<int64_t>(tiling.holders.size());
  for (const auto& [box, first_holder, num_holders] : tiling.tiles) {
    reader.Require(first_holder >= 0 && num_holders >= 0 &&
                   num_holders <= holders - first_holder);
  }
  return tiling;
}

std::string EncodePieces(const ListedTensor& tensor) {
  std::string text;
  for (const auto* pieces : {&tensor.pieces, &tensor.padding}) {
    AppendInts(text, pieces->size());
    for (const MappedPiece& piece : *pieces) {
      AppendInts(text, piece.source, piece.axes.size(), piece.via.size());
      for (const Dims& origin : piece.origin) AppendDims(text, origin);
      for (const auto& [size, dim, step] : piece.axes)
        AppendInts(text, size, dim[0], dim[1], step[0], step[1]);
      for (const DType dtype : piece.via) AppendInts(text, dtype);
    }
  }
  return text;
}

std::vector<MappedPiece> ReadPieces(MetadataReader& reader) {
  std::vector<MappedPiece> pieces(reader.Count());
  for (MappedPiece& piece : pieces) {
    reader.Read(piece.source);
    piece.axes.resize(reader.Below(Shape::kMaxDims));
    piece.via.resize(reader.Count());
    for (Dims& origin : piece.origin) origin = reader.Ints();
    for (auto& [size, dim, step] : piece.axes)
      reader.Read(size, dim[0], dim[1], step[0], step[1]);
    for (DType& dtype : piece.via) dtype = ReadDType(reader);
  }
  return pieces;
}

bool HasDimensionsOf(const MappedPiece& piece, PieceSide side,
                     const ListedTensor& tensor) {
  const int ndim = tensor.layout.shape().ndim();
  return static_cast<int>(piece.origin[side].size()) == ndim &&
         std::all_of(piece.axes.begin(), piece.axes.end(), [&](const auto& a) {
           return a.dim[side] >= 0 && a.dim[side] < ndim;
         });
}

// Whether the pieces name only sources and dimensions that exist.
bool PiecesFit(const ListedTensor& tensor, const Manifest& sources) {
  const auto fits_result = [&](const MappedPiece& piece) {
    return HasDimensionsOf(piece, kInResult, tensor);
  };
  const auto fits_both = [&](const MappedPiece& piece) {
    return fits_result(piece) &&
           static_cast<size_t>(piece.source) < sources.size() &&
           HasDimensionsOf(piece, kInSource, sources[piece.source]);
  };
  return std::all_of(tensor.pieces.begin(), tensor.pieces.end(), fits_both) &&
         std::all_of(tensor.padding.begin(), tensor.padding.end(), fits_result);
}

Plan::PlacedDict PlacedDictOf(const Manifest& manifest) {
  Plan::PlacedDict placed;
  for (const ListedTensor& tensor : manifest) {
    placed.emplace_hint(placed.end(), tensor.name,
                        Plan::Placed{tensor.dtype, tensor.layout});
  }
  return placed;
}

}  // namespace

// Each layout is written where it is first used, and has a number after that. A
// model's layers share theirs, and they grow with the ranks.
std::string EncodeManifest(const Manifest& manifest,
                           const Communicator& group) {
  std::string text;
  std::map<const Tiling*, size_t> known;
  std::map<std::string, size_t> numbers;
  for (const ListedTensor& tensor : manifest) {
    AppendText(text, tensor.name);
    AppendInts(text, tensor.dtype, tensor.first_name);
    const Tiling& tiling = tensor.layout.tiling();
    if (const auto found = known.find(&tiling); found != known.end()) {
      AppendInts(text, found->second);
    } else {
      std::string written;
      AppendTiling(written, tiling, group);
      const auto [entry, is_new] =
          numbers.try_emplace(std::move(written), numbers.size());
      AppendInts(text, known[&tiling] = entry->second);
      if (is_new) text += entry->first;
    }
    text += EncodePieces(tensor);
  }
  return text;
}

absl::StatusOr<Manifest> DecodeManifest(absl::string_view text, int first_rank,
                                        int ranks, const Manifest& sources) {
  Manifest manifest;
  std::vector<Layout> layouts;
  MetadataReader reader(text);
  while (!reader.done()) {
    const std::string name(reader.Text());
    const DType dtype = ReadDType(reader);
    const auto first_name = static_cast<int>(reader.Below(manifest.size() + 1));
    const size_t layout = reader.Below(layouts.size() + 1);
    if (layout == layouts.size()) {
      Tiling tiling = ReadTiling(reader, first_rank, ranks);
      if (reader.damaged()) break;
      layouts.emplace_back(std::move(tiling));
    }
    manifest.push_back({name, dtype, layouts[layout], first_name,
                        ReadPieces(reader), ReadPieces(reader)});
    reader.Require(PiecesFit(manifest.back(), sources));
  }
  if (reader.damaged())
    return absl::DataLossError("the other job's list of tensors is damaged");
  return manifest;
}

absl::StatusOr<Manifest> ResolveTargets(const Mapping& mapping,
                                        const Manifest& sources,
                                        Manifest targets) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto placed,
      PlaceForwards(mapping, PlacedDictOf(sources), PlacedDictOf(targets)));
  for (size_t i = 0; i < targets.size(); ++i) {
    const MappedMoves::Target& made = placed->moves.targets[i];
    ListedTensor& target = targets[i];
    target.pieces.assign(made.pieces.begin(), made.pieces.end());
    target.padding.assign(made.padding.begin(), made.padding.end());
    for (MappedPiece& piece : target.pieces)
      piece.source = sources[piece.source].first_name;
    const ListedTensor& first = targets[target.first_name];
    if (&first != &target && EncodePieces(first) != EncodePieces(target)) {
      return Invalid(Quote(first.name), " and ", Quote(target.name),
                     " are one tensor in the engine, but not in the trainer; "
                     "subscribe to only one of them");
    }
  }
  return targets;
}

}  // namespace shardkit::internal
