// A checkpoint that is seen through a mapping.

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "shardkit/shard/mapping.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/shard/checkpoint/mapped/stored.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/reference_casts.h"

namespace shardkit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Rule = Mapping::Rule;
using MappedView = InScratch;

constexpr auto kRefused = absl::StatusCode::kInvalidArgument;

Mapping Of(std::vector<Rule> rules) {
  return Mapping::Create(std::move(rules)).value();
}

TEST_F(MappedView, ARankReadsOnlyItsOwnPart) {
  if (BytesRead() < 0) GTEST_SKIP() << "the kernel does not count I/O";
  const Tensor heads =
      ReferenceCast(Noise(DType::kF16, {8 * 64, 1024}, 1), DType::kF32);
  const Checkpoint input =
      Stored(scratch_ + "in", {{"k", heads}, {"q", heads}});
  const auto bytes_for_a_quarter = [&](const Rule& rule) {
    const Checkpoint mapped = input.Mapped(Of({rule})).value();
    const Tensor whole = mapped.Read({"out"}).value().at("out");
    const Tensor quarter = whole.Chunk(0, 4).value()[0];
    const Tensor out = Tensor::Empty(whole.dtype(), quarter.shape()).value();
    const int64_t before = BytesRead();
    EXPECT_OK(mapped.ReadPartInto("out", Dims(out.ndim(), 0), out));
    const int64_t bytes = BytesRead() - before;
    EXPECT_TRUE(BitwiseEqual(out, quarter));
    return bytes;
  };
  const auto all = static_cast<double>(heads.num_bytes());
  EXPECT_NEAR(bytes_for_a_quarter(Rule({"q", "k"}, {"out"}).Concat(0)), all / 2,
              1000);
  EXPECT_NEAR(bytes_for_a_quarter(Rule({"q"}, {"out"}).Cast(DType::kBF16)),
              all / 4, 1000);
  // A quarter of each head.
  EXPECT_NEAR(bytes_for_a_quarter(
                  Rule({"q"}, {"out"}).Reshape({8, 64, -1}).Permute({1, 0, 2})),
              all / 4, 1000);
}

TEST_F(MappedView, ASourceOfSeveralResultsIsReadOnce) {
  if (BytesRead() < 0) GTEST_SKIP() << "the kernel does not count I/O";
  const Tensor fused = Noise(DType::kF32, {700, 900}, 1);
  const Checkpoint input = Stored(scratch_ + "in", {{"w", fused}}, 1);
  for (const Rule& rule : {Rule({"w"}, {"q", "k", "v"}).Split(1, {1, 1, 1}),
                           Rule({"w"}, {"embed", "head"})}) {
    const int64_t before = BytesRead();
    ASSERT_OK(input.Mapped(Of({rule})).value().ReadAll());
    EXPECT_NEAR(BytesRead() - before, fused.num_bytes(), 1000);
  }
}

TEST_F(MappedView, PackedDTypesCanBeRenamedAndFused) {
  const Tensor both = Noise(DType::kF4, {6, 8}, 1);
  const Checkpoint input =
      Stored(scratch_ + "in",
             {{"a", *both.Narrow(1, 0, 2)}, {"b", *both.Narrow(1, 2, 6)}});
  ExpectTensors(
      input.Mapped(Of({Rule({"a", "b"}, {"c"}).Concat(1)})).value().ReadAll(),
      {{"c", both}});
}

TEST_F(MappedView, NumbersComeFromTheCallerAndThenFromTheConfig) {
  std::filesystem::create_directory(path_);
  const Checkpoint input =
      Stored(path_ + "model.safetensors", {{"w", Iota({12})}});
  const Mapping mapping = Of({Rule({"w"}, {"w"}).Reshape({"heads", -1})});
  EXPECT_THAT(input.Mapped(mapping), Fails(kRefused, "heads"));
  const auto shape = [&](const Mapping& used) {
    return input.Mapped(used).value().tensors().at("w").shape;
  };
  Put(path_ + "config.json", "not JSON");
  EXPECT_THAT(input.Mapped(mapping), Fails(kRefused, "heads", "config.json"));
  EXPECT_EQ(shape(mapping.WithNumbers({{"heads", 2}})), ShapeOf({2, 6}));
  Put(path_ + "config.json", R"({"heads": 3})");
  EXPECT_EQ(shape(mapping), ShapeOf({3, 4}));
  EXPECT_EQ(shape(mapping.WithNumbers({{"heads", 2}})), ShapeOf({2, 6}));

  // They are recorded, for an output that has no config.json.
  const std::string out = scratch_ + "out.safetensors";
  ASSERT_OK(ConvertCheckpoint(input.Mapped(mapping).value(), out));
  ExpectTensors(Checkpoint::Open(out)->Unmapped(mapping).value().ReadAll(),
                {{"w", Iota({12})}});
}

