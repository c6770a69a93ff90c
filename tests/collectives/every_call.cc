#include "shardkit/tests/collectives/every_call.h"

#include <memory>

#include "gtest/gtest.h"
#include "shardkit/shard/plan.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

// One rank's tensors. Input i of each rank is meant for rank i.
struct CallTensors {
  CallTensors(const ProcessGroup& group, int64_t length, bool strided)
      : rank(group.rank().value()),
        size(group.size()),
        shape(strided ? ShapeOf({2, 2, 2, 2, length / 16})
                      : ShapeOf({length})) {
    for (int i = 0; i < 2 * size; ++i) {
      (i < size ? in : out)
          .push_back(strided ? Blank({DType::kI64, shape}) : Iota(shape));
    }
    inputs = in;
    outputs = out;
    first_input = {in[0]};
    first_output = {out[0]};
    input_lists = {inputs};
    output_lists = {outputs};
  }

  static int64_t First(int step, int from, int to) {
    return step * 10000 + from * 100 + to;
  }

  // Output 0 starts as input 0, for the calls that work in place.
  void Fill(int step) const {
    for (int to = 0; to < size; ++to) {
      Copy(Iota(shape, First(step, rank, to)), in[to]).IgnoreError();
    }
    Copy(in[0], out[0]).IgnoreError();
  }

  void ExpectPiece(int index, int step, int from, int to) const {
    EXPECT_TRUE(BitwiseEqual(out[index], Iota(shape, First(step, from, to))));
  }

  const int rank;
  const int size;
  const Shape shape;
  std::vector<Tensor> in;
  std::vector<Tensor> out;
  ConstTensorViews inputs;
  TensorViews outputs;
  ConstTensorViews first_input;
  TensorViews first_output;
  std::vector<ConstTensorViews> input_lists;
  std::vector<TensorViews> output_lists;
  const ConstTensorViews no_inputs = {};
  const TensorViews no_outputs = {};
};

// Each rank sends all its rows to the next.
BoundCall RowsCall(const ProcessGroup& group, int64_t length) {
  const int rank = group.rank().value();
  const int size = group.size();
  const int previous = (rank + size - 1) % size;
  Ints sent(size);
  sent[(rank + 1) % size] = length;
  const Tensor counts = Tensor::FromValues({size}, sent).value();
  const Tensor got = Iota({size});
  const Tensor rows = Iota({length});
  const Tensor out = Iota({length});
  return {
      "AllToAllRows",
      [=] { return group.AllToAllRowsInto(rows, counts, out, got); },
      [=] { return group.PrepareAllToAllRows(rows, counts, out, got); },
      [=](int step) { Copy(Iota({length}, step + rank), rows).IgnoreError(); },
      [=](int step) {
        EXPECT_EQ(IntsOf(got)[previous], length);
        EXPECT_TRUE(BitwiseEqual(out, Iota({length}, step + previous)));
      },
      /*calls=*/2};
}

}  // namespace

