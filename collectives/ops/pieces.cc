// The calls in which a receiver may not know what it is about to get. They take
// two steps: the pieces' types travel first, then the pieces.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/ops/allocate_all.h"

namespace shardkit {
namespace {

using internal::CheckCount;
using internal::Communicator;
using internal::Exchange;
using internal::HomeOf;
using internal::Piece;
using internal::Signature;
using internal::Stage;

// A piece's dtype, its number of dimensions, and its sizes.
constexpr int64_t kTypeWords = 2 + Shape::kMaxDims;

// Who sends what to whom in one call, as this rank sees it.
class Route {
 public:
  // `out` is null if the results are to be allocated.
  Route(Communicator& group, absl::string_view operation,
        const TensorViews* out)
      : group_(group), operation_(operation), out_(out) {}

  void Require(const absl::Status& status) { problem_.Update(status); }

  // Names the one rank that all must agree on, such as "the root".
  void SetPivot(absl::string_view what, GroupRank rank) {
    Require(group_.CheckRank(what, rank));
    pivot_ = {what, rank.value()};
  }

  void SetPartner(GroupRank partner) { partner_ = partner.value(); }

  void Send(int peer, const ConstTensorView& piece) {
    receivers_.push_back(peer);
    pieces_.push_back(piece);
  }

  // Sends piece i to rank i.
  void SendEach(const ConstTensorViews& pieces) {
    Require(CheckCount("pieces", pieces.size(), group_.size()));
    for (size_t i = 0; i < pieces.size(); ++i) {
      Send(static_cast<int>(i), pieces[i]);
    }
  }

  // `device` is where an allocated result goes.
  void Receive(int peer, Device device) {
    senders_.push_back(peer);
    devices_.push_back(device);
  }

  // Returns the allocated results, in the order of the Receive calls.
  absl::StatusOr<std::vector<Tensor>> Run() {
    SHARDKIT_RETURN_IF_ERROR(Step(&Route::PrepareTypes, "types"));
    SHARDKIT_RETURN_IF_ERROR(Step(&Route::PreparePieces, "data"));
    return std::move(results_);
  }

 private:
  absl::Status Step(absl::Status (Route::*prepare)(Stage&),
                    absl::string_view step) {
    return group_.Call(
        operation_,
        [&](Exchange& exchange) {
          return (this->*prepare)(exchange.emplace_back());
        },
        [&](Signature& signature) {
          signature.Add("the step", step);
          if (pivot_) signature.Add(pivot_->first, pivot_->second);
        },
        partner_);
  }

  void AddTransfers(Stage& stage, const std::vector<ConstTensorView>& from,
                    const std::vector<TensorView>& to) const {
    const ConstTensorView* own = nullptr;
    for (size_t i = 0; i < from.size(); ++i) {
      if (receivers_[i] == group_.rank()) {
        own = &from[i];
      } else {
        stage.Send(receivers_[i], Piece(from[i]));
      }
    }
    for (size_t i = 0; i < to.size(); ++i) {
      if (senders_[i] != group_.rank()) {
        stage.Receive(senders_[i], Piece(to[i]));
      } else if (own != nullptr) {
        stage.Copy(*own, to[i]);
      }
    }
  }

  // Each view is one type's words in `words`.
  static absl::StatusOr<std::vector<TensorView>> TypeViews(
      std::vector<int64_t>& words, size_t count) {
    words.resize(count * kTypeWords);
    std::vector<TensorView> views(count);
    for (size_t i = 0; i < count; ++i) {
      SHARDKIT_ASSIGN_OR_RETURN(
          views[i], TensorView::Create(&words[i * kTypeWords], DType::kI64,
                                       {kTypeWords}));
    }
    return views;
  }

