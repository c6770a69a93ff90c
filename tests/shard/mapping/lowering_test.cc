// Pieces, against tests/shard/mapping/reference.h and by their number.

#include "shardkit/shard/mapping/lowering.h"

#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/apply.h"
#include "shardkit/tests/shard/mapping/reference.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit::internal {
namespace {

using Rule = Mapping::Rule;

Tensor MakeBox(const LoweredMapping& lowered, const LoweredTensor& tensor,
               const std::vector<MappedPiece>& pieces,
               const TensorDict& sources, const Box& box) {
  const Tensor out = Noise(tensor.type.dtype, box.sizes, /*seed=*/7);
  for (const MappedPiece& piece : pieces) {
    const Tensor& source = sources.at(lowered.sources[piece.source].name);
    EXPECT_OK(
        CopyPiece(piece, source, Dims(source.ndim(), 0), out, box.offsets));
  }
  EXPECT_OK(FillPadding(tensor, out, box.offsets));
  return out;
}

// Makes each result whole, and a random box of it.
void ExpectResults(const LoweredMapping& lowered, const TensorDict& sources,
                   const TensorDict& expected, std::mt19937_64& random) {
  ASSERT_EQ(lowered.results.size(), expected.size());
  for (const auto& [name, tensor] : lowered.results) {
    SCOPED_TRACE(name);
    ASSERT_EQ(tensor.type.shape, expected.at(name).shape());
    Box box = Box::Whole(tensor.type.shape);
    for (int round = 0; round < 2; ++round) {
      const Tensor made = MakeBox(lowered, tensor, tensor.pieces, sources, box);
      ASSERT_TRUE(SameBits(made, expected.at(name).Slice(box).value()));
      for (const LoweredTensor::Copy& copy : tensor.copies) {
        EXPECT_OK(
            CheckCopy(name, tensor, copy, made,
                      MakeBox(lowered, tensor, copy.pieces, sources, box)));
      }
      int64_t covered = 0;
      for (const auto* pieces : {&tensor.pieces, &tensor.padding}) {
        for (const MappedPiece& part : ClipPieces(*pieces, kInResult, box)) {
          covered += part.num_elements();
        }
      }
      EXPECT_EQ(covered, box.num_elements());
      for (int d = 0; d < box.ndim() && !box.empty(); ++d) {
        box.offsets[d] = static_cast<int64_t>(random() % box.sizes[d]);
        box.sizes[d] = 1 + static_cast<int64_t>(
                               random() % (box.sizes[d] - box.offsets[d]));
      }
    }
  }
}

TEST(Lowering, RandomMappingsBothWays) {
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed) {
    const reference::MappingCase c =
        reference::RandomMapping(seed, /*rules=*/3);
    SCOPED_TRACE(c.json);
    std::mt19937_64 random(seed);
    ASSERT_OK_AND_ASSIGN(const Mapping mapping, Mapping::FromJson(c.json));
    const TensorTypes originals = reference::TypesOf(c.sources);
    ASSERT_OK_AND_ASSIGN(const LoweredMapping forward,
                         LowerMapping(mapping, originals));
    EXPECT_EQ(forward.dropped, c.dropped);
    ExpectResults(forward, c.sources, c.results, random);
    ASSERT_OK_AND_ASSIGN(
        const LoweredMapping back,
        LowerReversed(mapping, originals, reference::TypesOf(c.results)));
    EXPECT_EQ(back.dropped, c.dropped);
    ExpectResults(back, c.results, c.restored, random);
  }
}

absl::StatusOr<LoweredMapping> LowerRule(const Rule& rule, DType dtype,
                                         const Ints& shape) {
  return LowerMapping(Mapping::Create({rule}).value(),
                      {{"a", {dtype, ShapeOf(shape)}}});
}

TEST(Lowering, PiecesDoNotGrowWithRows) {
  for (const int64_t scale : {8, 8000}) {
    // Interleaves the halves of each of 9 heads, and cuts inside two of them.
    ASSERT_OK_AND_ASSIGN(const LoweredMapping lowered,
                         LowerRule(Rule({"a"}, {"b"})
                                       .Reshape({9, scale, 2, -1})
                                       .Permute({0, 2, 1, 3})
                                       .Reshape({18 * scale, -1}),
                                   DType::kBF16, {18 * scale, 64}));
    const std::vector<MappedPiece>& pieces = lowered.results.at("b").pieces;
    EXPECT_EQ(pieces.size(), 1);
    EXPECT_EQ(
        ClipPieces(pieces, kInResult, {{2 * scale, 0}, {8 * scale, 64}}).size(),
        1);
    EXPECT_EQ(ClipPieces(pieces, kInResult, {{3, 5}, {11 * scale, 9}}).size(),
              5);

    // The sizes have no common factor, but the pattern repeats every 35
    // elements.
    ASSERT_OK_AND_ASSIGN(const LoweredMapping odd,
                         LowerRule(Rule({"a"}, {"b"}).Reshape({-1, 7}),
                                   DType::kF32, {7 * scale, 5}));
    EXPECT_EQ(odd.results.at("b").pieces.size(), 11);
  }
}

