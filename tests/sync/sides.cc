#include "shardkit/tests/sync/sides.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/support/mixed_transports.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

constexpr int64_t kWidth = 24;
constexpr int64_t kRowsOfK = 5;

// Exact in BF16.
float WeightAt(int64_t age, int64_t row, int64_t column) {
  return static_cast<float>((age * 31 + row * 7 + column * 3) % 251);
}

DTensor Spread(const ProcessGroup& group, DType dtype, const Ints& shape,
               const MeshPlacement& placement, Device device) {
  const MeshShardingSpec spec =
      MeshShardingSpec::Create(Mesh::Create({group.size()})->On(device),
                               {placement})
          .value();
  const Shape own =
      spec.LocalShape(ShapeOf(shape), group.global_rank()).value();
  return DTensor::FromLocal(group, Tensor::Empty(dtype, own, device).value(),
                            spec, ShapeOf(shape))
      .value();
}

// Where this rank's part of a dimension of `extent` starts.
int64_t StartOf(const DTensor& tensor, int64_t extent) {
  const int ranks = tensor.spec().mesh().size();
  return std::min(extent, (extent + ranks - 1) / ranks * tensor.rank().value());
}

}  // namespace

std::string FreeAddress() {
  // Linux gives ports from 32768 to other sockets, which could take it
  // meanwhile.
  int port = 20'000 + getpid() % 10'000;
  while (
      absl::IsAlreadyExists(TcpStoreServer::Start("127.0.0.1", port).status()))
    ++port;
  return absl::StrCat(AddressOfFirstHost(), ":", port);
}

DTensorDict TrainerTensors(const ProcessGroup& group, int64_t rows,
                           Device device) {
  return {
      {"k", Spread(group, DType::kF32, {kRowsOfK, kWidth}, Shard(0), device)},
      {"norm", Spread(group, DType::kF32, {1, kWidth}, Shard(0), device)},
      {"q", Spread(group, DType::kF32, {rows, kWidth}, Shard(0), device)}};
}

void Train(const DTensorDict& tensors, const Ages& ages) {
  for (const auto& [name, age] : {std::pair("q", ages.q),
                                  {"k", ages.k + 100},
                                  {"norm", ages.norm + 200}}) {
    const DTensor& tensor = tensors.at(name);
    const int64_t first = StartOf(tensor, tensor.shape().dims()[0]);
    std::vector<float> values(tensor.local().num_elements());
    float* next = values.data();
    for (int64_t row = 0; row < tensor.local().shape().dims()[0]; ++row) {
      for (int64_t column = 0; column < kWidth; ++column)
        *next++ = WeightAt(age, first + row, column);
    }
    ASSERT_OK(
        Copy(*TensorView::Of(values, tensor.local().shape()), tensor.local()));
  }
}

Mapping EngineMapping() {
  return Mapping::Create(
             {Mapping::Rule({"q", "k"}, {"qk"}).Concat(0).Permute({1, 0})})
      ->WithDType(DType::kBF16);
}

DTensorDict EngineTensors(const ProcessGroup& group, int64_t rows,
                          Device device) {
  return {
      {"norm", Spread(group, DType::kBF16, {1, kWidth}, Replicate(), device)},
      {"qk", Spread(group, DType::kBF16, {kWidth, rows + kRowsOfK}, Shard(1),
                    device)}};
}

::testing::AssertionResult Holds(const DTensorDict& tensors, const Ages& ages) {
  for (const auto& [name, tensor] : tensors) {
    const Tensor host =
        Tensor::Empty(DType::kBF16, tensor.local().shape()).value();
    EXPECT_OK(Copy(tensor.local(), host));
    const auto* const bits = reinterpret_cast<const uint16_t*>(host.data());
    const int64_t columns = host.shape().dims()[1];
    const int64_t rows_of_q = tensor.shape().dims()[1] - kRowsOfK;
    const int64_t first = StartOf(tensor, tensor.shape().dims()[1]);
    for (int64_t i = 0, count = host.num_elements(); i < count; ++i) {
      const int64_t row = first + i % columns;
      const float expected =
          name.size() != 2 ? WeightAt(ages.norm + 200, 0, i)
          : row < rows_of_q
              ? WeightAt(ages.q, row, i / columns)
              : WeightAt(ages.k + 100, row - rows_of_q, i / columns);
      uint32_t wide = 0;
      std::memcpy(&wide, &expected, sizeof(wide));
      if (bits[i] != wide >> 16)
        return ::testing::AssertionFailure() << name << " is wrong at " << i;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace shardkit