std::vector<BoundCall> EveryCall(const ProcessGroup& group, int64_t length,
                                 bool strided) {
  const auto t = std::make_shared<CallTensors>(group, length, strided);
  const int rank = t->rank;
  const int last = t->size - 1;
  const GroupRank root(last);
  std::vector<BoundCall> calls;
  const auto add = [&](std::string name, const auto& plain, const auto& prepare,
                       const auto& check) {
    calls.push_back({std::move(name), plain, prepare,
                     [t](int step) { t->Fill(step); }, check});
  };
  const auto one = [=](int from, int to) {
    return [=](int step) { t->ExpectPiece(0, step, from, to); };
  };
  const auto each = [=](int count, int to) {
    return [=](int step) {
      for (int i = 0; i < count; ++i) t->ExpectPiece(i, step, i, to);
    };
  };
  const ConstTensorViews* const scattered =
      rank == last ? &t->inputs : &t->no_inputs;
  const TensorViews* const gathered =
      rank == last ? &t->outputs : &t->no_outputs;
  // The last rank has the largest values.
  constexpr ReduceOp kMax = ReduceOp::kMax;

  add(
      "Barrier", [=] { return group.Barrier(); },
      [=] { return group.PrepareBarrier(); }, one(rank, 0));
  add(
      "Broadcast", [=] { return group.Broadcast(t->outputs[0], root); },
      [=] { return group.PrepareBroadcast(t->outputs[0], root); },
      one(last, 0));
  add(
      "AllReduce", [=] { return group.AllReduce(t->outputs[0], kMax); },
      [=] { return group.PrepareAllReduce(t->outputs[0], kMax); },
      one(last, 0));
  add(
      "Scatter",
      [=] { return group.ScatterInto(*scattered, t->outputs[0], root); },
      [=] { return group.PrepareScatter(*scattered, t->outputs[0], root); },
      one(last, rank));
  add(
      "Gather", [=] { return group.GatherInto(t->inputs[0], *gathered, root); },
      [=] { return group.PrepareGather(t->inputs[0], *gathered, root); },
      each(rank == last ? t->size : 0, 0));
  add(
      "AllGather",
      [=] { return group.AllGatherInto(t->inputs[0], t->outputs); },
      [=] { return group.PrepareAllGather(t->inputs[0], t->outputs); },
      each(t->size, 0));
  add(
      "AllToAll", [=] { return group.AllToAllInto(t->inputs, t->outputs); },
      [=] { return group.PrepareAllToAll(t->inputs, t->outputs); },
      each(t->size, rank));
  add(
      "ReduceScatter",
      [=] { return group.ReduceScatterInto(t->inputs, t->outputs[0], kMax); },
      [=] {
        return group.PrepareReduceScatter(t->inputs, t->outputs[0], kMax);
      },
      one(last, rank));
  add(
      "AllReduceInto",
      [=] { return group.AllReduceInto(t->inputs[0], t->outputs[0], kMax); },
      [=] { return group.PrepareAllReduce(t->inputs[0], t->outputs[0], kMax); },
      one(last, 0));
  const auto every_piece_of_last = [=](int step) {
    for (int i = 0; i < t->size; ++i) t->ExpectPiece(i, step, last, i);
  };
  add(
      "AllReduceManyInto",
      [=] { return group.AllReduceManyInto(t->inputs, t->outputs, kMax); },
      [=] { return group.PrepareAllReduceMany(t->inputs, t->outputs, kMax); },
      every_piece_of_last);
  add(
      "AllReduceMany",
      [=] { return group.AllReduceMany(t->first_output, kMax); },
      [=] { return group.PrepareAllReduceMany(t->first_output, kMax); },
      one(last, 0));
  add(
      "AllGatherMany",
      [=] { return group.AllGatherManyInto(t->first_input, t->output_lists); },
      [=] {
        return group.PrepareAllGatherMany(t->first_input, t->output_lists);
      },
      each(t->size, 0));
  add(
      "ReduceScatterMany",
      [=] {
        return group.ReduceScatterManyInto(t->input_lists, t->first_output,
                                           kMax);
      },
      [=] {
        return group.PrepareReduceScatterMany(t->input_lists, t->first_output,
                                              kMax);
      },
      one(last, rank));
  calls.push_back(RowsCall(group, length));

  const Plan plan =
      Plan::Create(
          group, {{"w", DType::kI64, Layout::Whole(t->shape, GlobalRank(last)),
                   Layout::Replicated(t->shape, group.ranks()).value()}})
          .value();
  const ConstTensorViews sources =
      rank == last ? ConstTensorViews{t->in[0]} : ConstTensorViews();
  const TensorViews targets = {t->out[0]};
  add(
      "Plan", [=] { return plan.Run(sources, targets); },
      [=] { return plan.Prepare(sources, targets); }, one(last, 0));

  if (rank == 0 && last > 0) {
    add(
        "Send", [=] { return group.Send(t->inputs[1], GroupRank(1)); },
        [=] { return group.PrepareSend(t->inputs[1], GroupRank(1)); },
        one(0, 0));
  } else if (rank == 1) {
    add(
        "Receive",
        [=] { return group.ReceiveInto(t->outputs[0], GroupRank(0)); },
        [=] { return group.PrepareReceive(t->outputs[0], GroupRank(0)); },
        one(0, 1));
  }
  return calls;
}

}  // namespace shardkit