TEST(Lowering, RefusesAReshapeIntoTooManyPieces) {
  EXPECT_THAT(LowerRule(Rule({"a"}, {"b"}).Reshape({1000003, -1}), DType::kU8,
                        {1000033, 1000003}),
              IsInvalid("more than 262144 pieces"));
}

TEST(Lowering, ANarrowingCastRoundsEvenIfItIsWidenedAgain) {
  ASSERT_OK_AND_ASSIGN(
      const LoweredMapping lowered,
      LowerRule(Rule({"a"}, {"b"}).Cast(DType::kF16).Cast(DType::kF32),
                DType::kF32, {2}));
  const LoweredTensor& b = lowered.results.at("b");
  EXPECT_TRUE(
      SameBits(MakeBox(lowered, b, b.pieces,
                       {{"a", *Tensor::FromValues<float>({2}, {2049, 0.5})}},
                       {{0}, {2}}),
               *Tensor::FromValues<float>({2}, {2048, 0.5})));
}

TEST(Lowering, PackedElementsMoveInWholeBytes) {
  const Tensor a = Noise(DType::kF4, {3, 4}, 1);
  ASSERT_OK_AND_ASSIGN(const LoweredMapping lowered,
                       LowerRule(Rule({"a", "a"}, {"b"}).Concat(1).Pad(1, 10),
                                 DType::kF4, {3, 4}));
  const LoweredTensor& b = lowered.results.at("b");
  const std::string row = BytesOf(a).substr(2, 2);
  EXPECT_EQ(
      BytesOf(MakeBox(lowered, b, b.pieces, {{"a", a}}, {{1, 0}, {1, 10}})),
      row + row + '\0');
  for (const Rule& rule :
       {Rule({"a"}, {"b"}).Permute({1, 0}), Rule({"a"}, {"b"}).Pad(1, 5),
        Rule({"a"}, {"b", "c"}).Split(1, {1, 3})}) {
    EXPECT_THAT(LowerRule(rule, DType::kF4, {2, 4}),
                IsInvalid("inside a byte"));
  }
}

class Reversing : public ::testing::Test {
 protected:
  const Mapping mapping_ =
      Mapping::Create(
          {Rule({"head"}, {"lm"}).Fallback({"embed"}).Cast(DType::kF16),
           Rule({"embed"}, {"tokens"}),
           Rule({"w"}, {"u", "v"}).Split(0, {1, 1})})
          .value();
  const TensorType f32_ = {DType::kF32, ShapeOf({2})};
  const TensorType f16_ = {DType::kF16, ShapeOf({2})};
};

TEST_F(Reversing, ComparesARoundedCopyWithTheExactOne) {
  ASSERT_OK_AND_ASSIGN(const LoweredMapping back,
                       LowerReversed(mapping_, {{"embed", f32_}},
                                     {{"lm", f16_}, {"tokens", f32_}}));
  const LoweredTensor& embed = back.results.at("embed");
  EXPECT_THAT(embed.sources, ::testing::ElementsAre("tokens"));
  ASSERT_EQ(embed.copies.size(), 1);
  const auto check = [&](float copy) {
    return CheckCopy(
        "embed", embed, embed.copies[0],
        *Tensor::FromValues<float>(
            {2}, {2049, std::numeric_limits<float>::signaling_NaN()}),
        *Tensor::FromValues<float>(
            {2}, {copy, -std::numeric_limits<float>::quiet_NaN()}));
  };
  EXPECT_OK(check(2048));
  EXPECT_THAT(
      check(2050),
      StatusIs(
          absl::StatusCode::kFailedPrecondition,
          R"("tokens" and "lm" are copies of "embed", but have come to differ)"));
}

TEST_F(Reversing, OneCopyIsEnoughAndMayHaveAnotherDType) {
  ASSERT_OK_AND_ASSIGN(
      const LoweredMapping back,
      LowerReversed(mapping_, {{"embed", f32_}}, {{"lm", f32_}}));
  EXPECT_THAT(back.results.at("embed").sources, ::testing::ElementsAre("lm"));
}

TEST_F(Reversing, ListsWhatDoesNotFit) {
  EXPECT_THAT(LowerReversed(mapping_, {{"embed", f32_}, {"w", f32_}},
                            {{"tokens", {DType::kI32, ShapeOf({2})}},
                             {"u", f32_},
                             {"extra", f32_}}),
              IsInvalid(R"(the mapping has 4 errors:
  "extra" is not something that it makes of the originals
  rule 2: "tokens" is I32[2], but the originals make it F32[2]
  rule 3: "u" is F32[2], but the originals make it F32[1]
  rule 3: "v" is missing, so "w" cannot come back)"));
}

TEST_F(Reversing, RefusesCopiesThatCannotBeCompared) {
  EXPECT_THAT(
      LowerReversed(mapping_, {{"embed", f32_}},
                    {{"lm", f16_}, {"tokens", {DType::kBF16, ShapeOf({2})}}}),
      IsInvalid("rounded in different ways"));
}

}  // namespace
}  // namespace shardkit::internal
