#include "shardkit/shard/checkpoint/plain_value.h"

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "shardkit/tests/shard/checkpoint/formats/made_files.h"

namespace shardkit {
namespace {

TEST(PlainValues, PrintAsInPythonAndEqualOnlyThemselves) {
  const std::vector<std::pair<PlainValue, const char*>> cases = {
      {{}, "None"},
      {true, "True"},
      {1, "1"},
      {1.0, "1.0"},
      {0.0, "0.0"},
      {-0.0, "-0.0"},
      {0.0001, "0.0001"},
      {1e-5, "1e-05"},
      {1e15, "1000000000000000.0"},
      {1e16, "1e+16"},
      {-HUGE_VAL, "-inf"},
      {std::nan(""), "nan"},
      {UINT64_MAX, "18446744073709551615"},
      {"1\x1b", R"("1\x1b")"},
      {PlainValue::Bytes("1\x1b"), R"(b"1\x1b")"},
      {PlainValue::List({1}), "[1]"},
      {PlainValue::Tuple({1}), "(1,)"},
      {PlainValue::Tuple({1, PlainValue::List({})}), "(1, [])"}};
  for (const auto& [value, text] : cases) {
    EXPECT_EQ(value.ToString(), text);
    for (const auto& other : cases)
      EXPECT_EQ(value == other.first, &value == &other.first) << value;
  }
}

TEST(PlainValues, AreTakenOnlyAsWhatTheyAre) {
  EXPECT_EQ(PlainValue(3).AsInteger().value(), 3);
  EXPECT_EQ(PlainValue(3).AsFloat().value(), 3.0);
  EXPECT_EQ(PlainValue::Tuple({1, "a"}).AsList().value().size(), 2);
  EXPECT_THAT(PlainValue(3.0).AsInteger(), Fails(kBadArgument, "3.0"));
  EXPECT_THAT(PlainValue(true).AsInteger(), Fails(kBadArgument, "True"));
  EXPECT_THAT(PlainValue(INT64_MAX).AsFloat(), Fails(kBadArgument, "float"));
  EXPECT_THAT(PlainValue("a").AsBytes(), Fails(kBadArgument, "bytes"));
  EXPECT_EQ(PlainValue::ParseInteger("-7").value(), -7);
  for (const char* text : {"", "-", "-0", "07", "+7", "7 "})
    EXPECT_THAT(PlainValue::ParseInteger(text),
                StatusIs(kBadArgument, ::testing::_));
}

}  // namespace
}  // namespace shardkit