  absl::Status PrepareTypes(Stage& stage) {
    SHARDKIT_RETURN_IF_ERROR(problem_);
    if (out_ != nullptr) {
      SHARDKIT_RETURN_IF_ERROR(
          CheckCount("outputs", out_->size(), senders_.size()));
    }
    SHARDKIT_ASSIGN_OR_RETURN(const auto from,
                              TypeViews(sent_types_, pieces_.size()));
    SHARDKIT_ASSIGN_OR_RETURN(const auto to,
                              TypeViews(received_types_, senders_.size()));
    for (size_t i = 0; i < pieces_.size(); ++i) {
      int64_t* words = &sent_types_[i * kTypeWords];
      words[0] = static_cast<int64_t>(pieces_[i].dtype());
      words[1] = pieces_[i].ndim();
      std::copy_n(pieces_[i].shape().dims().begin(), words[1], words + 2);
    }
    AddTransfers(stage, ConstTensorViews(from), to);
    return absl::OkStatus();
  }

  absl::Status PreparePieces(Stage& stage) {
    std::vector<TensorType> types(senders_.size());
    for (size_t i = 0; i < types.size(); ++i) {
      const int64_t* words = &received_types_[i * kTypeWords];
      types[i].dtype = static_cast<DType>(words[0]);
      SHARDKIT_ASSIGN_OR_RETURN(
          types[i].shape, Shape::Create(absl::MakeSpan(words + 2, words[1])));
      if (out_ == nullptr) continue;
      SHARDKIT_RETURN_IF_ERROR(internal::CheckType(
          absl::StrCat("the output for rank ", group_.members()[senders_[i]],
                       "'s piece"),
          (*out_)[i], types[i]));
    }
    if (out_ == nullptr) {
      std::vector<internal::Allocation> wanted;
      wanted.reserve(types.size());
      for (size_t i = 0; i < types.size(); ++i) {
        wanted.push_back({std::move(types[i]), devices_[i]});
      }
      SHARDKIT_ASSIGN_OR_RETURN(results_, internal::AllocateAll(wanted));
    }
    const TensorViews to = out_ == nullptr ? TensorViews(results_) : *out_;
    SHARDKIT_RETURN_IF_ERROR(internal::CheckBuffers(InputsNotInPlace(to), to));
    AddTransfers(stage, pieces_, to);
    return absl::OkStatus();
  }

  // The pieces, less the one for this rank if it is already where it belongs.
  std::vector<ConstTensorView> InputsNotInPlace(const TensorViews& to) const {
    const size_t own =
        std::find(senders_.begin(), senders_.end(), group_.rank()) -
        senders_.begin();
    std::vector<ConstTensorView> inputs = pieces_;
    for (size_t i = 0; own < to.size() && i < inputs.size(); ++i) {
      if (receivers_[i] == group_.rank() &&
          internal::SameView(inputs[i], to[own]))
        inputs[i] = {};
    }
    return inputs;
  }

