#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "shardkit/benchmarks/mpi/contest.h"
#include "shardkit/shard/device_mesh.h"
#include "shardkit/shard/plan.h"

namespace shardkit::benchmarks {
namespace {

// Small whole numbers, whose sums are exact, in no pattern that repeats.
void FillFloats(float* values, int64_t count, uint32_t seed) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(
        (static_cast<uint32_t>(i) + (seed << 27)) * 2654435761U >> 20);
  }
}

// `make` is called only if the row is wanted.
void RunCell(const Contest& contest, absl::string_view row, int64_t bytes,
             const std::function<Sides()>& make) {
  if (!contest.Wants(row, bytes)) return;
  const Sides sides = make();
  const uint32_t rank = contest.group.rank().value();
  FillFloats(contest.in, bytes / 4, 2 * rank);
  contest.CheckEqual(row, bytes, sides,
                     [&] { FillFloats(contest.out, bytes / 4, 2 * rank + 1); });
  // Sums in place then stay finite.
  std::memset(contest.out, 0, bytes);

  int calls = 1;
  for (const Action& side : sides) {
    calls = std::max(calls, contest.CallsFor(side));
  }
  std::vector<double> times[3];
  contest.Alternate([&](Side side) {
    times[side].push_back(contest.Time(sides[side], calls));
  });
  Figures figures;
  for (const Side side : kSides) {
    const std::string name(kSideNames[side]);
    figures.emplace_back(name, Percentile(times[side], 50));
    if (side == kMpi) continue;
    std::vector<double> ratios = times[side];
    for (int i = 0; i < contest.turns; ++i) ratios[i] /= times[kMpi][i];
    figures.emplace_back(name + "_ratio", Percentile(ratios, 50));
  }
  contest.Report(row, bytes, figures);
}

// Each side does `first` and then `second`.
Sides InSequence(const Sides& first, const Sides& second) {
  Sides both;
  for (const Side side : kSides) {
    both[side] = [a = first[side], b = second[side]] {
      a();
      b();
    };
  }
  return both;
}

// The calls on an n by n matrix of F32. It must outlive what it returns.
class MatrixCalls {
 public:
  MatrixCalls(const Contest& contest, int n)
      : group_(contest.group),
        mpi_(contest.mpi),
        in_(contest.in),
        out_(contest.out),
        n_(n),
        count_(n * n),
        piece_(count_ / group_.size()),
        source_(View(in_, {count_})),
        whole_(View(out_, {count_})) {
    for (int64_t i = 0; i < group_.size(); ++i) {
      ins_.push_back(View(in_ + i * piece_, {piece_}));
      outs_.push_back(View(out_ + i * piece_, {piece_}));
    }
  }

  Sides AllReduce() const {
    return {[this] { Must(group_.AllReduce(whole_)); },
            Running(group_.PrepareAllReduce(whole_)),
            [this] { mpi_.AllReduce(out_, count_); }};
  }

  // From two roots in turn, or MPI's root would run many calls ahead.
  Sides Broadcast() const {
    const auto from = [this](int root) -> Sides {
      return {[=] { Must(group_.Broadcast(whole_, GroupRank(root))); },
              Running(group_.PrepareBroadcast(whole_, GroupRank(root))),
              [=] { mpi_.Broadcast(out_, count_, root); }};
    };
    return InSequence(from(0), from(1));
  }

  Sides AllGather() const {
    return {[this] { Must(group_.AllGatherInto(ins_[0], outs_)); },
            Running(group_.PrepareAllGather(ins_[0], outs_)),
            [this] { mpi_.AllGather(in_, out_, piece_); }};
  }

  Sides AllToAll() const {
    return {[this] { Must(group_.AllToAllInto(ins_, outs_)); },
            Running(group_.PrepareAllToAll(ins_, outs_)),
            [this] { mpi_.AllToAll(in_, out_, piece_); }};
  }

