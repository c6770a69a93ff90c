// AllToAllRowsInto. The counts travel first, into memory of the operation's
// own. The rows follow in a second call, whose agreement says whether every
// rank has room for them, so nothing of the caller's is written before that.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {
namespace internal {
namespace {

absl::Span<const int64_t> RowShape(const StridedArray& rows) {
  return absl::Span<const int64_t>(rows.shape().dims()).subspan(1);
}

class AllToAllRowsOperation : public Operation {
 public:
  AllToAllRowsOperation(Communicator& group, const ConstTensorView& rows,
                        const ConstTensorView& counts, const TensorView& out,
                        const TensorView& out_counts)
      : Operation("AllToAllRows"),
        group_(group),
        rows_(rows),
        counts_(counts),
        out_(out),
        out_counts_(out_counts) {}

  absl::Status Build(Exchange& exchange) override {
    SHARDKIT_RETURN_IF_ERROR(CheckArguments());
    sent_.resize(group_.size());
    received_.resize(group_.size());
    SHARDKIT_ASSIGN_OR_RETURN(const auto sent, TensorView::Of(sent_));
    SHARDKIT_ASSIGN_OR_RETURN(received_view_, TensorView::Of(received_));
    Stage& stage = exchange.AddStage();
    stage.Copy(counts_, sent);
    // So that a started call knows all its devices from the outset.
    stage.Keep(rows_);
    stage.Keep(out_);
    stage.Keep(out_counts_);
    for (const int peer : group_.everyone()) {
      if (peer == group_.rank()) continue;
      constexpr int64_t kBytes = sizeof(int64_t);
      const Relay::Range entry{peer * kBytes, (peer + 1) * kBytes};
      stage.Send(peer, {counts_, entry});
      stage.Receive(peer, {received_view_, entry});
    }
    return absl::OkStatus();
  }

  void Describe(Signature& signature) const override {
    signature.Add("the dtype", DTypeName(rows_.dtype()));
    signature.Add("the shape of a row", RowShape(rows_));
  }

  absl::Status Continue() override {
    received_[group_.rank()] = sent_[group_.rank()];
    return group_.Run(
        name(), [&](Exchange& exchange) { return MoveRows(exchange); },
        [](Signature&) {});
  }

 private:
  absl::Status CheckArguments() const {
    SHARDKIT_ASSIGN_OR_RETURN(Shape one_each, Shape::Create({group_.size()}));
    const TensorType counts{DType::kI64, std::move(one_each)};
    SHARDKIT_RETURN_IF_ERROR(CheckType("`counts`", counts_, counts));
    SHARDKIT_RETURN_IF_ERROR(CheckType("`out_counts`", out_counts_, counts));
    if (rows_.ndim() == 0 || out_.ndim() == 0 ||
        rows_.dtype() != out_.dtype() || RowShape(rows_) != RowShape(out_)) {
      return Invalid("`rows` is ", TypeOf(rows_).ToString(), " and `out` is ",
                     TypeOf(out_).ToString(),
                     "; expected a first dimension in both, and no other "
                     "difference");
    }
    constexpr size_t kCounts = 1;
    return CheckBuffers(
        {rows_, counts_}, {out_, out_counts_},
        absl::MakeSpan(&kCounts, SameView(counts_, out_counts_) ? 1 : 0));
  }

  absl::Status CheckCounts() const {
    int64_t sent = 0;
    int64_t received = 0;
    for (const int peer : group_.everyone()) {
      if (sent_[peer] < 0) {
        return Invalid("counts[", peer, "] is ", sent_[peer],
                       "; expected 0 or more");
      }
      if (received_[peer] < 0) {
        return Invalid("rank ", group_.members()[peer], "'s counts[",
                       group_.rank(), "] is ", received_[peer],
                       "; expected 0 or more");
      }
      // These stop at the largest number, rather than overflow.
      constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
      sent += std::min(sent_[peer], kMost - sent);
      received += std::min(received_[peer], kMost - received);
    }
    if (sent > rows_.shape()[0]) {
      return Invalid("the counts add up to ", sent, ", but there are only ",
                     rows_.shape()[0], " rows");
    }
    if (received > out_.shape()[0]) {
      return Invalid("the ranks send ", received,
                     " rows here, but `out` has room for only ",
                     out_.shape()[0]);
    }
    return absl::OkStatus();
  }

  absl::Status MoveRows(Exchange& exchange) const {
    SHARDKIT_RETURN_IF_ERROR(CheckCounts());
    Stage& stage = exchange.AddStage();
    stage.Copy(received_view_, out_counts_);
    int64_t next_sent = 0;
    int64_t next_received = 0;
    for (const int peer : group_.everyone()) {
      SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView from,
                                rows_.Narrow(0, next_sent, sent_[peer]));
      SHARDKIT_ASSIGN_OR_RETURN(const TensorView to,
                                out_.Narrow(0, next_received, received_[peer]));
      next_sent += sent_[peer];
      next_received += received_[peer];
      if (peer == group_.rank()) {
        stage.Copy(from, to);
      } else {
        stage.Send(peer, ByteRange(from));
        stage.Receive(peer, ByteRange(to));
      }
    }
    return absl::OkStatus();
  }

  Communicator& group_;
  const ConstTensorView& rows_;
  const ConstTensorView& counts_;
  const TensorView& out_;
  const TensorView& out_counts_;
  // The counts of this run, by peer.
  std::vector<int64_t> sent_;
  std::vector<int64_t> received_;
  TensorView received_view_;
};

}  // namespace
}  // namespace internal

absl::Status ProcessGroup::AllToAllRowsInto(
    const ConstTensorView& rows, const ConstTensorView& counts,
    const TensorView& out, const TensorView& out_counts) const {
  return communicator_->Run(internal::AllToAllRowsOperation(
      *communicator_, rows, counts, out, out_counts));
}

PreparedCall ProcessGroup::PrepareAllToAllRows(
    const ConstTensorView& rows, const ConstTensorView& counts,
    const TensorView& out, const TensorView& out_counts) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::AllToAllRowsOperation>, rows,
                     counts, out, out_counts);
}

}  // namespace shardkit
