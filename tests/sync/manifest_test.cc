#include "shardkit/shard/sync/bridge/manifest.h"

#include <cstdint>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit::internal {
namespace {

// The fields of a manifest. It has one nameless U8 tensor of 4 elements, which
// lies on the second of two ranks and is all of a source.
constexpr absl::string_view kFields =
    "0100"         // Name, dtype, first name, layout.
    "14101"        // Shape, addends, op, divisor.
    "1101401"      // One tile: offsets, sizes, holders.
    "11010"        // One holder: rank, local tensor, offsets.
    "1114"         // One local tensor: rank, shape.
    "10101010400"  // One piece: source, counts, origins, an axis's size, dims
    "11"           // and steps.
    "0";           // No padding.

// The places of fields that may have any value: coordinates and sizes.
bool IsFree(size_t field) {
  for (const size_t free : {5, 8, 11, 13, 20, 24, 30, 32, 33, 36, 37})
    if (field == free) return true;
  return false;
}

std::string ManifestText(size_t changed = kFields.size(), int64_t value = 0) {
  std::string text;
  for (size_t i = 0; i < kFields.size(); ++i)
    AppendInt(text, i == changed ? value : kFields[i] - '0');
  return text;
}

absl::StatusOr<Manifest> Decode(absl::string_view text) {
  const Layout whole = Layout::Whole(*Shape::Create({4}), GlobalRank(0));
  return DecodeManifest(text, /*first_rank=*/3, /*ranks=*/2,
                        {{"w", DType::kF32, whole, 0}});
}

TEST(SyncManifestTest, CountsRanksFromTheSidesFirst) {
  ASSERT_OK_AND_ASSIGN(const Manifest manifest, Decode(ManifestText()));
  ASSERT_EQ(manifest.size(), 1U);
  EXPECT_EQ(manifest[0].layout,
            Layout::Whole(*Shape::Create({4}), GlobalRank(4)));
  ASSERT_EQ(manifest[0].pieces.size(), 1U);
  EXPECT_EQ(manifest[0].pieces[0].num_elements(), 4);
}

TEST(SyncManifestTest, RefusesOneThatIsCutShort) {
  const std::string text = ManifestText();
  for (size_t size = 1; size < text.size(); ++size)
    EXPECT_TRUE(absl::IsDataLoss(Decode(text.substr(0, size)).status()))
        << size;
}

TEST(SyncManifestTest, RefusesCountsAndIndicesOutOfRange) {
  for (size_t field = 0; field < kFields.size(); ++field) {
    if (IsFree(field)) continue;
    for (const int64_t value : {int64_t{-1}, INT64_MAX}) {
      EXPECT_TRUE(absl::IsDataLoss(Decode(ManifestText(field, value)).status()))
          << "field " << field << " is " << value;
    }
  }
}

}  // namespace
}  // namespace shardkit::internal