  Communicator& group_;
  const absl::string_view operation_;
  const TensorViews* const out_;
  absl::Status problem_;
  std::optional<std::pair<absl::string_view, int>> pivot_;
  std::optional<int> partner_;
  std::vector<int> receivers_;
  std::vector<ConstTensorView> pieces_;  // One for each receiver.
  std::vector<int> senders_;
  std::vector<Device> devices_;  // One for each sender.
  std::vector<int64_t> sent_types_;
  std::vector<int64_t> received_types_;
  std::vector<Tensor> results_;
};

using Results = absl::StatusOr<std::vector<Tensor>>;

Results RunScatter(Communicator& group, const ConstTensorViews& pieces,
                   GroupRank root, const TensorViews* out, Device device = {}) {
  Route route(group, "Scatter", out);
  route.SetPivot("the root", root);
  if (group.rank() == root.value()) {
    route.SendEach(pieces);
  } else {
    route.Require(CheckCount("pieces away from the root", pieces.size(), 0));
  }
  route.Receive(root.value(), device);
  return route.Run();
}

Results RunGather(Communicator& group, const ConstTensorView& piece,
                  GroupRank root, const TensorViews* out) {
  Route route(group, "Gather", out);
  route.SetPivot("the root", root);
  route.Send(root.value(), piece);
  const int senders = group.rank() == root.value() ? group.size() : 0;
  for (int peer = 0; peer < senders; ++peer) route.Receive(peer, HomeOf(piece));
  return route.Run();
}

Results RunAllToAll(Communicator& group, absl::string_view operation,
                    const ConstTensorViews& pieces, const TensorViews* out) {
  Route route(group, operation, out);
  route.SendEach(pieces);
  for (int peer = 0; peer < group.size(); ++peer) {
    // With too few pieces, the call fails before it allocates.
    const bool given = static_cast<size_t>(peer) < pieces.size();
    route.Receive(peer, given ? HomeOf(pieces[peer]) : Device());
  }
  return route.Run();
}

// Sends `tensor` if there is one, and otherwise receives.
Results RunPair(Communicator& group, GroupRank peer,
                const ConstTensorView* tensor, const TensorViews* out,
                Device device = {}) {
  const absl::string_view operation = tensor != nullptr ? "Send" : "Receive";
  // With a bad peer there is nobody to tell.
  SHARDKIT_RETURN_IF_ERROR(group.InContext(
      operation, peer.value() == group.rank()
                     ? internal::Invalid("the peer is this rank itself")
                     : group.CheckRank("the peer", peer)));
  Route route(group, operation, out);
  route.SetPartner(peer);
  route.SetPivot("the sender (one must call Send and the other Receive)",
                 tensor != nullptr ? GroupRank(group.rank()) : peer);
  if (tensor != nullptr) {
    route.Send(peer.value(), *tensor);
  } else {
    route.Receive(peer.value(), device);
  }
  return route.Run();
}

absl::StatusOr<Tensor> Only(Results results) {
  if (!results.ok()) return std::move(results).status();
  return std::move(results->front());
}

}  // namespace

absl::StatusOr<Tensor> ProcessGroup::Scatter(const ConstTensorViews& pieces,
                                             GroupRank root,
                                             Device device) const {
  return Only(RunScatter(*communicator_, pieces, root, nullptr, device));
}

absl::Status ProcessGroup::ScatterInto(const ConstTensorViews& pieces,
                                       const TensorView& out,
                                       GroupRank root) const {
  const TensorViews outputs = {out};
  return RunScatter(*communicator_, pieces, root, &outputs).status();
}

Results ProcessGroup::Gather(const ConstTensorView& piece,
                             GroupRank root) const {
  return RunGather(*communicator_, piece, root, nullptr);
}

absl::Status ProcessGroup::GatherInto(const ConstTensorView& piece,
                                      const TensorViews& out,
                                      GroupRank root) const {
  return RunGather(*communicator_, piece, root, &out).status();
}

Results ProcessGroup::AllGather(const ConstTensorView& piece) const {
  return RunAllToAll(*communicator_, "AllGather",
                     std::vector<ConstTensorView>(size(), piece), nullptr);
}

Results ProcessGroup::AllToAll(const ConstTensorViews& pieces) const {
  return RunAllToAll(*communicator_, "AllToAll", pieces, nullptr);
}

absl::Status ProcessGroup::AllToAllInto(const ConstTensorViews& pieces,
                                        const TensorViews& out) const {
  return RunAllToAll(*communicator_, "AllToAll", pieces, &out).status();
}

absl::Status ProcessGroup::Send(const ConstTensorView& tensor,
                                GroupRank to) const {
  return RunPair(*communicator_, to, &tensor, nullptr).status();
}

absl::StatusOr<Tensor> ProcessGroup::Receive(GroupRank from,
                                             Device device) const {
  return Only(RunPair(*communicator_, from, nullptr, nullptr, device));
}

absl::Status ProcessGroup::ReceiveInto(const TensorView& out,
                                       GroupRank from) const {
  const TensorViews outputs = {out};
  return RunPair(*communicator_, from, nullptr, &outputs).status();
}

}  // namespace shardkit
