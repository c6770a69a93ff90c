#include "shardkit/shard/checkpoint/format/shardkit/stored_state.h"

#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "shardkit/tests/support/status_matchers.h"

namespace shardkit::internal {
namespace {

PlainValue Nested(int depth) {
  return depth == 0 ? PlainValue(1) : PlainValue::List({Nested(depth - 1)});
}

TEST(StoredValues, KeepEveryKindExactly) {
  using Limits = std::numeric_limits<double>;
  const std::map<std::string, PlainValue> values = {
      {"", PlainValue()},
      {"kind", PlainValue::Tuple({true, false, PlainValue::List({}), "None"})},
      {"integers", PlainValue::List({std::numeric_limits<int64_t>::min(),
                                     std::numeric_limits<uint64_t>::max()})},
      {"floats", PlainValue::List({1.0, 0.1 + 0.2, -0.0, Limits::denorm_min(),
                                   Limits::max(), Limits::quiet_NaN(),
                                   -Limits::infinity()})},
      {"\"é\n", std::string("a:\0\"\\\x1b", 6) + std::string(2000, 'x')},
      {"bytes", PlainValue::Bytes(std::string("\0\xff", 2))},
      {"deep", Nested(kMaxValuesDepth)}};
  ASSERT_OK_AND_ASSIGN(const std::string json, SerializeValues(values));
  ASSERT_OK_AND_ASSIGN(const auto parsed, ParseValues(json));
  EXPECT_EQ(parsed, values);
}

TEST(StoredValues, AreWrittenAsTheManualSays) {
  EXPECT_EQ(
      SerializeValues({{"step", 7}, {"betas", PlainValue::Tuple({0.9, "x"})}})
          .value(),
      R"({"betas":{"kind":"tuple","0":"float:0.9","1":"str:x"},)"
      R"("step":"int:7"})");
}

TEST(StoredValues, HaveLimits) {
  EXPECT_THAT(SerializeValues({{"a", Nested(kMaxValuesDepth + 1)}}),
              IsInvalid("value \"a\": it is nested"));
  EXPECT_THAT(SerializeValues({{"a", "\xff"}}), IsInvalid("Bytes"));
  EXPECT_THAT(SerializeValues({{"\xff", 1}}), IsInvalid("name"));
  // Small in memory, since the halves are shared, but with 2^30 items.
  PlainValue doubled = 1;
  for (int i = 0; i < 30; ++i) doubled = PlainValue::List({doubled, doubled});
  EXPECT_THAT(SerializeValues({{"a", doubled}}), IsInvalid("limit"));
}

TEST(StoredValues, RefuseWhatNoSaveWrites) {
  for (const char* json :
       {"", "[]", R"({"a":1})", R"({"a":"int:x"})", R"({"a":"float:"})",
        R"({"a":"bytes:0"})", R"({"a":"bytes:zz"})", R"({"a":"set:1"})",
        R"({"a":{}})", R"({"a":{"kind":"list","1":"None"}})"}) {
    EXPECT_TRUE(absl::IsDataLoss(ParseValues(json).status())) << json;
  }
  for (const char* sizes : {"", "1,", "-1", "1073741825"}) {
    EXPECT_TRUE(absl::IsDataLoss(ParseRankStateSizes(sizes).status())) << sizes;
  }
}

}  // namespace
}  // namespace shardkit::internal
