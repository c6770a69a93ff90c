#include "shardkit/shard/checkpoint/view/mapped_reader.h"

#include <algorithm>
#include <cstddef>
#include <tuple>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/mapping/apply.h"
#include "shardkit/shard/spec/box_index.h"
#include "shardkit/tensor/copy.h"

namespace shardkit::internal {
namespace {

// A slab of a source that is cast while it is still in the cache.
constexpr int64_t kCachedSlabBytes = 256 << 10;

// A slab of a transposed result is a few columns of its source, so each one
// costs a pass over that source.
constexpr int64_t kTransposedSlabBytes = 16 << 20;

// A piece with gaps is cut into at most so many parts, of at least this size.
constexpr int64_t kMaxGaplessParts = 4096;
constexpr int64_t kMinGaplessBytes = 16 << 10;

// Whether neighbours in the source's rows are no neighbours in the result's.
bool Transposes(const MappedPiece& piece) {
  if (piece.axes.size() < 2) return false;
  const MappedPiece::Axis& last = piece.axes.back();
  return std::any_of(
      piece.axes.begin(), piece.axes.end(), [&](const MappedPiece::Axis& axis) {
        return std::pair(-axis.dim[kInResult], axis.step[kInResult]) <
               std::pair(-last.dim[kInResult], last.step[kInResult]);
      });
}

// Cuts a piece that has gaps in its source, such as half of each head's rows,
// into parts of at least `min_elements`, so that the gaps need not be read.
void CutAtGaps(MappedPiece piece, int64_t min_elements,
               std::vector<MappedPiece>& parts) {
  if (piece.IsBox(kInSource) ||
      piece.num_elements() / piece.axes[0].size < min_elements) {
    parts.push_back(std::move(piece));
    return;
  }
  for (int64_t i = 0; i < piece.axes[0].size; ++i) {
    CutAtGaps(piece.Narrow(0, i, 1), min_elements, parts);
  }
}

BoxIndex IndexOfBoxes(absl::Span<const Box> boxes) {
  std::vector<const Box*> pointers;
  pointers.reserve(boxes.size());
  for (const Box& box : boxes) pointers.push_back(&box);
  return BoxIndex(std::move(pointers));
}

// Disjoint boxes around all these: each once if that is enough, or else one.
std::vector<Box> MergeOverlapping(std::vector<Box> boxes) {
  std::sort(boxes.begin(), boxes.end(), [](const Box& a, const Box& b) {
    return std::tie(a.offsets, a.sizes) < std::tie(b.offsets, b.sizes);
  });
  boxes.erase(std::unique(boxes.begin(), boxes.end()), boxes.end());
  if (!IndexOfBoxes(boxes).FindOverlap()) return boxes;
  return {BoundsOf(boxes)};
}

}  // namespace

// A piece that lies wholly in a part.
struct MappedReader::Transfer {
  MappedPiece piece;
  const ReadPart* part;
};

absl::Status MappedReader::Read(absl::Span<const ReadPart> parts,
                                const std::set<std::string>& skipped) {
  std::vector<Need> needs;
  for (const ReadPart& part : parts) {
    if (part.box.empty()) continue;
    const LoweredTensor& tensor = lowered_.results.at(*part.name);
    SHARDKIT_RETURN_IF_ERROR(
        Annotate(FillPadding(tensor, part.out, part.box.offsets), "tensor ",
                 Quote(*part.name)));
    for (const MappedPiece& piece : tensor.pieces) {
      if (Overlaps(piece.Bounds(kInResult), part.box))
        needs.push_back({&piece, &part});
    }
  }
  SHARDKIT_RETURN_IF_ERROR(ReadNeeds(std::move(needs), skipped));
  for (const ReadPart& part : parts) {
    SHARDKIT_RETURN_IF_ERROR(
        CheckCopies(lowered_.results.at(*part.name), part));
  }
  return absl::OkStatus();
}

absl::Status MappedReader::ReadNeeds(std::vector<Need> needs,
                                     const std::set<std::string>& skipped) {
  std::sort(needs.begin(), needs.end(), [](const Need& a, const Need& b) {
    return std::tie(a.piece->source, a.part) <
           std::tie(b.piece->source, b.part);
  });
  std::vector<MappedPiece> clipped, gapless;
  std::vector<Transfer> transfers;
  for (auto need = needs.begin(); need != needs.end();) {
    const int id = need->piece->source;
    const LoweredMapping::Source& source = lowered_.sources[id];
    transfers.clear();
    for (; need != needs.end() && need->piece->source == id; ++need) {
      clipped.clear();
      gapless.clear();
      ClipPiece(*need->piece, kInResult, need->part->box, clipped);
      for (MappedPiece& piece : clipped) {
        const int64_t least =
            std::max(kMinGaplessBytes * 8 / BitWidth(source.type.dtype),
                     piece.num_elements() / kMaxGaplessParts);
        CutAtGaps(std::move(piece), least, gapless);
      }
      for (MappedPiece& piece : gapless)
        transfers.push_back({std::move(piece), need->part});
    }
    if (transfers.empty() || skipped.count(source.name) > 0) continue;
    SHARDKIT_RETURN_IF_ERROR(ReadSource(source, transfers));
  }
  return absl::OkStatus();
}

// Reads nothing, and returns false, unless each piece is a box of the source
// whose place in the result can be seen as that same box.
absl::StatusOr<bool> MappedReader::TryReadingInPlace(
    const LoweredMapping::Source& source,
    absl::Span<const Transfer> transfers) {
  std::vector<ReadPart> reads;
  for (const auto& [piece, part] : transfers) {
    if (part->out.dtype() != source.type.dtype || !piece.via.empty() ||
        !piece.IsBox(kInSource) || Transposes(piece)) {
      return false;
    }
    const Box bounds = piece.Bounds(kInSource);
    absl::StatusOr<TensorView> out =
        ViewOfPiece(piece, kInResult, part->out, part->box.offsets);
    if (out.ok()) out = out->Reshape(bounds.sizes);
    if (absl::IsInvalidArgument(out.status())) return false;
    if (!out.ok()) return out.status();
    reads.push_back({&source.name, bounds, *std::move(out)});
  }
  SHARDKIT_RETURN_IF_ERROR(sources_->Read(reads));
  return true;
}

absl::Status MappedReader::ReadSource(const LoweredMapping::Source& source,
                                      absl::Span<const Transfer> transfers) {
  std::vector<Box> bounds;
  SlabUse use = {kCachedSlabBytes};
  for (const auto& [piece, part] : transfers) {
    bounds.push_back(piece.Bounds(kInSource));
    // A transpose needs many rows at once, and a device few large copies.
    use.for_device |= part->out.device().is_cuda();
    if (Transposes(piece) || use.for_device) use.bytes = kSlabBytes;
  }
  const BoxIndex index = IndexOfBoxes(bounds);
  const bool disjoint = !index.FindOverlap();
  if (disjoint) {
    SHARDKIT_ASSIGN_OR_RETURN(const bool done,
                              TryReadingInPlace(source, transfers));
    if (done) return absl::OkStatus();
  }
  const auto spread = [&](size_t, const Box& slab,
                          const ConstTensorView& data) {
    absl::Status status;
    index.ForEachOverlap(slab, [&](int i) {
      if (!status.ok()) return;
      const ReadPart& part = *transfers[i].part;
      status = CopyPiece(transfers[i].piece, data, slab.offsets, part.out,
                         part.box.offsets);
      if (!status.ok()) status = Annotate(status, "tensor ", Quote(*part.name));
    });
    return status;
  };
  if (sources_->SlabBytesOf(source.name) > kSlabBytes) {
    use.bytes = sources_->SlabBytesOf(source.name);
  }
  return sources_->ForEachSlab(
      source.name, disjoint ? bounds : MergeOverlapping(bounds), spread, use);
}

// Makes the part again from each further copy of the tensor, and compares.
absl::Status MappedReader::CheckCopies(const LoweredTensor& tensor,
                                       const ReadPart& part) {
  for (const LoweredTensor::Copy& copy : tensor.copies) {
    const auto read = [&](absl::Span<const Box> slabs,
                          absl::Span<const TensorView> outs) {
      const ReadPart slab = {part.name, slabs.front(), outs.front()};
      std::vector<Need> needs;
      needs.reserve(copy.pieces.size());
      for (const MappedPiece& piece : copy.pieces)
        needs.push_back({&piece, &slab});
      return ReadNeeds(std::move(needs), {});
    };
    const auto compare = [&](size_t, const Box& slab,
                             const ConstTensorView& again) -> absl::Status {
      SHARDKIT_ASSIGN_OR_RETURN(
          ConstTensorView first,
          part.out.Slice(RelativeTo(slab, part.box.offsets)));
      Tensor on_host;
      if (!first.device().is_cpu()) {
        SHARDKIT_ASSIGN_OR_RETURN(on_host, Clone(first, Device()));
        first = on_host;
      }
      return CheckCopy(*part.name, tensor, copy, first, again);
    };
    SHARDKIT_RETURN_IF_ERROR(
        StreamSlabs(*part.name, tensor.type.dtype, {part.box},
                    {SlabBytesOf(*part.name) / 4}, copy_slab_, read, compare));
  }
  return absl::OkStatus();
}

absl::Status MappedReader::ReadSlab(const std::string& name, const Box& slab,
                                    const TensorView& out) {
  return Read({{&name, slab, out}}, {});
}

absl::Status MappedReader::ForEachSlab(const std::string& name,
                                       absl::Span<const Box> boxes,
                                       ConsumeSlab consume, SlabUse use) {
  const auto read = [&](absl::Span<const Box> slabs,
                        absl::Span<const TensorView> outs) {
    std::vector<ReadPart> parts;
    parts.reserve(slabs.size());
    for (size_t i = 0; i < slabs.size(); ++i)
      parts.push_back({&name, slabs[i], outs[i]});
    return Read(parts, {});
  };
  return StreamSlabs(name, lowered_.results.at(name).type.dtype, boxes, use,
                     result_slab_, read, consume);
}

int64_t MappedReader::SlabBytesOf(const std::string& name) const {
  const std::vector<MappedPiece>& pieces = lowered_.results.at(name).pieces;
  return std::any_of(pieces.begin(), pieces.end(), Transposes)
             ? kTransposedSlabBytes
             : kSlabBytes;
}

}  // namespace shardkit::internal
