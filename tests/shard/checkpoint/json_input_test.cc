#include "shardkit/shard/checkpoint/format/json_input.h"

#include <cstddef>
#include <iterator>
#include <random>
#include <string>

#include "gtest/gtest.h"
#include "nlohmann/json.hpp"

namespace shardkit::internal {
namespace {

// The library by itself is the reference.
TEST(JsonInput, HidesOnlyWhatPrecedesAFault) {
  const char* const parts[] = {"a",
                               " ",
                               "\x7f",
                               "\n",
                               "\\",
                               "\\\\",
                               "\\\"",
                               "\\/",
                               "\\b",
                               "\\f",
                               "\\n",
                               "\\r",
                               "\\t",
                               "\\u",
                               "\\u0000",
                               "\\uFFff",
                               "\\u-123",
                               "\\u12g4",
                               "\\ud7ff",
                               "\\uD800",
                               "\\udbff",
                               "\\udc00",
                               "\\udfff",
                               "\\ue000",
                               "\xc3\xa9",
                               "\xc3",
                               "\x80",
                               "\xc0\x80",
                               "\xef\xbf\xbf",
                               "\xed\xa0\x80",
                               "\xf4\x8f\xbf\xbf",
                               "\xf4\x90\x80\x80"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string text = "\"@";
    for (size_t i = random() % 4; i > 0; --i) {
      text += parts[random() % std::size(parts)];
    }
    if (random() % 8 > 0) text += '"';
    const JsonInput input(text);
    const std::string shown(input, JsonInput::End());
    const bool valid = nlohmann::json::accept(text);
    ASSERT_EQ(nlohmann::json::accept(shown), valid) << text;
    if (valid) {
      ASSERT_EQ(shown, text);
    } else if (text.find("\\\\\"") == std::string::npos) {
      // Otherwise the string may be well formed, and the fault after it.
      ASSERT_EQ(shown.find('@'), std::string::npos) << text;
    }
  }
}

}  // namespace
}  // namespace shardkit::internal
