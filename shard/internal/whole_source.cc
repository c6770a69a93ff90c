#include "shardkit/shard/internal/whole_source.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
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

bool Supplies(const ProcessGroup& group, const ShardOptions& options) {
  return !options.source || *options.source == group.rank();
}

absl::StatusOr<Source> MakeSource(const ProcessGroup& group, std::string name,
                                  const WholeTensor& tensor,
                                  const ShardOptions& options) {
  const Shape& shape = tensor.type().shape;
  SHARDKIT_ASSIGN_OR_RETURN(
      Layout layout,
      options.source
          ? Layout::Whole(shape, *group.ToGlobalRank(*options.source))
          : Layout::Replicated(shape, group.ranks()));
  Source source{std::move(name),
                {tensor.type().dtype, options.requires_grad},
                std::move(layout),
                {}};
  if (!Supplies(group, options)) return source;
  if (!tensor.data()) {
    return Invalid("this rank supplies the values, but passed only their type");
  }
  source.locals.push_back(*tensor.data());
  return source;
}

}  // namespace

void SourceFacts::operator()(Signature& signature) const {
  signature.Mix(source ? int64_t{source->value()} + 1 : 0);
  if (!signature.wants_text()) return;
  signature.Explain("the source rank",
                    source ? absl::StrCat(source->value()) : "none");
}

absl::StatusOr<std::vector<Source>> WholeSource(const ProcessGroup& group,
                                                const WholeTensor& tensor,
                                                const ShardOptions& options) {
  SHARDKIT_RETURN_IF_ERROR(CheckSource(group, options));
  SHARDKIT_ASSIGN_OR_RETURN(Source source,
                            MakeSource(group, "", tensor, options));
  return std::move(source).Alone();
}

absl::StatusOr<std::vector<Source>> WholeSources(const ProcessGroup& group,
                                                 absl::string_view operation,
                                                 const TensorDict& tensors,
                                                 const ShardOptions& options) {
  absl::StatusOr<std::string> record = std::string();
  if (const absl::Status status = CheckSource(group, options); !status.ok()) {
    record = status;
  } else if (options.source == group.rank()) {
    for (const auto& [name, tensor] : tensors) {
      AppendText(*record, name);
      AppendInt(*record, static_cast<int64_t>(tensor.dtype()));
      AppendDims(*record, tensor.shape().dims());
    }
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::vector<std::string> records,
      ShareRecords(group, operation, record, SourceFacts{options.source}));

  // Ranks that pass tensors of their own are compared by the move itself.
  std::vector<Source> sources;
  for (const auto& [name, tensor] : tensors) {
    SHARDKIT_ASSIGN_OR_RETURN(Source source,
                              MakeSource(group, name, tensor, options));
    sources.push_back(std::move(source));
  }
  if (!tensors.empty() || !options.source) return sources;
  for (RecordReader reader(records[options.source->value()]); !reader.done();) {
    std::string name(reader.Text());
    TensorType type{static_cast<DType>(reader.Int()), {}};
    SHARDKIT_ASSIGN_OR_RETURN(type.shape, Shape::Create(reader.Ints()));
    SHARDKIT_ASSIGN_OR_RETURN(
        Source source, MakeSource(group, std::move(name), type, options));
    sources.push_back(std::move(source));
  }
  return sources;
}

}  // namespace shardkit::internal
