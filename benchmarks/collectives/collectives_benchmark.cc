// The collectives by size, named OPERATION/TRANSPORT/RANKS/BYTES, where BYTES
// is the size of one rank's whole tensor. Gloo's own all-reduce and broadcast
// run beside ours as OPERATION/gloo/RANKS/BYTES, and a PreparedCall has
// /prepared at the end.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gloo/allreduce.h"
#include "gloo/broadcast.h"
#include "gloo/math.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/benchmarks/support/bare_gloo.h"
#include "shardkit/benchmarks/support/rank_benchmark.h"
#include "shardkit/tensor/copy.h"

namespace shardkit::benchmarks {
namespace {

constexpr GroupRank kRoot(0);

// `in` and `out` are float32 vectors, also given as one chunk for each rank.
struct Operands {
  ProcessGroup group;
  std::shared_ptr<gloo::Context> gloo;
  Tensor in;
  Tensor out;
  std::vector<Tensor> ins;
  std::vector<Tensor> outs;

  int rank() const { return group.rank().value(); }
  bool is_root() const { return group.rank() == kRoot; }
  float* values() const { return reinterpret_cast<float*>(out.data()); }
};

struct Operation {
  std::function<absl::Status(const Operands&)> call;
  // The last element of `out` after one call, where rank r starts with r + 1 in
  // both tensors.
  std::function<int(int rank, int size)> expected;
  std::function<PreparedCall(const Operands&)> prepare = nullptr;
};

absl::Status GlooAllReduce(const Operands& x) {
  gloo::AllreduceOptions options(x.gloo);
  options.setOutput(x.values(), x.out.num_elements());
  options.setReduceFunction(
      static_cast<void (*)(void*, const void*, const void*, size_t)>(
          &gloo::sum<float>));
  gloo::allreduce(options);
  return absl::OkStatus();
}

absl::Status GlooBroadcast(const Operands& x) {
  gloo::BroadcastOptions options(x.gloo);
  options.setOutput(x.values(), x.out.num_elements());
  options.setRoot(kRoot.value());
  gloo::broadcast(options);
  return absl::OkStatus();
}

std::map<std::string, Operation> Operations() {
  const auto root = [](int, int) { return 1; };
  const auto last = [](int, int size) { return size; };
  const auto sum = [](int, int size) { return size * (size + 1) / 2; };
  return {
      {"broadcast",
       {[](const Operands& x) { return x.group.Broadcast(x.out, kRoot); }, root,
        [](const Operands& x) {
          return x.group.PrepareBroadcast(x.out, kRoot);
        }}},
      {"broadcast/gloo", {GlooBroadcast, root}},
      {"scatter",
       {[](const Operands& x) {
          return x.group.ScatterInto(x.is_root() ? x.ins : ConstTensorViews(),
                                     x.outs.back(), kRoot);
        },
        root}},
      {"gather",
       {[](const Operands& x) {
          return x.group.GatherInto(
              x.ins[0], x.is_root() ? x.outs : TensorViews(), kRoot);
        },
        [](int rank, int size) { return rank == 0 ? size : rank + 1; }}},
      {"all_gather",
       {[](const Operands& x) {
          return x.group.AllGatherInto(x.ins[0], x.outs);
        },
        last,
        [](const Operands& x) {
          return x.group.PrepareAllGather(x.ins[0], x.outs);
        }}},
      {"all_to_all",
       {[](const Operands& x) { return x.group.AllToAllInto(x.ins, x.outs); },
        last,
        [](const Operands& x) {
          return x.group.PrepareAllToAll(x.ins, x.outs);
        }}},
      {"reduce_scatter",
       {[](const Operands& x) {
          return x.group.ReduceScatterInto(x.ins, x.outs.back());
        },
        sum,
        [](const Operands& x) {
          return x.group.PrepareReduceScatter(x.ins, x.outs.back());
        }}},
      {"all_reduce",
       {[](const Operands& x) { return x.group.AllReduce(x.out); }, sum,
        [](const Operands& x) { return x.group.PrepareAllReduce(x.out); }}},
      {"all_reduce/gloo", {GlooAllReduce, sum}},
      {"send",
       {[](const Operands& x) {
          if (x.rank() > 1) return absl::OkStatus();
          return x.is_root() ? x.group.Send(x.in, GroupRank(1))
                             : x.group.ReceiveInto(x.out, kRoot);
        },
        [](int rank, int) { return rank > 1 ? rank + 1 : 1; }}},
  };
}

absl::StatusOr<Job> SetUp(const Operation& operation, int64_t bytes,
                          bool prepared, const ProcessGroup& group) {
  Operands x{group, nullptr, {}, {}, {}, {}};
  SHARDKIT_ASSIGN_OR_RETURN(x.gloo, ConnectBareGloo(group));
  const std::vector<float> start(bytes / 4, static_cast<float>(x.rank() + 1));
  SHARDKIT_ASSIGN_OR_RETURN(x.in, Tensor::FromValues({bytes / 4}, start));
  SHARDKIT_ASSIGN_OR_RETURN(x.out, Clone(x.in));
  SHARDKIT_ASSIGN_OR_RETURN(x.ins, x.in.Chunk(0, group.size()));
  SHARDKIT_ASSIGN_OR_RETURN(x.outs, x.out.Chunk(0, group.size()));
  const auto call = std::make_shared<PreparedCall>();
  if (prepared) *call = operation.prepare(x);
  return Job{[=](bool check) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(prepared ? call->Run() : operation.call(x));
    if (check &&
        x.values()[bytes / 4 - 1] !=
            static_cast<float>(operation.expected(x.rank(), group.size()))) {
      return absl::DataLossError("wrong result");
    }
    return absl::OkStatus();
  }};
}

void RegisterOver(const std::string& name, TransportChoice transport,
                  int ranks) {
  Register({absl::StrCat("barrier/", name, "/", ranks), ranks, 200, 0,
            [](const ProcessGroup& group) {
              return Job{[=](bool) { return group.Barrier(); }};
            },
            transport});
  for (const auto& entry : Operations()) {
    const bool is_gloo = absl::EndsWith(entry.first, "/gloo");
    if (is_gloo && transport != TransportChoice::kTcp) continue;
    const std::string prefix =
        is_gloo ? entry.first : absl::StrCat(entry.first, "/", name);
    for (int64_t bytes = 64; bytes <= 64 << 20; bytes *= 16) {
      for (const bool prepared : {false, true}) {
        if (prepared && entry.second.prepare == nullptr) continue;
        Register({absl::StrCat(prefix, "/", ranks, "/", bytes,
                               prepared ? "/prepared" : ""),
                  ranks, CallsFor(bytes), bytes,
                  [=](const ProcessGroup& group) {
                    return SetUp(entry.second, bytes, prepared, group);
                  },
                  transport});
      }
    }
  }
}

void RegisterAll() {
  for (const int ranks : {2, 4}) {
    RegisterOver("auto", TransportChoice::kAuto, ranks);
    RegisterOver("tcp", TransportChoice::kTcp, ranks);
  }
}

}  // namespace
}  // namespace shardkit::benchmarks

int main(int argc, char** argv) {
  return shardkit::benchmarks::Main(argc, argv,
                                    shardkit::benchmarks::RegisterAll);
}