TEST_F(MappedView, TheWayBackChecksCopiesAndReportsLosses) {
  const Tensor weight = Iota({700, 300});
  const Checkpoint input =
      Stored(scratch_ + "in", {{"w", weight}, {"freq", Iota({2})}});
  const Mapping mapping =
      Of({Rule({"w"}, {"embed", "head"}), Rule({"freq"}, {})});
  EXPECT_THAT(input.Unmapped(mapping), Fails(kRefused, "does not record"));

  const Tensor head = Clone(weight).value();
  const auto back = [&] {
    return Stored(scratch_ + "engine", {{"embed", weight}, {"head", head}})
        .Unmapped(mapping, &input)
        .value();
  };
  EXPECT_THAT(back().warnings(), ElementsAre(HasSubstr("\"freq\"")));
  ExpectTensors(back().ReadAll(), {{"w", weight}});
  head.Values<int64_t>()->back() = -1;
  const auto differ =
      Fails(absl::StatusCode::kFailedPrecondition, "\"embed\"", "\"head\"");
  const Checkpoint diverged = back();
  EXPECT_THAT(diverged.ReadAll(), differ);
  EXPECT_THAT(ConvertCheckpoint(diverged, path_), differ);
  EXPECT_FALSE(std::filesystem::exists(path_));
  InOneProcess([&] {
    EXPECT_THAT(diverged.ReadInto({{"w", Placed(weight, Gpu(0))}}), differ);
  });
}

TEST_F(MappedView, LoadsReportWarningsAndAgreeOnTheMapping) {
  const std::string file = scratch_ + "in";
  Stored(file, {{"a", Iota({4, 4})}, {"b", Iota({2, 4}, 100)}});
  OnRanks(2, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    LoadReport report;
    LoadOptions options;
    options.report = &report;
    options.mapping =
        Of({Rule({"a", "b"}, {"ab"}).Concat(0), Rule({"typo"}, {"x"})});
    ASSERT_OK_AND_ASSIGN(const DTensorDict fused,
                         LoadDTensors(group, file, Along(0, 2), options));
    EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("\"typo\"")));
    EXPECT_EQ(report.bytes_read, 3 * 4 * 8);
    // Each rank has its share of each section.
    const Tensor local = fused.at("ab").local();
    EXPECT_TRUE(SameBits(*local.Narrow(0, 0, 2), Iota({2, 4}, 8 * rank)));
    EXPECT_TRUE(SameBits(*local.Narrow(0, 2, 1), Iota({1, 4}, 100 + 4 * rank)));

    options.mapping.reset();
    ASSERT_OK_AND_ASSIGN(const DTensorDict plain,
                         LoadDTensors(group, file, Along(0, 2), options));
    EXPECT_THAT(report.warnings, IsEmpty());
    // The names, types and layouts are equal, but not what goes where.
    options.mapping = Of({Rule({"a"}, {"a"}).Permute({rank, 1 - rank})});
    EXPECT_THAT(LoadTensorsInto(group, file, plain, options),
                Fails(kRefused, "disagree on the mapping"));
    options.mapping = Of({Rule({"a"}, {"a"}).Reshape({rank == 0 ? 4 : 5, -1})});
    EXPECT_THAT(LoadTensorsInto(group, file, plain, options),
                Fails(kRefused, "rank 1", "rule 1"));

    options.mapping = Of({Rule({"a"}, {"a"}).Permute({1, 0})});
    options.names = std::vector<std::string>{"b", "c"};
    EXPECT_THAT(LoadTensorsInto(group, file, plain, options),
                Fails(kRefused, "\"c\""));
    options.names = std::vector<std::string>{"b"};
    EXPECT_OK(LoadTensorsInto(group, file, plain, options));
    EXPECT_TRUE(SameBits(plain.at("a").local(), Iota({2, 4}, 8 * rank)));
  });
}

TEST_F(MappedView, WithoutAReportTheFirstRankPrintsWarnings) {
  Stored(scratch_ + "in", {{"a", Iota({4})}});
  OnRanks(2, [&](const ProcessGroup& group) {
    LoadOptions options;
    options.mapping = Of({Rule({"typo"}, {"x"})});
    ::testing::internal::CaptureStderr();
    const absl::Status status =
        LoadDTensors(group, scratch_ + "in", Along(0, 2), options).status();
    const std::string printed = ::testing::internal::GetCapturedStderr();
    EXPECT_OK(status);
    EXPECT_EQ(printed.find("\"typo\"") != std::string::npos,
              group.rank() == GroupRank(0))
        << printed;
  });
}

}  // namespace
}  // namespace shardkit
