// Every collective with random arguments, in which each rank picks its own form
// of the call and its own strides.

#include <cstdint>
#include <map>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/simulation/simulated_ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

// The same for equal arguments on every rank.
uint64_t Dice(uint64_t seed, uint64_t a, uint64_t b = 0) {
  uint64_t x = seed * 0x9e3779b97f4a7c15 + a * 0xd6e8feb86659fd93 + b;
  for (int round = 0; round < 2; ++round)
    x = (x ^ (x >> 31)) * 0xbf58476d1ce4e5b9;
  return x >> 20;
}

// One rank's part in one random call of each kind.
class RandomCalls {
 public:
  // `sums` caches expected results for all ranks.
  RandomCalls(const ProcessGroup& group, uint64_t seed,
              std::map<int, Tensor>& sums)
      : group_(group),
        rank_(group.rank().value()),
        size_(group.size()),
        seed_(seed),
        root_(static_cast<int>(Dice(seed, 1) % size_)),
        own_(seed * 1000 + rank_),
        sums_(sums) {}

  void Broadcast() {
    const Tensor expected = Iota({WholeLength()}, 7);
    const Tensor tensor = IsRoot() ? Input(expected) : Output(expected);
    ASSERT_OK(Prepares() ? group_.PrepareBroadcast(tensor, root_).Run()
                         : group_.Broadcast(tensor, root_));
    EXPECT_TRUE(BitwiseEqual(tensor, expected));
  }

  void Scatter() {
    const std::vector<Tensor> pieces =
        IsRoot() ? Sent() : std::vector<Tensor>();
    const Tensor expected = Piece(root_.value(), rank_);
    Tensor out = Output(expected);
    if (Allocates()) {
      ASSERT_OK_AND_ASSIGN(out, group_.Scatter(pieces, root_));
    } else {
      ASSERT_OK(Prepares() ? group_.PrepareScatter(pieces, out, root_).Run()
                           : group_.ScatterInto(pieces, out, root_));
    }
    EXPECT_TRUE(BitwiseEqual(out, expected));
  }

  void Gather() {
    const Tensor piece = Input(Piece(rank_, root_.value()));
    const auto expected = IsRoot() ? Received(rank_) : std::vector<Tensor>();
    std::vector<Tensor> out = Outputs(expected);
    if (Allocates()) {
      ASSERT_OK_AND_ASSIGN(out, group_.Gather(piece, root_));
    } else {
      ASSERT_OK(Prepares() ? group_.PrepareGather(piece, out, root_).Run()
                           : group_.GatherInto(piece, out, root_));
    }
    ExpectAll(out, expected);
  }

  void AllGather() {
    const Tensor piece = Input(Piece(rank_, 0));
    const std::vector<Tensor> expected = Received(0);
    std::vector<Tensor> out = Outputs(expected);
    if (Dice(seed_, 2) % 3 == 0) {
      ASSERT_OK_AND_ASSIGN(out, group_.AllGather(piece));
    } else {
      ASSERT_OK(Prepares() ? group_.PrepareAllGather(piece, out).Run()
                           : group_.AllGatherInto(piece, out));
    }
    ExpectAll(out, expected);
  }

  void AllToAll() {
    const std::vector<Tensor> pieces = Sent();
    const std::vector<Tensor> expected = Received(rank_);
    std::vector<Tensor> out = Outputs(expected);
    if (Allocates()) {
      ASSERT_OK_AND_ASSIGN(out, group_.AllToAll(pieces));
    } else {
      ASSERT_OK(Prepares() ? group_.PrepareAllToAll(pieces, out).Run()
                           : group_.AllToAllInto(pieces, out));
    }
    ExpectAll(out, expected);
  }

  void ReduceScatter() {
    const auto length = [&](int to) { return PieceLength(0, to); };
    std::vector<Tensor> pieces(size_);
    for (int to = 0; to < size_; ++to) {
      pieces[to] = Input(Addend(rank_, to, length(to)));
    }
    const Tensor& expected = Sum(rank_, length(rank_));
    Tensor out = Output(expected);
    if (Allocates()) {
      ASSERT_OK_AND_ASSIGN(out, group_.ReduceScatter(pieces));
    } else {
      ASSERT_OK(Prepares() ? group_.PrepareReduceScatter(pieces, out).Run()
                           : group_.ReduceScatterInto(pieces, out));
    }
    EXPECT_TRUE(BitwiseEqual(out, expected));
  }

