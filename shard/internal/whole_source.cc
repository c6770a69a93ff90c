#include "shardkit/shard/internal/whole_source.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/share_metadata.h"

namespace shardkit::internal {
namespace {

absl::Status CheckSource(const ProcessGroup& group,
                         const ShardOptions& options) {
  return options.source
             ? group.communicator().CheckRank("the source", *options.source)
             : absl::OkStatus();
}

}  // namespace

void DescribeSourceRank(Signature& signature, const ShardOptions& options) {
  const auto& source = options.source;
  signature.Mix(source ? int64_t{source->value()} + 1 : 0);
  if (!signature.wants_text()) return;
  signature.Explain("the source rank",
                    source ? absl::StrCat(source->value()) : "none");
}

absl::Status AddMoveFromWhole(MoveList& list, const ProcessGroup& group,
                              std::string name, const WholeTensor& tensor,
                              const ShardOptions& options) {
  SHARDKIT_RETURN_IF_ERROR(CheckSource(group, options));
  const Shape& shape = tensor.type().shape;
  SHARDKIT_ASSIGN_OR_RETURN(
      const Layout layout,
      options.source
          ? Layout::Whole(shape, *group.ToGlobalRank(*options.source))
          : Layout::Replicated(shape, group.ranks()));
  list.AddMove(std::move(name), {tensor.type().dtype, options.requires_grad},
               layout);
  if (options.source && *options.source != group.rank())
    return absl::OkStatus();
  if (!tensor.data()) {
    return Invalid("this rank supplies the values, but passed only their type");
  }
  list.sources.push_back(*tensor.data());
  return absl::OkStatus();
}

absl::StatusOr<std::string> ShareSourceTypes(const ProcessGroup& group,
                                             absl::string_view operation,
                                             const TensorDict& tensors,
                                             const ShardOptions& options) {
  const auto encode = [&]() -> absl::StatusOr<std::string> {
    SHARDKIT_RETURN_IF_ERROR(CheckSource(group, options));
    std::string bytes;
    if (options.source != group.rank()) return bytes;
    for (const auto& [name, tensor] : tensors) {
      AppendText(bytes, name);
      AppendInt(bytes, static_cast<int64_t>(tensor.dtype()));
      AppendDims(bytes, tensor.shape().dims());
    }
    return bytes;
  };
  SHARDKIT_ASSIGN_OR_RETURN(
      std::vector<std::string> shared,
      ShareMetadata(group, operation, CatchExceptions(encode),
                    [&](Signature& signature) {
                      DescribeSourceRank(signature, options);
                    }));
  if (!options.source) return std::string();
  return std::move(shared[options.source->value()]);
}

absl::Status AddMovesFromWhole(MoveList& list, const ProcessGroup& group,
                               const TensorDict& tensors,
                               absl::string_view source_types,
                               const ShardOptions& options) {
  // If these differ from the source rank's, RunMoves finds that out.
  for (const auto& [name, tensor] : tensors) {
    SHARDKIT_RETURN_IF_ERROR(
        AddMoveFromWhole(list, group, name, tensor, options));
  }
  if (!tensors.empty()) return absl::OkStatus();
  for (MetadataReader reader(source_types); !reader.done();) {
    std::string name(reader.Text());
    TensorType type{static_cast<DType>(reader.Int()), {}};
    SHARDKIT_ASSIGN_OR_RETURN(type.shape, Shape::Create(reader.Ints()));
    SHARDKIT_RETURN_IF_ERROR(
        AddMoveFromWhole(list, group, std::move(name), type, options));
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
