#include "shardkit/collectives/ops/move_pieces.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/collectives/ops/shared_steps.h"
#include "shardkit/tensor/ops/allocate_all.h"

namespace shardkit::internal {
namespace {

// A type travels as its dtype, its number of dimensions, and its sizes.
constexpr int64_t kTypeWords = 2 + Shape::kMaxDims;
static_assert(kTypeWords <= Note::kMaxWords);

// Returns how many words it wrote.
int EncodeType(const StridedArray& piece, int64_t* words) {
  words[0] = static_cast<int64_t>(piece.dtype());
  words[1] = piece.ndim();
  std::copy_n(piece.shape().dims().begin(), piece.ndim(), words + 2);
  return 2 + piece.ndim();
}

absl::StatusOr<TensorType> DecodeType(const int64_t* words) {
  SHARDKIT_ASSIGN_OR_RETURN(Shape shape,
                            Shape::Create(absl::MakeSpan(words + 2, words[1])));
  return TensorType{static_cast<DType>(words[0]), std::move(shape)};
}

absl::Status CheckPattern(const Communicator& group,
                          const PiecePattern& pattern) {
  if (!pattern.pivot_name.empty()) {
    SHARDKIT_RETURN_IF_ERROR(
        group.CheckRank(pattern.pivot_name, pattern.pivot));
  }
  return CheckCount(pattern.pieces_name, pattern.pieces.size(),
                    pattern.repeats ? 1 : pattern.receivers.count);
}

absl::Status CheckOutput(const Communicator& group, int sender,
                         const TensorView& out, const TensorType& type) {
  if (out.dtype() == type.dtype && out.shape() == type.shape) {
    return absl::OkStatus();
  }
  return CheckType(
      absl::StrCat("the output for rank ", group.members()[sender], "'s piece"),
      out, type);
}

// `from(i)` goes to receiver i, and `to(i)` comes from sender i.
template <typename From, typename To>
void AddPieceTransfers(const PiecePattern& pattern, int rank, From from, To to,
                       Stage& stage) {
  for (int i = 0; i < pattern.receivers.count; ++i) {
    const int peer = pattern.receivers.first + i;
    if (peer != rank) stage.Send(peer, ByteRange(from(i)));
  }
  for (int i = 0; i < pattern.senders.count; ++i) {
    const int peer = pattern.senders.first + i;
    if (peer != rank) {
      stage.Receive(peer, ByteRange(to(i)));
    } else {
      stage.Copy(from(pattern.receivers.IndexOf(rank)), to(i));
    }
  }
}

// `sent(i)` and `expected(i)` are what this rank has for receiver i and for
// sender i: a piece, or null where only its type is to travel.
template <typename Sent, typename Expected>
void DescribePattern(const PiecePattern& pattern, int rank, Sent sent,
                     Expected expected, Signature& signature) {
  if (!pattern.pivot_name.empty()) {
    signature.Add(pattern.pivot_name, pattern.pivot.value());
  }
  const auto add = [&](int from, int to, const StridedArray* piece) {
    if (from == to) return;
    Signature pair;
    pair.Mix(static_cast<uint64_t>(from) << 32 | static_cast<uint32_t>(to));
    if (piece != nullptr) {
      pair.Mix(static_cast<uint64_t>(piece->dtype()));
      pair.Mix(piece->shape().dims());
    }
    signature.AddPair(std::move(pair));
  };
  for (int i = 0; i < pattern.receivers.count; ++i) {
    add(rank, pattern.receivers.first + i, sent(i));
  }
  for (int i = 0; i < pattern.senders.count; ++i) {
    add(pattern.senders.first + i, rank, expected(i));
  }
}

// Tells each receiver the type of its piece.
class MoveTypes final : public Operation {
 public:
  MoveTypes(Communicator& group, const PiecePattern& pattern)
      : Operation(pattern.name, pattern.partner, pattern.sends()),
        group_(group),
        pattern_(pattern) {}

  // The type from sender `index`, once this has run.
  absl::StatusOr<TensorType> Received(int index) const {
    return DecodeType(partner() ? note_.words.data()
                                : &received_[index * kTypeWords]);
  }

  absl::Status Build(Exchange& exchange) override {
    SHARDKIT_RETURN_IF_ERROR(CheckPattern(group_, pattern_));
    if (partner()) return absl::OkStatus();  // The sender's note has the type.
    sent_.resize(pattern_.pieces.size() * kTypeWords);
    received_.resize(pattern_.senders.count * kTypeWords);
    for (size_t i = 0; i < pattern_.pieces.size(); ++i) {
      EncodeType(pattern_.pieces[i], &sent_[i * kTypeWords]);
    }
    // These arguments are valid, so making the view cannot fail.
    const auto words = [](std::vector<int64_t>& list, int index) {
      return *TensorView::Create(&list[index * kTypeWords], DType::kI64,
                                 {kTypeWords});
    };
    AddPieceTransfers(
        pattern_, group_.rank(),
        [&](int i) { return words(sent_, pattern_.repeats ? 0 : i); },
        [&](int i) { return words(received_, i); }, exchange.AddStage());
    return absl::OkStatus();
  }

