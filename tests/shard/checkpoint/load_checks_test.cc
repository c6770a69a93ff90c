// What a load refuses, before it writes anything.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/read/discovery.h"
#include "shardkit/shard/checkpoint/read/sample_data.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/gather.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {
namespace {

using LoadChecks = InScratch;

// Tensors "0", "1" and so on, of which number `changed` has other values.
TensorDict TrainingStep(int tensors, int64_t bytes_each, int changed) {
  TensorDict step;
  for (int i = 0; i < tensors; ++i) {
    step[absl::StrCat(i)] =
        Noise(DType::kU8, {bytes_each}, i == changed ? 1 : 2);
  }
  return step;
}

TEST_F(LoadChecks, RanksWithDifferentStepsAreRefused) {
  for (const int tensors : {1, 300}) {
    const TensorDict step = TrainingStep(tensors, 600'000 / tensors, -1);
    ASSERT_OK(WriteSafetensors(scratch_ + "a", step));
    ASSERT_OK(WriteSafetensors(scratch_ + "copy", step));
    ASSERT_OK(WriteSafetensors(
        scratch_ + "b", TrainingStep(tensors, 600'000 / tensors, tensors / 2)));
    OnRanks(2, [&](const ProcessGroup& group) {
      const bool first = group.rank() == GroupRank(0);
      const auto rows = [](const std::string&, const TensorType&) {
        return OnMesh({2}, {Shard(0)});
      };
      ASSERT_OK_AND_ASSIGN(
          const DTensorDict loaded,
          LoadDTensors(group, scratch_ + (first ? "a" : "copy"), rows));
      EXPECT_THAT(
          LoadCheckpointInto(group, scratch_ + (first ? "a" : "b"), loaded),
          IsInvalid("disagree on the checkpoint's data"));
      const std::string name = absl::StrCat(tensors / 2);
      EXPECT_TRUE(
          SameBits(AllGather(group, loaded.at(name)).value(), step.at(name)));
    });
  }
}

TEST_F(LoadChecks, SamplesAreSmallOrComplete) {
  if (BytesRead() < 0) GTEST_SKIP() << "the kernel does not count I/O";
  const auto sample = [&](const TensorDict& tensors) {
    EXPECT_OK(WriteSafetensors(scratch_ + "a", tensors));
    const internal::Catalog catalog =
        internal::OpenCatalog(scratch_ + "a").value();
    std::vector<const std::string*> names;
    for (const auto& [name, tensor] : tensors) names.push_back(&name);
    const int64_t before = BytesRead();
    std::string checksum = internal::ChecksumOfSamples(catalog, names).value();
    // The slack is for reading the count itself.
    EXPECT_LT(BytesRead() - before, (64 << 10) + 256);
    return checksum;
  };
  for (const int tensors : {1, 7, 3000}) {
    const int64_t bytes = 1'000'000 / tensors;
    EXPECT_NE(sample(TrainingStep(tensors, bytes, -1)),
              sample(TrainingStep(tensors, bytes, 0)));
  }
  const TensorDict small = {{"a", Noise(DType::kU8, {65'000}, 1)},
                            {"b", Iota({2})},
                            {"c", Iota({0})}};
  const std::string before = sample(small);
  small.at("a").data()[64'999] ^= std::byte{1};
  EXPECT_NE(sample(small), before);
}

TEST_F(LoadChecks, PartialTargetsAreCheckedLikeOthers) {
  const std::string file = scratch_ + "model";
  ASSERT_OK(WriteSafetensors(
      file, {{"a", Iota({4})}, {"b", Iota({4})}, {"c", Iota({4}, 1)}}));
  OnRanks(2, [&](const ProcessGroup& group) {
    const Tensor memory = Iota({5}, 100);
    const auto at = [&](int64_t start, const MeshPlacement& placement) {
      return DTensor::FromLocal(group, *memory.Narrow(0, start, 4),
                                OnMesh({2}, {placement}))
          .value();
    };
    const DTensor addends = at(0, Partial());
    for (const DTensor& other : {at(1, Replicate()), at(1, Partial())}) {
      EXPECT_THAT(LoadCheckpointInto(group, file,
                                     DTensorDict{{"a", addends}, {"b", other}}),
                  IsInvalid("\"a\" and \"b\" overlap"));
      EXPECT_TRUE(SameBits(memory, Iota({5}, 100)));
    }
    EXPECT_OK(LoadCheckpointInto(group, file,
                                 DTensorDict{{"a", addends}, {"b", addends}}));
    EXPECT_TRUE(SameBits(AllGather(group, addends).value(), Iota({4})));
    const auto differ =
        Fails(absl::StatusCode::kFailedPrecondition, "one target");
    EXPECT_THAT(LoadCheckpointInto(group, file,
                                   DTensorDict{{"a", addends}, {"c", addends}}),
                differ);
    // One piece of memory cannot hold both a value and an addend of zero.
    EXPECT_THAT(LoadCheckpointInto(
                    group, file,
                    DTensorDict{{"a", addends}, {"b", at(0, Replicate())}}),
                differ);
  });
}

// Comparing every pair of these would run for many minutes.
TEST_F(LoadChecks, ManyColumnsOfOneMatrixMayBeTargets) {
  constexpr int kColumns = AtScale(100'000);
  const Tensor stored = Iota({2, kColumns});
  const Tensor matrix = Iota({2, kColumns}, -1);
  TensorDict sources;
  TensorDict targets;
  for (int i = 0; i < kColumns; ++i) {
    sources[absl::StrCat(i)] = *stored.Narrow(1, i, 1);
    targets[absl::StrCat(i)] = *matrix.Narrow(1, i, 1);
  }
  ASSERT_OK(WriteSafetensors(scratch_ + "a", sources));
  ASSERT_OK(Checkpoint::Open(scratch_ + "a")->ReadInto(targets));
  EXPECT_TRUE(SameBits(matrix, stored));
}

}  // namespace
}  // namespace shardkit