  Sides ReduceScatter() const {
    return {[this] { Must(group_.ReduceScatterInto(ins_, outs_[0])); },
            Running(group_.PrepareReduceScatter(ins_, outs_[0])),
            [this] { mpi_.ReduceScatter(in_, out_, piece_); }};
  }

  Sides PingPong() const {
    const int peer = group_.rank().value() ^ 1;
    const Sides send = {[=] { Must(group_.Send(source_, GroupRank(peer))); },
                        Running(group_.PrepareSend(source_, GroupRank(peer))),
                        [=] { mpi_.Send(in_, count_, peer); }};
    const Sides receive = {
        [=] { Must(group_.ReceiveInto(whole_, GroupRank(peer))); },
        Running(group_.PrepareReceive(whole_, GroupRank(peer))),
        [=] { mpi_.Receive(out_, count_, peer); }};
    return peer % 2 == 1 ? InSequence(send, receive)
                         : InSequence(receive, send);
  }

  Sides ShardAndGather() const {
    const Layout rows = Split(0);
    const Layout on_root = Layout::Whole(MatrixShape(), GlobalRank(0));
    return InSequence(
        Planned(on_root, rows, [this] { mpi_.Scatter(in_, out_, piece_); }),
        Planned(rows, on_root, [this] { mpi_.Gather(in_, out_, piece_); }));
  }

  Sides Reshard() const {
    return Planned(Split(0), Split(1), mpi_.PrepareReshard(in_, out_, n_));
  }

 private:
  static TensorView View(float* data, absl::Span<const int64_t> shape) {
    return Must(TensorView::Create(data, DType::kF32, shape));
  }

  Shape MatrixShape() const { return Must(Shape::Create({n_, n_})); }

  Layout Split(int dim) const {
    const DeviceMesh mesh = Must(DeviceMesh::Create(group_, {group_.size()}));
    return Must(Must(mesh.Spec({Shard(dim)})).BuildLayout(MatrixShape()));
  }

  Sides Planned(const Layout& from, const Layout& to, Action with_mpi) const {
    const Plan plan = Must(Plan::Create(group_, {{"", DType::kF32, from, to}}));
    std::vector<ConstTensorView> sources;
    std::vector<TensorView> targets;
    for (const TensorType& type : plan.source_types()) {
      sources.push_back(View(in_, type.shape.dims()));
    }
    for (const TensorType& type : plan.target_types()) {
      targets.push_back(View(out_, type.shape.dims()));
    }
    return {[=] { Must(plan.Run(sources, targets)); },
            Running(plan.Prepare(sources, targets)), std::move(with_mpi)};
  }

  const ProcessGroup& group_;
  MpiPeer& mpi_;
  float* const in_;
  float* const out_;
  const int n_;
  const int count_;
  const int piece_;
  const ConstTensorView source_;
  const TensorView whole_;
  std::vector<ConstTensorView> ins_;
  std::vector<TensorView> outs_;
};

}  // namespace

void RunTable(const Contest& contest) {
  RunCell(contest, "barrier", 0, [&]() -> Sides {
    return {[&] { Must(contest.group.Barrier()); },
            Running(contest.group.PrepareBarrier()),
            [&] { contest.mpi.Barrier(); }};
  });
  for (const int n : kMatrixSides) {
    const MatrixCalls calls(contest, n);
    for (const auto& row : {std::pair{"all_reduce", &MatrixCalls::AllReduce},
                            {"broadcast", &MatrixCalls::Broadcast},
                            {"all_gather", &MatrixCalls::AllGather},
                            {"all_to_all", &MatrixCalls::AllToAll},
                            {"reduce_scatter", &MatrixCalls::ReduceScatter},
                            {"ping_pong", &MatrixCalls::PingPong},
                            {"plan_shard_gather", &MatrixCalls::ShardAndGather},
                            {"plan_reshard", &MatrixCalls::Reshard}}) {
      RunCell(contest, row.first, int64_t{4} * n * n,
              [&] { return (calls.*row.second)(); });
    }
  }
}

}  // namespace shardkit::benchmarks
