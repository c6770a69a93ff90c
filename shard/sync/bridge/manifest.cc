#include "shardkit/shard/sync/bridge/manifest.h"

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

absl::StatusOr<Layout> ReadLayout(MetadataReader& reader, int first_rank) {
  const auto read_rank = [&] {
    return GlobalRank(first_rank + static_cast<int>(reader.Int()));
  };
  Tiling tiling;
  SHARDKIT_ASSIGN_OR_RETURN(tiling.shape, Shape::Create(reader.Ints()));
  reader.Read(tiling.addends, tiling.op, tiling.divisor);
  tiling.tiles.resize(reader.Int());
  for (auto& [box, first_holder, num_holders] : tiling.tiles) {
    box = {reader.Ints(), reader.Ints()};
    reader.Read(first_holder, num_holders);
  }
  for (int64_t count = reader.Int(); count > 0; --count) {
    tiling.holders.push_back(
        {read_rank(), static_cast<int>(reader.Int()), reader.Ints()});
  }
  for (int64_t count = reader.Int(); count > 0; --count) {
    const GlobalRank rank = read_rank();
    SHARDKIT_ASSIGN_OR_RETURN(Shape shape, Shape::Create(reader.Ints()));
    tiling.locals.push_back({rank, std::move(shape), Device()});
  }
  return Layout(std::move(tiling));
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

void ReadPieces(MetadataReader& reader, ListedTensor& tensor) {
  for (auto* pieces : {&tensor.pieces, &tensor.padding}) {
    pieces->resize(reader.Int());
    for (MappedPiece& piece : *pieces) {
      reader.Read(piece.source);
      piece.axes.resize(reader.Int());
      piece.via.resize(reader.Int());
      for (Dims& origin : piece.origin) origin = reader.Ints();
      for (auto& [size, dim, step] : piece.axes)
        reader.Read(size, dim[0], dim[1], step[0], step[1]);
      for (DType& dtype : piece.via) reader.Read(dtype);
    }
  }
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

absl::StatusOr<Manifest> DecodeManifest(absl::string_view text,
                                        int first_rank) {
  Manifest manifest;
  std::vector<Layout> layouts;
  for (MetadataReader reader(text); !reader.done();) {
    const std::string name(reader.Text());
    DType dtype{};
    int first_name = 0;
    size_t layout = 0;
    reader.Read(dtype, first_name, layout);
    if (layout == layouts.size()) {
      SHARDKIT_ASSIGN_OR_RETURN(Layout next, ReadLayout(reader, first_rank));
      layouts.push_back(std::move(next));
    }
    manifest.push_back({name, dtype, layouts.at(layout), first_name});
    ReadPieces(reader, manifest.back());
  }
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