  void AllReduce() {
    const Tensor tensor = Input(Addend(rank_, size_, WholeLength()));
    ASSERT_OK(Prepares() ? group_.PrepareAllReduce(tensor).Run()
                         : group_.AllReduce(tensor));
    EXPECT_TRUE(BitwiseEqual(tensor, Sum(size_, WholeLength())));
  }

  // The whole tensors of the calls above, cut into lists.
  void Lists() {
    const int count = 1 + static_cast<int>(Dice(seed_, 7) % 4);
    const auto cut = [&](const Tensor& whole) {
      return *whole.Chunk(0, count);
    };
    const auto cut_each = [&](const std::vector<Tensor>& wholes, auto& lists) {
      for (const Tensor& whole : wholes) {
        const std::vector<Tensor> parts = cut(whole);
        for (int i = 0; i < count; ++i) lists[i].push_back(parts[i]);
      }
    };
    const Tensor tensor = Input(Addend(rank_, size_, WholeLength()));
    ASSERT_OK(Prepares() ? group_.PrepareAllReduceMany(cut(tensor)).Run()
                         : group_.AllReduceMany(cut(tensor)));
    EXPECT_TRUE(BitwiseEqual(tensor, Sum(size_, WholeLength())));
    if (size_ > 17) return;  // The rest takes time for each pair of ranks.

    const Tensor piece = Input(Piece(rank_, 0));
    const std::vector<Tensor> gathered = Outputs(Received(0));
    std::vector<TensorViews> outs(count);
    cut_each(gathered, outs);
    ASSERT_OK(Prepares() ? group_.PrepareAllGatherMany(cut(piece), outs).Run()
                         : group_.AllGatherManyInto(cut(piece), outs));
    ExpectAll(gathered, Received(0));

    std::vector<Tensor> addends(size_);
    for (int to = 0; to < size_; ++to) {
      addends[to] = Input(Addend(rank_, to, PieceLength(0, to)));
    }
    std::vector<ConstTensorViews> pieces(count);
    cut_each(addends, pieces);
    const Tensor& sum = Sum(rank_, PieceLength(0, rank_));
    const Tensor out = Output(sum);
    ASSERT_OK(Prepares()
                  ? group_.PrepareReduceScatterMany(pieces, cut(out)).Run()
                  : group_.ReduceScatterManyInto(pieces, cut(out)));
    EXPECT_TRUE(BitwiseEqual(out, sum));
  }

  void AllToAllRows() {
    if (size_ > 17) return;
    Ints sent, received, values, expected;
    for (int peer = 0; peer < size_; ++peer) {
      const auto add = [&](int from, int to, Ints& counts, Ints& rows) {
        const int64_t count = counts.emplace_back(PieceLength(from, to));
        for (int i = 0; i < count; ++i)
          rows.push_back(from << 20 | to << 10 | i);
      };
      add(rank_, peer, sent, values);
      add(peer, rank_, received, expected);
    }
    const auto tensor = [](const Ints& list) {
      return *Tensor::FromValues({static_cast<int64_t>(list.size())}, list);
    };
    const Tensor rows = Input(tensor(values));
    const Tensor counts = Input(tensor(sent));
    const Tensor out = Output(tensor(expected));
    const Tensor got = Output(counts);
    ASSERT_OK(Prepares()
                  ? group_.PrepareAllToAllRows(rows, counts, out, got).Run()
                  : group_.AllToAllRowsInto(rows, counts, out, got));
    EXPECT_EQ(IntsOf(got), received);
    EXPECT_EQ(IntsOf(out), expected);
  }

  // Each rank passes a piece to the next, starting from the root.
  void SendAndReceive() {
    if (size_ == 1) return;
    const GroupRank next((rank_ + 1) % size_);
    const GroupRank previous((rank_ + size_ - 1) % size_);
    const auto send = [&] {
      const Tensor piece = Input(Piece(rank_, next.value()));
      EXPECT_OK(Prepares() ? group_.PrepareSend(piece, next).Run()
                           : group_.Send(piece, next));
    };
    if (IsRoot()) send();
    const Tensor expected = Piece(previous.value(), rank_);
    Tensor out = Output(expected);
    if (Allocates()) {
      ASSERT_OK_AND_ASSIGN(out, group_.Receive(previous));
    } else {
      ASSERT_OK(Prepares() ? group_.PrepareReceive(out, previous).Run()
                           : group_.ReceiveInto(out, previous));
    }
    EXPECT_TRUE(BitwiseEqual(out, expected));
    if (!IsRoot()) send();
  }

