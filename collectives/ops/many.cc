// The calls on lists of tensors, and AllReduceInto, which is a list of one.

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/topology/relay.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/collectives/ops/between_hosts.h"
#include "shardkit/collectives/ops/shared_steps.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {
namespace internal {
namespace {

absl::Status AboutEntry(size_t index, const absl::Status& status) {
  return status.ok() ? status : Annotate(status, "entry ", index);
}

void NameEntry(Signature& signature, size_t index) {
  if (signature.wants_text())
    signature.SetSubject(absl::StrCat("entry ", index));
}

// A stage has one reducer, so entries are sorted by the dtypes of their addends
// and of their results.
using EntriesByDType = std::map<std::pair<DType, DType>, std::vector<size_t>>;

class AllReduceManyOperation : public Operation {
 public:
  AllReduceManyOperation(const Communicator& group, const TensorViews& tensors,
                         ReduceOp op)
      : Operation("AllReduceMany"),
        group_(group),
        out_(tensors),
        in_place_(true),
        op_(op) {}
  AllReduceManyOperation(const Communicator& group,
                         absl::Span<const ConstTensorView> tensors,
                         absl::Span<const TensorView> out, ReduceOp op,
                         absl::string_view name = "AllReduceMany")
      : Operation(name), group_(group), in_(tensors), out_(out), op_(op) {}

  absl::Status Build(Exchange& exchange) override {
    if (!in_place_) {
      SHARDKIT_RETURN_IF_ERROR(CheckCount("outputs", out_.size(), in_.size()));
    }
    EntriesByDType kinds;
    std::vector<size_t> overwritten;
    for (size_t i = 0; i < out_.size(); ++i) {
      SHARDKIT_RETURN_IF_ERROR(AboutEntry(i, CheckReduced(out_[i], input(i))));
      if (SameView(input(i), out_[i])) overwritten.push_back(i);
      kinds[{input(i).dtype(), out_[i].dtype()}].push_back(i);
    }
    SHARDKIT_RETURN_IF_ERROR(CheckBuffers(in_, out_, overwritten));
    for (const auto& [dtypes, entries] : kinds) {
      SHARDKIT_RETURN_IF_ERROR(AddReductions(entries, exchange));
    }
    return absl::OkStatus();
  }

  void Describe(Signature& signature) const override {
    signature.Add("the reduction", ReduceOpName(op_));
    signature.Add("the number of tensors", static_cast<int64_t>(out_.size()));
    for (size_t i = 0; i < out_.size(); ++i) {
      NameEntry(signature, i);
      DescribeType(signature, input(i));
      signature.Add("the output's dtype", DTypeName(out_[i].dtype()));
    }
  }

 private:
  const StridedArray& input(size_t i) const {
    if (in_place_) return out_[i];
    return in_[i];
  }

  // Those bytes of an entry's output that come from `part` of its input.
  ByteRange Result(size_t i, Relay::Range part) const {
    const int scale = input(i).dtype() == out_[i].dtype() ? 1 : 2;
    return {out_[i], {scale * part.begin, scale * part.end}};
  }

  // Takes the entries as one run of bytes, which `relay` cuts into a part for
  // each rank. Calls visit(rank, entry, part of the entry) in their order.
  template <typename Visit>
  void ForEachCut(const std::vector<size_t>& entries, const Relay& relay,
                  Visit visit) const {
    int rank = 0;
    int64_t start = 0;
    for (const size_t i : entries) {
      const int64_t end = start + input(i).num_bytes();
      for (int64_t at = start; at < end;) {
        while (relay.PartOf(rank).end <= at) ++rank;
        const int64_t cut = std::min(end, relay.PartOf(rank).end);
        visit(rank, i, Relay::Range{at - start, cut - start});
        at = cut;
      }
      start = end;
    }
  }