  void Describe(Signature& signature) const override {
    const auto no_piece = [](int) { return nullptr; };
    DescribePattern(pattern_, group_.rank(), no_piece, no_piece, signature);
  }

  // Some rank was in MovePieces. In a collective call, all now come here.
  absl::Status Reconcile(const Note& note) override {
    if (!partner()) return group_.Run(*this);
    note_.size = note.size;
    std::copy_n(note.words.begin(), note.size, note_.words.begin());
    return absl::OkStatus();
  }

 private:
  Communicator& group_;
  const PiecePattern& pattern_;
  std::vector<int64_t> sent_;
  std::vector<int64_t> received_;
  Note note_;
};

// The call that follows MoveTypes. `outputs` checks or allocates them.
absl::Status MoveKnownPieces(
    Communicator& group, const PiecePattern& pattern,
    absl::FunctionRef<absl::StatusOr<absl::Span<const TensorView>>()> outputs) {
  std::optional<MovePieces> move;
  const auto build = [&](Exchange& exchange) -> absl::Status {
    SHARDKIT_ASSIGN_OR_RETURN(const auto out, outputs());
    return move.emplace(group, pattern, out).Build(exchange);
  };
  return group.Run(
      pattern.name, build,
      [&](Signature& signature) { move->Describe(signature); }, pattern.partner,
      pattern.sends());
}

}  // namespace

absl::Status MovePieces::Build(Exchange& exchange) {
  SHARDKIT_RETURN_IF_ERROR(CheckPattern(group_, pattern_));
  SHARDKIT_RETURN_IF_ERROR(
      CheckCount("outputs", out_.size(), pattern_.senders.count));
  const int rank = group_.rank();
  std::optional<size_t> in_place;
  if (const int own = pattern_.senders.IndexOf(rank); own >= 0) {
    const ConstTensorView& piece =
        pattern_.piece(pattern_.receivers.IndexOf(rank));
    SHARDKIT_RETURN_IF_ERROR(
        CheckOutput(group_, rank, out_[own], TypeOf(piece)));
    if (SameView(piece, out_[own])) in_place = &piece - pattern_.pieces.data();
  }
  SHARDKIT_RETURN_IF_ERROR(CheckBuffers(
      pattern_.pieces, out_,
      in_place ? absl::MakeSpan(&*in_place, 1) : absl::Span<size_t>()));
  if (pattern_.repeats) {
    AddAllGathers(
        group_, pattern_.pieces, [&](size_t) { return out_; }, exchange);
    return absl::OkStatus();
  }
  AddPieceTransfers(
      pattern_, rank,
      [&](int i) -> const StridedArray& { return pattern_.piece(i); },
      [&](int i) -> const StridedArray& { return out_[i]; },
      exchange.AddStage());
  return absl::OkStatus();
}

// The rest of a pattern follows from its name and these.
bool MovePieces::ListArguments(ArgumentList& list) const {
  list.AddAll(pattern_.pieces);
  list.AddAll(out_);
  list.Add(pattern_.pivot.value());
  list.Add(partner().value_or(-1));
  return true;
}

void MovePieces::Describe(Signature& signature) const {
  DescribePattern(
      pattern_, group_.rank(), [&](int i) { return &pattern_.piece(i); },
      [&](int i) { return &out_[i]; }, signature);
}

void MovePieces::WriteNote(Note& note) const {
  if (partner() && !pattern_.pieces.empty()) {
    note.size = EncodeType(pattern_.pieces.front(), note.words.data());
  }
}

absl::Status MovePieces::Reconcile(const Note& note) {
  MoveTypes types(group_, pattern_);
  SHARDKIT_RETURN_IF_ERROR(types.Reconcile(note));
  return MoveKnownPieces(
      group_, pattern_, [&]() -> absl::StatusOr<absl::Span<const TensorView>> {
        for (int i = 0; i < pattern_.senders.count; ++i) {
          SHARDKIT_ASSIGN_OR_RETURN(const TensorType type, types.Received(i));
          SHARDKIT_RETURN_IF_ERROR(
              CheckOutput(group_, pattern_.senders.first + i, out_[i], type));
        }
        return out_;
      });
}

absl::StatusOr<std::vector<Tensor>> MovePiecesToNew(
    Communicator& group, const PiecePattern& pattern,
    absl::FunctionRef<Device(int)> device_of) {
  MoveTypes types(group, pattern);
  SHARDKIT_RETURN_IF_ERROR(group.Run(types));
  std::vector<Tensor> results;
  std::vector<TensorView> views;
  SHARDKIT_RETURN_IF_ERROR(MoveKnownPieces(
      group, pattern, [&]() -> absl::StatusOr<absl::Span<const TensorView>> {
        std::vector<Allocation> wanted;
        wanted.reserve(pattern.senders.count);
        for (int i = 0; i < pattern.senders.count; ++i) {
          SHARDKIT_ASSIGN_OR_RETURN(TensorType type, types.Received(i));
          wanted.push_back({std::move(type), device_of(i)});
        }
        SHARDKIT_ASSIGN_OR_RETURN(results, AllocateAll(wanted));
        views.assign(results.begin(), results.end());
        return absl::MakeConstSpan(views);
      }));
  return results;
}

}  // namespace shardkit::internal