 private:
  bool IsRoot() const { return rank_ == root_.value(); }
  bool Prepares() { return own_() % 2 == 0; }
  // With half of the seeds nobody does, so that one agreement is enough.
  bool Allocates() { return Dice(seed_, 3) % 2 == 0 && own_() % 2 == 0; }

  // Now and then large enough to be relayed in parts.
  int64_t WholeLength() const {
    const bool large = Dice(seed_, 4) % 4 == 0 && size_ <= 12;
    return static_cast<int64_t>(large ? 4096 * size_ + 5
                                      : Dice(seed_, 5) % 600);
  }

  // In a large group most pieces are empty, to keep the test quick.
  int64_t PieceLength(int from, int to) const {
    const uint64_t dice = Dice(seed_, 6, from * 1000 + to);
    if (static_cast<int>(dice % size_) > 12) return 0;
    return static_cast<int64_t>(dice / 1000 % (dice % 7 == 0 ? 300 : 12));
  }

  Tensor Piece(int from, int to) const {
    const int64_t length = PieceLength(from, to);
    if (length == 0) return Tensor();
    return Iota({length, 1 + from % 2}, from * 1'000'000 + to * 1000);
  }

  std::vector<Tensor> Sent() {
    std::vector<Tensor> pieces(size_);
    for (int to = 0; to < size_; ++to) pieces[to] = Input(Piece(rank_, to));
    return pieces;
  }

  std::vector<Tensor> Received(int to) const {
    std::vector<Tensor> pieces(size_);
    for (int from = 0; from < size_; ++from) pieces[from] = Piece(from, to);
    return pieces;
  }

  // Of very different sizes, so that any other order of adding gives other
  // bits.
  static float Term(int from, int to, int64_t i) {
    return static_cast<float>((from * 31 + to * 7 + i) % 101 - 50) /
           static_cast<float>(1 + (from + i) % 7 * 333);
  }

  static Tensor Addend(int from, int to, int64_t length) {
    if (length == 0) return Tensor();
    std::vector<float> values(length);
    for (int64_t i = 0; i < length; ++i) values[i] = Term(from, to, i);
    return Tensor::FromValues({length}, values).value();
  }

  const Tensor& Sum(int to, int64_t length) {
    if (sums_.count(to) > 0) return sums_[to];
    std::vector<float> values(length);
    for (int64_t i = 0; i < length; ++i) {
      values[i] = Term(0, to, i);
      for (int from = 1; from < size_; ++from) values[i] += Term(from, to, i);
    }
    return sums_[to] = Tensor::FromValues({length}, values).value();
  }

  Tensor Input(const Tensor& values) {
    return values.num_elements() > 0 && own_() % 2 == 0 ? Scattered(values)
                                                        : values;
  }

  Tensor Output(const Tensor& like) {
    if (like.num_elements() == 0) return like;
    const Tensor strided = Blank({like.dtype(), like.shape()});
    return own_() % 2 == 0 ? strided : Clone(strided).value();
  }

  std::vector<Tensor> Outputs(std::vector<Tensor> like) {
    for (Tensor& tensor : like) tensor = Output(tensor);
    return like;
  }

  static void ExpectAll(const std::vector<Tensor>& actual,
                        const std::vector<Tensor>& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(BitwiseEqual(actual[i], expected[i])) << "piece " << i;
    }
  }

  const ProcessGroup& group_;
  const int rank_;
  const int size_;
  const uint64_t seed_;
  const GroupRank root_;
  std::minstd_rand own_;
  std::map<int, Tensor>& sums_;
};

void CheckEveryCollective(int size, uint64_t seed) {
  std::map<int, Tensor> sums;
  EXPECT_OK(Simulate(size, seed, [&](const ProcessGroup& group) {
    RandomCalls calls(group, seed, sums);
    calls.Broadcast();
    calls.Scatter();
    calls.Gather();
    calls.AllGather();
    calls.AllToAll();
    calls.ReduceScatter();
    calls.AllReduce();
    calls.Lists();
    calls.AllToAllRows();
    calls.SendAndReceive();
    EXPECT_OK(group.Barrier());
  }));
}

TEST(SimulatedCollectives, InSmallGroups) {
  for (int seed = 0; seed < 66 && !HasFailure(); ++seed) {
    CheckEveryCollective(1 + seed % 11, seed);
  }
}

TEST(SimulatedCollectives, InLargeGroups) {
  uint64_t seed = 1000;
  for (const int size : {17, 64, 65, 300}) CheckEveryCollective(size, ++seed);
}

}  // namespace
}  // namespace shardkit
