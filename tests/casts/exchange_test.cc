// Casts within an exchange, in host memory and on fake GPUs.

#include "shardkit/collectives/exchange/exchange.h"

#include <cstdint>
#include <utility>

#include "gtest/gtest.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/tensor/cuda/device_copy.h"
#include "shardkit/tensor/kernels/cast.h"
#include "shardkit/tests/cuda/fake_runtime.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit::internal {
namespace {

void RunStage(const ProcessGroup& group, absl::FunctionRef<void(Stage&)> fill) {
  ASSERT_OK(group.communicator().Run(
      "Test",
      [&](Exchange& exchange) {
        fill(exchange.AddStage());
        return absl::OkStatus();
      },
      [](Signature&) {}));
  EXPECT_EQ(fake_gpu::counters().misuses, 0);
}

TEST(CastingExchangeTest, RangesAndLocalCopiesCast) {
  OnGroupsOf({2}, [](const ProcessGroup& group) {
    const int self = group.rank().value();
    int round = 0;
    for (const auto& pair : {std::pair{DType::kF32, DType::kBF16},
                             {DType::kF8E4M3, DType::kF64},
                             {DType::kF16, DType::kBF16}}) {
      const DType from = pair.first, to = pair.second;
      for (const Ints& shape : {Ints{3, 5}, Ints{131, 129}, Ints{131, 129}}) {
        const Device source = AnyDevice(++round + self);
        const Device target = AnyDevice(round / 2);
        const Tensor values = Noise(from, shape, self);
        const Tensor in =
            Placed(self == 0 ? values : Scattered(values), source);
        const Tensor got = Placed(Blank({to, in.shape()}), target);
        const Tensor kept = Placed(Noise(to, shape, 9), target);
        RunStage(group, [&](Stage& stage) {
          const DType wire = WireDType(from, to);
          const int64_t size = ByteRange(in, wire).part.size();
          for (const Relay::Range part : {Relay::Range{8, size}, {0, 8}}) {
            stage.Send(1 - self, ByteRange(in, wire, part));
            stage.Receive(1 - self, ByteRange(got, wire, part));
          }
          stage.Copy(in, kept);
        });
        EXPECT_TRUE(Holds(got, target,
                          ReferenceCast(Noise(from, shape, 1 - self), to)));
        EXPECT_TRUE(Holds(kept, target, ReferenceCast(values, to)));
      }
    }
  });
}

TEST(CastingExchangeTest, HalvesReduceIntoF32WithNoSecondRounding) {
  OnGroupsOf({2, 3}, [](const ProcessGroup& group) {
    const int self = group.rank().value();
    int round = 0;
    for (const DType dtype : {DType::kBF16, DType::kF16}) {
      for (const int64_t count : {5, 9000, 9001}) {
        // Their sums need more bits than either dtype has.
        const auto addend = [](int rank, int64_t i) {
          return rank == 0 ? 4096.0F : static_cast<float>(i % 7) / 4;
        };
        std::vector<float> mine(count), mean(count);
        for (int64_t i = 0; i < count; ++i) {
          mine[i] = addend(self, i);
          for (int rank = 0; rank < group.size(); ++rank) {
            mean[i] += addend(rank, i);
          }
          mean[i] /= static_cast<float>(group.size());
        }
        const Device device = AnyDevice(++round + self);
        const Tensor in = Placed(
            ReferenceCast(*Tensor::FromValues<float>({count}, mine), dtype),
            device);
        const Tensor blank = Noise(DType::kF32, {count}, 1);
        const Tensor out = Placed(round > 3 ? Scattered(blank) : blank, device);
        RunStage(group, [&](Stage& stage) {
          stage.SetReduction(
              {*Reducer::Create(dtype, ReduceOp::kAvg, DType::kF32),
               group.size()});
          for (int peer = 0; peer < group.size(); ++peer) {
            if (peer != self) stage.Contribute(peer, 0, self, ByteRange(in));
          }
          stage.Reduce(group.communicator().everyone(), ByteRange(in),
                       ByteRange(out));
        });
        EXPECT_TRUE(
            Holds(out, device, *Tensor::FromValues<float>({count}, mean)));
      }
    }
  });
}

TEST(CastingExchangeTest, CopiesOfManyChunksCastBetweenAnyDevices) {
  InOneProcess([] {
    const Tensor values = Noise(DType::kF64, {700, 401}, 1);
    const Tensor expected = ReferenceCast(values, DType::kF32);
    for (const auto& [source, target] : {std::pair{Device(), Gpu(0)},
                                         {Gpu(0), Device()},
                                         {Gpu(0), Gpu(0)},
                                         {Gpu(1), Gpu(0)}}) {
      const Tensor out = Placed(Noise(DType::kF32, {700, 401}, 2), target);
      ASSERT_OK(CopyAnywhere(Placed(values, source), out));
      EXPECT_TRUE(Holds(out, target, expected));
    }
    EXPECT_EQ(fake_gpu::counters().misuses, 0);
  });
}

}  // namespace
}  // namespace shardkit::internal