  // As AllReduce does for one tensor, for entries of one kind.
  absl::Status AddReductions(const std::vector<size_t>& entries,
                             Exchange& exchange) const {
    const int self = group_.rank();
    const DType dtype = input(entries[0]).dtype();
    const DType result = out_[entries[0]].dtype();
    int64_t bytes = 0;
    for (const size_t i : entries) bytes += input(i).num_bytes();
    if (const Hosts* hosts = group_.HostsThatMatterFor(bytes);
        hosts != nullptr && hosts->consecutive()) {
      std::vector<const StridedArray*> in, out;
      for (const size_t i : entries) {
        in.push_back(&input(i));
        out.push_back(&out_[i]);
      }
      return AllReduceBetweenHosts(group_, *hosts, in, out, op_, exchange);
    }
    const bool with_votes =
        exchange.stages().empty() && bytes <= group_.payload_limit();
    Stage& stage = exchange.AddStage();
    SHARDKIT_RETURN_IF_ERROR(BeginReduction(group_, dtype, op_, result, stage));
    for (const size_t i : entries) {
      stage.Keep(out_[i]);
      if (group_.size() == 1) {
        stage.Copy(input(i), out_[i]);
      } else if (with_votes) {
        AddAddends(
            group_, [&](int) { return ByteRange(input(i)); },
            ByteRange(out_[i]), stage);
      }
    }
    if (group_.size() == 1 || with_votes) return absl::OkStatus();

    const Relay relay = Relay::ForReduction(bytes, group_.size());
    ForEachCut(entries, relay, [&](int rank, size_t i, Relay::Range part) {
      if (rank == self) {
        stage.Reduce(group_.everyone(), ByteRange(input(i), part),
                     Result(i, part));
      } else {
        stage.Contribute(rank, /*team_leader=*/0, self, {input(i), part});
      }
    });
    Stage& sharing = exchange.AddStage();
    ForEachCut(entries, relay, [&](int rank, size_t i, Relay::Range part) {
      if (rank != self) return sharing.Receive(rank, Result(i, part));
      for (const int peer : group_.everyone()) {
        if (peer != self) sharing.Send(peer, Result(i, part));
      }
    });
    return absl::OkStatus();
  }

  const Communicator& group_;
  absl::Span<const ConstTensorView> in_;  // Empty if `in_place_`.
  absl::Span<const TensorView> out_;
  bool in_place_ = false;
  ReduceOp op_;
};

AllReduceManyOperation AllReduceIntoOperation(const Communicator& group,
                                              const ConstTensorView& tensor,
                                              const TensorView& out,
                                              ReduceOp op) {
  return {group, absl::MakeSpan(&tensor, 1), absl::MakeSpan(&out, 1), op,
          "AllReduceInto"};
}

class ReduceScatterManyOperation : public Operation {
 public:
  ReduceScatterManyOperation(const Communicator& group,
                             const std::vector<ConstTensorViews>& pieces,
                             const TensorViews& out, ReduceOp op)
      : Operation("ReduceScatterMany"),
        group_(group),
        pieces_(pieces),
        out_(out),
        op_(op) {}

  absl::Status Build(Exchange& exchange) override {
    SHARDKIT_RETURN_IF_ERROR(
        CheckCount("outputs", out_.size(), pieces_.size()));
    const int self = group_.rank();
    EntriesByDType kinds;
    ConstTensorViews inputs;
    std::vector<size_t> overwritten;
    for (size_t i = 0; i < out_.size(); ++i) {
      SHARDKIT_RETURN_IF_ERROR(AboutEntry(i, CheckAddends(group_, pieces_[i])));
      const ConstTensorView& own = pieces_[i][self];
      SHARDKIT_RETURN_IF_ERROR(AboutEntry(i, CheckReduced(out_[i], own)));
      if (SameView(own, out_[i])) overwritten.push_back(inputs.size() + self);
      inputs.insert(inputs.end(), pieces_[i].begin(), pieces_[i].end());
      kinds[{own.dtype(), out_[i].dtype()}].push_back(i);
    }
    SHARDKIT_RETURN_IF_ERROR(CheckBuffers(inputs, out_, overwritten));
    for (const auto& [dtypes, entries] : kinds) {
      Stage& stage = exchange.AddStage();
      SHARDKIT_RETURN_IF_ERROR(
          BeginReduction(group_, dtypes.first, op_, dtypes.second, stage));
      for (const size_t i : entries) {
        if (group_.size() == 1) stage.Copy(pieces_[i][self], out_[i]);
        AddAddends(
            group_, [&](int rank) { return ByteRange(pieces_[i][rank]); },
            ByteRange(out_[i]), stage);
      }
    }
    return absl::OkStatus();
  }

  void Describe(Signature& signature) const override {
    signature.Add("the reduction", ReduceOpName(op_));
    signature.Add("the number of tensors", static_cast<int64_t>(out_.size()));
    for (size_t i = 0; i < out_.size(); ++i) {
      NameEntry(signature, i);
      signature.Add("the output's dtype", DTypeName(out_[i].dtype()));
      for (const auto& piece : pieces_[i]) DescribeType(signature, piece);
    }
  }

