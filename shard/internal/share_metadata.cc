#include "shardkit/shard/internal/share_metadata.h"

#include <cstring>

#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"

namespace shardkit::internal {
namespace {

// In a larger group, strings go through a tree, so that not every pair of ranks
// needs a connection.
constexpr int kMaxDirectRanks = 16;

// The strings go up a binomial tree. Then each rank gets those that it lacks.
void AddTree(const std::vector<TensorView>& views, int rank,
             Exchange& exchange) {
  const int size = static_cast<int>(views.size());
  const auto add_stage = [&](int span, bool up) {
    Stage& stage = exchange.AddStage();
    const int child = rank | span;
    if (rank % span != 0 || child >= size) return;
    for (int i = 0; i < size; ++i) {
      if ((i >= child && i < child + span) != up) continue;
      if ((rank == child) == up) {
        stage.Send(rank ^ span, ByteRange(views[i]));
      } else {
        stage.Receive(rank ^ span, ByteRange(views[i]));
      }
    }
  };
  int span = 1;
  for (; span < size; span *= 2) add_stage(span, /*up=*/true);
  for (span /= 2; span > 0; span /= 2) add_stage(span, /*up=*/false);
}

// Sends this rank's string to all the others, and receives theirs. Every string
// must already have its final size.
absl::Status AddAllGather(std::vector<std::string>& strings, int rank,
                          Exchange& exchange) {
  std::vector<TensorView> views(strings.size());
  for (size_t i = 0; i < strings.size(); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(
        views[i],
        TensorView::Create(strings[i].data(), DType::kU8,
                           {static_cast<int64_t>(strings[i].size())}));
  }
  if (views.size() > kMaxDirectRanks) {
    AddTree(views, rank, exchange);
    return absl::OkStatus();
  }
  Stage& stage = exchange.AddStage();
  for (int peer = 0; peer < static_cast<int>(views.size()); ++peer) {
    if (peer == rank) continue;
    stage.Send(peer, ByteRange(views[rank]));
    stage.Receive(peer, ByteRange(views[peer]));
  }
  return absl::OkStatus();
}

}  // namespace

void AppendInt(std::string& bytes, int64_t value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void AppendDims(std::string& bytes, absl::Span<const int64_t> dims) {
  AppendInt(bytes, static_cast<int64_t>(dims.size()));
  for (const int64_t size : dims) AppendInt(bytes, size);
}

void AppendText(std::string& bytes, absl::string_view text) {
  AppendInt(bytes, static_cast<int64_t>(text.size()));
  bytes.append(text.data(), text.size());
}

void MetadataReader::Require(bool holds) {
  if (holds) return;
  damaged_ = true;
  rest_ = {};
}

absl::string_view MetadataReader::Take(size_t count) {
  Require(count <= rest_.size());
  const absl::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(taken.size());
  return taken;
}

int64_t MetadataReader::Int() {
  int64_t value = 0;
  Take(sizeof(value)).copy(reinterpret_cast<char*>(&value), sizeof(value));
  return value;
}

int64_t MetadataReader::Below(size_t limit) {
  const int64_t value = Int();
  Require(static_cast<size_t>(value) < limit);
  return damaged_ ? 0 : value;
}

Dims MetadataReader::Ints() {
  Dims dims(Count());
  for (int64_t& size : dims) size = Int();
  return dims;
}

absl::string_view MetadataReader::Text() { return Take(Int()); }

absl::StatusOr<std::vector<std::string>> ShareMetadata(
    const ProcessGroup& group, absl::string_view operation,
    const absl::StatusOr<std::string>& own, Describe describe) {
  const int rank = group.rank().value();
  std::vector<std::string> strings;
  const auto share_sizes = [&](Exchange& exchange) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(own.status());
    strings.assign(group.size(), std::string(sizeof(int64_t), '\0'));
    strings[rank].clear();
    AppendInt(strings[rank], static_cast<int64_t>(own->size()));
    return AddAllGather(strings, rank, exchange);
  };
  const auto share_bytes = [&](Exchange& exchange) {
    for (std::string& text : strings) text.resize(MetadataReader(text).Int());
    strings[rank] = *own;
    return AddAllGather(strings, rank, exchange);
  };
  SHARDKIT_RETURN_IF_ERROR(group.communicator().Run(
      operation, share_sizes, [&](Signature& signature) {
        signature.Add("the step", "sharing metadata");
        describe(signature);
      }));
  SHARDKIT_RETURN_IF_ERROR(
      group.communicator().Run(operation, share_bytes, [](Signature&) {}));
  return strings;
}

}  // namespace shardkit::internal
