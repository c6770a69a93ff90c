#include "shardkit/shard/internal/describe.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

// Also makes it the subject of the facts that follow.
void DescribeTensor(Signature& signature, absl::string_view name, DType dtype,
                    const Shape& shape) {
  signature.SetSubject("");
  signature.Mix(name);
  if (signature.wants_text()) {
    const std::string label = TensorLabel(name);
    signature.Explain("the tensors", label.empty() ? "one unnamed" : label);
    signature.SetSubject(label);
  }
  signature.Add("the dtype", DTypeName(dtype));
  signature.Add("the shape", shape.dims());
}

}  // namespace

void DescribeLayout(Signature& signature, absl::string_view what,
                    const Layout& layout) {
  const Tiling& tiling = layout.tiling();
  signature.Mix({tiling.addends, static_cast<int64_t>(tiling.op),
                 tiling.divisor, static_cast<int64_t>(tiling.tiles.size())});
  if (signature.wants_text()) {
    signature.Explain(what, tiling.addends == 1
                                ? "no addends"
                                : absl::StrCat(tiling.addends, " addends (",
                                               ReduceOpName(tiling.op),
                                               ", over ", tiling.divisor, ")"));
  }
  for (const Tile& tile : tiling.tiles) {
    signature.Mix(tile.box.offsets);
    signature.Mix(tile.box.sizes);
    signature.Mix(tile.num_holders);
    for (const Holder& holder : tiling.HoldersOf(tile)) {
      signature.Mix(holder.rank.value());
      if (!signature.wants_text()) continue;
      signature.Explain(what, absl::StrCat(tile.box.ToString(), " on rank ",
                                           holder.rank.value()));
    }
  }
  // The tiles leave out empty shards and devices. Neither changes what moves,
  // but every rank must end with the same metadata.
  for (const LocalTensor& local : tiling.locals) {
    signature.Mix(local.rank.value());
    signature.Mix(local.shape.dims());
    const Device device = local.device;
    const bool indexed = tiling.knows_device_indices;
    if (!device.is_cpu()) signature.Mix(device.type());
    signature.Mix(indexed ? device.index() : -1);
    if (!signature.wants_text()) continue;
    signature.Explain(what, absl::StrCat("a shard of ", local.shape.ToString(),
                                         " on rank:", local.rank.value(), "/",
                                         indexed ? device.ToString()
                                                 : std::string(device.type())));
  }
}

void DescribeProperties(Signature& signature,
                        const TensorProperties& properties) {
  signature.Mix(static_cast<uint64_t>(properties.dtype) << 2 |
                (properties.requires_grad ? 2U : 0U) |
                (properties.pin_memory ? 1U : 0U));
  if (!signature.wants_text()) return;
  signature.Explain("the dtype", DTypeName(properties.dtype));
  signature.Explain("requires_grad",
                    properties.requires_grad ? "true" : "false");
  signature.Explain("pin_memory", properties.pin_memory ? "true" : "false");
}

void DescribeMoves(Signature& signature, absl::Span<const Move> moves,
                   absl::FunctionRef<void(size_t)> details) {
  for (size_t i = 0; i < moves.size(); ++i) {
    const Move& move = moves[i];
    DescribeTensor(signature, move.name, move.dtype, move.from.shape());
    details(i);
    DescribeLayout(signature, "the source layout", move.from);
    DescribeLayout(signature, "the target layout", move.to);
  }
  signature.SetSubject("");
  signature.Add("the tensors", "no more");
}

void DescribeMappedMoves(Signature& signature, const MappedMoves& moves) {
  const auto describe = [&](const auto& tensors, absl::string_view what) {
    for (const auto& tensor : tensors) {
      DescribeTensor(signature, tensor.name, tensor.dtype,
                     tensor.layout.shape());
      DescribeLayout(signature, what, tensor.layout);
    }
    signature.SetSubject("");
    signature.Add("the tensors", "no more");
  };
  describe(moves.sources, "the source layout");
  describe(moves.targets, "the target layout");
}

}  // namespace shardkit::internal