 private:
  const Communicator& group_;
  const std::vector<ConstTensorViews>& pieces_;
  const TensorViews& out_;
  ReduceOp op_;
};

class AllGatherManyOperation : public Operation {
 public:
  AllGatherManyOperation(const Communicator& group,
                         const ConstTensorViews& pieces,
                         const std::vector<TensorViews>& out)
      : Operation("AllGatherMany"), group_(group), pieces_(pieces), out_(out) {}

  absl::Status Build(Exchange& exchange) override {
    SHARDKIT_RETURN_IF_ERROR(
        CheckCount("lists of outputs", out_.size(), pieces_.size()));
    TensorViews outputs;
    std::vector<size_t> in_place;
    for (size_t i = 0; i < out_.size(); ++i) {
      SHARDKIT_RETURN_IF_ERROR(
          AboutEntry(i, CheckGathered(group_, pieces_[i], out_[i])));
      if (SameView(pieces_[i], out_[i][group_.rank()])) in_place.push_back(i);
      outputs.insert(outputs.end(), out_[i].begin(), out_[i].end());
    }
    SHARDKIT_RETURN_IF_ERROR(CheckBuffers(pieces_, outputs, in_place));
    AddAllGathers(
        group_, pieces_, [&](size_t i) { return absl::MakeConstSpan(out_[i]); },
        exchange);
    return absl::OkStatus();
  }

  void Describe(Signature& signature) const override {
    signature.Add("the number of tensors", static_cast<int64_t>(out_.size()));
    for (size_t i = 0; i < out_.size(); ++i) {
      NameEntry(signature, i);
      for (const auto& piece : out_[i]) DescribeType(signature, piece);
    }
  }

 private:
  const Communicator& group_;
  const ConstTensorViews& pieces_;
  const std::vector<TensorViews>& out_;
};

}  // namespace
}  // namespace internal

absl::Status ProcessGroup::AllReduceInto(const ConstTensorView& tensor,
                                         const TensorView& out,
                                         ReduceOp op) const {
  return communicator_->Run(
      internal::AllReduceIntoOperation(*communicator_, tensor, out, op));
}

PreparedCall ProcessGroup::PrepareAllReduce(const ConstTensorView& tensor,
                                            const TensorView& out,
                                            ReduceOp op) const {
  return PrepareCall(*communicator_, internal::AllReduceIntoOperation, tensor,
                     out, op);
}

absl::Status ProcessGroup::AllReduceMany(const TensorViews& tensors,
                                         ReduceOp op) const {
  return communicator_->Run(
      internal::AllReduceManyOperation(*communicator_, tensors, op));
}

PreparedCall ProcessGroup::PrepareAllReduceMany(const TensorViews& tensors,
                                                ReduceOp op) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::AllReduceManyOperation>, tensors,
                     op);
}

absl::Status ProcessGroup::AllReduceManyInto(const ConstTensorViews& tensors,
                                             const TensorViews& out,
                                             ReduceOp op) const {
  return communicator_->Run(
      internal::AllReduceManyOperation(*communicator_, tensors, out, op));
}

PreparedCall ProcessGroup::PrepareAllReduceMany(const ConstTensorViews& tensors,
                                                const TensorViews& out,
                                                ReduceOp op) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::AllReduceManyOperation>, tensors,
                     out, op);
}

absl::Status ProcessGroup::AllGatherManyInto(
    const ConstTensorViews& pieces, const std::vector<TensorViews>& out) const {
  return communicator_->Run(
      internal::AllGatherManyOperation(*communicator_, pieces, out));
}

PreparedCall ProcessGroup::PrepareAllGatherMany(
    const ConstTensorViews& pieces, const std::vector<TensorViews>& out) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::AllGatherManyOperation>, pieces,
                     out);
}

absl::Status ProcessGroup::ReduceScatterManyInto(
    const std::vector<ConstTensorViews>& pieces, const TensorViews& out,
    ReduceOp op) const {
  return communicator_->Run(
      internal::ReduceScatterManyOperation(*communicator_, pieces, out, op));
}

PreparedCall ProcessGroup::PrepareReduceScatterMany(
    const std::vector<ConstTensorViews>& pieces, const TensorViews& out,
    ReduceOp op) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::ReduceScatterManyOperation>,
                     pieces, out, op);
}

}  // namespace shardkit
