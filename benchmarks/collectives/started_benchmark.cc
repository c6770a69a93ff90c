// What starting a call costs and what it hides, on 2 ranks, beside the blocking
// forms. Each time is the median over repetitions of the slower rank's.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit::benchmarks {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

class Timer {
 public:
  explicit Timer(const ProcessGroup& group) : group_(group) {}

  // Microseconds for each of `calls` calls, without the time that they add to
  // `left_out`. The first error is kept.
  double Time(int calls, absl::FunctionRef<absl::Status()> call) {
    std::vector<double> times(11);
    status.Update(call());
    for (double& time : times) {
      status.Update(group_.Barrier());
      left_out = {};
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < calls; ++i) status.Update(call());
      time = Microseconds(Clock::now() - start - left_out).count() / calls;
    }
    status.Update(group_.AllReduce(*TensorView::Of(times), ReduceOp::kMax));
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

  void Print(const char* what, double value, const char* unit = "us") const {
    if (group_.rank() != GroupRank(0)) return;
    std::printf("  %-52s %10.2f %s\n", what, value, unit);
  }

  absl::Status status;
  Clock::duration left_out{};

 private:
  const ProcessGroup& group_;
};

absl::Status TimeSmallCall(const ProcessGroup& group, int calls, Timer& timer) {
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor x, Tensor::Zeros(DType::kF32, {16}));
  const PreparedCall sum = group.PrepareAllReduce(x);
  const double run = timer.Time(calls, [&] { return sum.Run(); });
  timer.Print("64-byte all-reduce, Run", run);
  timer.Print("  added by Start and Wait (target: at most 10)",
              timer.Time(calls, [&] { return sum.Start().Wait(); }) - run);
  const auto on_worker = [&] {
    const Work work = sum.Start();
    work.WaitFor(absl::Minutes(1));
    return work.Wait();
  };
  timer.Print("  added by Start and WaitFor, which never helps",
              timer.Time(calls, on_worker) - run);
  return absl::OkStatus();
}

absl::Status TimeLargeCall(const ProcessGroup& group, Timer& timer) {
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor x,
                            Tensor::Zeros(DType::kF32, {16 << 20}));
  const PreparedCall sum = group.PrepareAllReduce(x);
  const double run = timer.Time(1, [&] { return sum.Run(); });
  const double exposed = timer.Time(1, [&] {
    const Work work = sum.Start();
    const Clock::time_point start = Clock::now();
    std::this_thread::sleep_for(Microseconds(run));
    timer.left_out += Clock::now() - start;
    return work.Wait();
  });
  timer.Print("64 MiB all-reduce, Run", run);
  timer.Print("  hidden by a sleep as long (target: at least 90)",
              100 * (1 - exposed / run), "%");
  return absl::OkStatus();
}

absl::Status TimeSwaps(const ProcessGroup& group, int calls, Timer& timer) {
  const GroupRank peer(1 - group.rank().value());
  for (const int64_t bytes : {64, 16 << 20}) {
    SHARDKIT_ASSIGN_OR_RETURN(const Tensor both,
                              Tensor::Zeros(DType::kU8, {2 * bytes}));
    SHARDKIT_ASSIGN_OR_RETURN(const auto halves, both.Chunk(0, 2));
    const PreparedCall send = group.PrepareSend(halves[0], peer);
    const PreparedCall receive = group.PrepareReceive(halves[1], peer);
    const int count = bytes == 64 ? calls : 2;
    timer.Print(bytes == 64 ? "64 bytes each way, blocking in turn"
                            : "16 MiB each way, blocking in turn",
                timer.Time(count, [&] {
                  const bool first = peer == GroupRank(1);
                  SHARDKIT_RETURN_IF_ERROR((first ? send : receive).Run());
                  return (first ? receive : send).Run();
                }));
    timer.Print("  both started", timer.Time(count, [&] {
      const Work sent = send.Start();
      SHARDKIT_RETURN_IF_ERROR(receive.Start().Wait());
      return sent.Wait();
    }));
  }
  return absl::OkStatus();
}

absl::Status TimeList(const ProcessGroup& group, Timer& timer) {
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor flat,
                            Tensor::Zeros(DType::kF32, {1000 * 256}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto list, flat.Chunk(0, 1000));
  timer.Print("1,000 all-reduces of 1 KiB", timer.Time(1, [&] {
    for (const Tensor& x : list) SHARDKIT_RETURN_IF_ERROR(group.AllReduce(x));
    return absl::OkStatus();
  }));
  const TensorViews views = list;
  timer.Print("  as one AllReduceMany",
              timer.Time(3, [&] { return group.AllReduceMany(views); }));
  const PreparedCall many = group.PrepareAllReduceMany(views);
  timer.Print("  prepared", timer.Time(3, [&] { return many.Run(); }));
  return absl::OkStatus();
}

absl::Status TimeAll(const ProcessGroup& group) {
  const bool tcp = group.transports().tcp_peers > 0;
  if (group.rank() == GroupRank(0)) std::puts(tcp ? "TCP" : "Shared memory");
  const int calls = tcp ? 200 : 2000;
  Timer timer(group);
  SHARDKIT_RETURN_IF_ERROR(TimeSmallCall(group, calls, timer));
  SHARDKIT_RETURN_IF_ERROR(TimeLargeCall(group, timer));
  SHARDKIT_RETURN_IF_ERROR(TimeSwaps(group, calls, timer));
  SHARDKIT_RETURN_IF_ERROR(TimeList(group, timer));
  return timer.status;
}

}  // namespace
}  // namespace shardkit::benchmarks

int main() {
  using shardkit::TransportChoice;
  for (const auto transport : {TransportChoice::kAuto, TransportChoice::kTcp}) {
    shardkit::LocalRanksOptions options;
    options.timeout = absl::Minutes(5);
    options.group.transport = transport;
    const absl::Status status =
        shardkit::RunLocalRanks(2, shardkit::benchmarks::TimeAll, options);
    if (!status.ok()) {
      std::fprintf(stderr, "%s\n", status.ToString().c_str());
      return 1;
    }
  }
  return 0;
}
