// Names, the JSON form and errors, through the public interface.

#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/json/parse.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using Types = std::map<std::string, TensorType>;

Types AllF32(const std::vector<std::string>& names,
             const Ints& shape = {4, 2}) {
  Types types;
  for (const std::string& name : names)
    types[name] = {DType::kF32, ShapeOf(shape)};
  return types;
}

// A line for each result, or the error.
std::string Outcome(const absl::StatusOr<Mapping>& mapping,
                    const Types& sources) {
  if (!mapping.ok()) return std::string(mapping.status().message());
  const auto resolved = mapping->Resolve(sources);
  if (!resolved.ok()) return std::string(resolved.status().message());
  std::vector<std::string> lines;
  for (const auto& [name, result] : resolved->results) {
    lines.push_back(absl::StrCat(name, " ", result.type.ToString(), " < ",
                                 absl::StrJoin(result.sources, " ")));
  }
  return absl::StrJoin(lines, "\n");
}

absl::StatusOr<Mapping> WithRules(const std::string& rules) {
  return Mapping::FromJson("{\"rules\": [" + rules + "]}");
}

TEST(MappingNames, TheFirstRuleThatMatchesTakesASource) {
  const auto mapping = WithRules(R"(
      {"from": "{path*}.inv_freq", "to": []},
      {"from": "a.{x}", "to": "one.{x}"},
      {"from": "a.{x*}.{y*}", "to": "{y}/{x*}"},
      {"from": "{n}_{n}", "to": "{{twice}}{n}"},
      {"from": "a.b", "to": "never"})");
  const Types sources =
      AllF32({"a.b", "a.b.c.d", "a.inv_freq", "a.", "p_q_p_q", "p_q"});
  EXPECT_EQ(Outcome(mapping, sources), R"(a. F32[4, 2] < a.
d/b.c F32[4, 2] < a.b.c.d
one.b F32[4, 2] < a.b
p_q F32[4, 2] < p_q
{twice}p_q F32[4, 2] < p_q_p_q)");
  EXPECT_THAT(mapping->Resolve(sources)->dropped, ElementsAre("a.inv_freq"));
  EXPECT_THAT(mapping->Resolve(sources)->unmatched_rules,
              ElementsAre("rule 5 (\"a.b\")"));
}

TEST(MappingNames, Others) {
  const Types sources = AllF32({"a"});
  EXPECT_EQ(Outcome(Mapping(), sources), "a F32[4, 2] < a");
  EXPECT_THAT(
      Mapping::FromJson(R"({"others": "drop"})")->Resolve(sources)->dropped,
      ElementsAre("a"));
  EXPECT_THAT(Mapping::FromJson(R"({"others": "error"})")->Resolve(sources),
              IsInvalid("no rule takes \"a\""));
}

TEST(MappingNames, AFallbackIsBorrowed) {
  const auto mapping = WithRules(R"(
      {"from": "embed", "to": "tokens"},
      {"from": "head", "fallback": "embed", "to": "lm"},
      {"from": ["{n}.k", "{n}.v"], "fallback": ["", "{n}.k"], "to": "{n}.kv", "steps": [{"concat": 0}]})");
  EXPECT_EQ(
      Outcome(mapping, AllF32({"embed", "0.k"})),
      "0.kv F32[8, 2] < 0.k\nlm F32[4, 2] < embed\ntokens F32[4, 2] < embed");
  EXPECT_EQ(Outcome(mapping, AllF32({"embed", "head"})),
            "lm F32[4, 2] < head\ntokens F32[4, 2] < embed");
}

TEST(MappingNames, APartMayBeSharedByAllLayers) {
  const auto mapping = WithRules(
      R"({"from": ["{n}.w", "all"], "to": "{n}", "steps": [{"concat": 1}]})");
  EXPECT_EQ(Outcome(mapping, AllF32({"0.w", "1.w", "all"})),
            "0 F32[4, 4] < 0.w all\n1 F32[4, 4] < 1.w all");
  EXPECT_THAT(mapping->Resolve(AllF32({"all"})),
              IsInvalid("its other parts are not"));
}

TEST(MappingNames, RangesRenumberAStageAndItsExperts) {
  ASSERT_OK_AND_ASSIGN(
      const Mapping mapping,
      Mapping::FromJson(R"({"others": "drop", "numbers": {"first": 1},
      "rules": [{"from": "l.{n}.e.{e}", "to": "l.{n}", "steps": [{"stack": "e"}],
                 "where": {"n": {"begin": "first", "end": 11, "offset": "-first"}, "e": {"begin": 9, "offset": -9}}}]})"));
  const Types sources = AllF32(
      {"l.8.e.9", "l.9.e.8", "l.9.e.9", "l.9.e.10", "l.11.e.9", "l.x.e.9"});
  EXPECT_EQ(Outcome(mapping.WithNumbers({{"first", 9}}), sources),
            "l.0 F32[2, 4, 2] < l.9.e.9 l.9.e.10");
}

TEST(MappingNames, StacksInTwoPlaceholders) {
  EXPECT_EQ(
      Outcome(
          WithRules(
              R"({"from": "{a}.{b}", "to": "x", "steps": [{"stack": "a"}, {"stack": "b"}]})"),
          AllF32({"0.0", "0.1", "0.2", "1.0", "1.1", "1.2"}, {})),
      "x F32[3, 2] < 0.0 1.0 0.1 1.1 0.2 1.2");
}

TEST(MappingNames, NoPatternTakesLong) {
  const Types sources = AllF32({std::string(5000, 'a') + "b.c"});
  EXPECT_THAT(
      WithRules(R"({"from": "{p*}a{q*}a{r*}a{s*}a{t*}a{u*}c{v}", "to": []})")
          ->Resolve(sources)
          ->dropped,
      ElementsAre());
  EXPECT_THAT(WithRules(R"({"from": "{p*}{q*}{r*}{s*}{t*}{p*}", "to": []})")
                  ->Resolve(sources),
              IsInvalid("too many ways"));
}

TEST(MappingNames, AHundredThousandTensorsAndRules) {
  std::vector<Mapping::Rule> rules = {
      Mapping::Rule({"e.{e}"}, {"experts"}).Stack("e")};
  Types sources;
  for (int i = 0; i < 50000; ++i) {
    sources[absl::StrCat("e.", i)] = sources[absl::StrCat("t", i)] = {};
    rules.push_back({{absl::StrCat("t", i)}, {absl::StrCat("u", i)}});
  }
  ASSERT_OK_AND_ASSIGN(const auto resolved,
                       Mapping::Create(rules)->Resolve(sources));
  EXPECT_EQ(resolved.results.size(), 50001);
  EXPECT_EQ(resolved.results.at("experts").sources.at(10), "e.10");
}

TEST(MappingDType, CastsWideFloatsThatNoRuleCasts) {
  const Types sources = {{"a", {DType::kF64, {}}},
                         {"b", {DType::kF8E4M3, {}}},
                         {"c", {DType::kI32, {}}},
                         {"d", {DType::kC64, {}}},
                         {"norm", {DType::kF32, {}}}};
  ASSERT_OK_AND_ASSIGN(
      const Mapping mapping,
      WithRules(
          R"({"from": "norm", "to": "norm", "steps": [{"cast": "F32"}]})"));
  EXPECT_EQ(Outcome(mapping.WithDType(DType::kBF16), sources),
            "a BF16[] < a\nb F8_E4M3[] < b\nc I32[] < c\nd C64[] < d\nnorm "
            "F32[] < norm");
  EXPECT_THAT(mapping.WithDType(DType::kI8).Resolve(sources),
              IsInvalid("not I8"));
}

TEST(MappingErrors, AllAreListedByRuleAndTensor) {
  const auto mapping = internal::ParseMapping(R"({"rule": 1, "rules": [
      {"from": ["{n}.q", "{n}.k"], "to": "{n}.qk", "steps": [{"concat": 0}]},
      {"from": "a", "to": "b", "steps": [{"transpose": [0, 1]}], "step": []},
      {"from": "c", "to": ["d", "e"], "steps": [{"split": {"dim": 0, "ratio": [1, 2]}}]},
      {"from": "f", "to": "g"},
      {"from": "e.{e}", "to": "experts", "steps": [{"stack": "e"}]},
      {"from": "h", "to": "h", "steps": [{"reshape": ["heads", -1]}]},
      {"from": "i", "to": "i", "steps": [{"cast": "F16"}]},
      {"from": "unused", "to": "x", "steps": [{"reshape": ["needs no value"]}]}]})");
  Types sources =
      AllF32({"0.q", "1.k", "2.q", "a", "c", "f", "g", "e.0", "e.2", "h"});
  sources["2.k"] = sources["i"] = {DType::kI8, ShapeOf({4, 3})};
  EXPECT_EQ(Outcome(mapping, sources), R"(the mapping has 11 errors:
  unknown key "rule"; expected one of rules, others, numbers
  rule 1: "0.k" is missing
  rule 1: "1.q" is missing
  rule 1: "2.q", "2.k": step 1, concat: cannot join F32[4, 2] and I8[4, 3] along dimension 0; the dtypes and the other sizes must be equal
  rule 2: "a": unknown key "step"; expected one of from, to, steps, fallback, where
  rule 2: "a": step 1: unknown step "transpose"; expected one of concat, split, stack, reshape, permute, cast, pad
  rule 3: "c": step 1, split: the ratio [1, 2] does not divide dimension 0 of [4, 2]
  rule 4: two results are named "g": one from "f" by rule 4, and one from "g", which no rule takes
  rule 5: "e.2": step 1, stack: {e} must run from 0 without a gap, but "e.1" is missing
  rule 6: "h": step 1, reshape: the number "heads" has been given no value
  rule 7: "i": step 1, cast: casts are among F64, F32, F16, BF16, F8_E4M3 and F8_E5M2, not I8)");
}

TEST(MappingErrors, OneMistakeForManyTensorsDoesNotHideAnother) {
  Types sources = AllF32({"z"});
  for (int i = 0; i < 1000; ++i) sources[absl::StrCat("a", i)] = {};
  EXPECT_THAT(
      WithRules(R"({"from": "a{n}", "to": "b{n}", "steps": [{"permute": [0]}]},
                           {"from": "z", "to": "z", "steps": [{"pad": {"dim": 2, "multiple": 2}}]})")
          ->Resolve(sources),
      IsInvalid("rule 2: \"z\": step 1, pad: the shape [4, 2] has no dimension "
                "2\n  and 800 more"));
}

TEST(MappingErrors, EachBadRule) {
  const std::map<std::string, std::string> cases = {
      {R"("to": "b")", R"(the key "from" is missing)"},
      {R"("from": [], "to": "b")", R"("from" has no name)"},
      {R"("from": 3, "to": "b")", R"("from" is 3; expected a name)"},
      {R"("from": "a", "to": "")", "is empty"},
      {R"("from": "a{", "to": "b")", "unmatched brace"},
      {R"("from": "{a b}", "to": "b")", "expected letters"},
      {R"("from": "a", "to": "{n}")", R"({n} is not in "from")"},
      {R"("from": ["{m}", "{n}"], "to": ["a", "b"])", "belong together"},
      {R"("from": ["a", "c"], "to": "b")",
       R"(leave 2 tensors, but "to" has 1 name)"},
      {R"("from": "a", "to": "b", "fallback": ["c", "d"])",
       R"("fallback" has 2 names)"},
      {R"("from": "a", "to": "b", "where": {"n": {}})", "not a placeholder"},
      {R"("from": "{n}", "to": "b", "where": {"n": {"offset": -1}})",
       "0 <= begin + offset"},
      {R"("from": "{n}", "to": "{n}", "steps": [{"stack": "n"}])",
       "is stacked"},
      {R"("from": "{n}", "to": "b", "steps": [{"stack": "n"}])",
       "which is not a number"},
      {R"("from": "e{n}", "to": "b", "steps": [{"stack": "n"}])",
       R"(is 0 in "e0" too)"},
      {R"("from": "a", "to": "b", "steps": [{"concat": 0, "cast": "F16"}])",
       "it has 2 steps"},
      {R"("from": "a", "to": "b", "steps": [{"concat": 0.5}])",
       R"("concat" is 0.5)"},
      {R"("from": "a", "to": "b", "steps": [{"cast": "half"}])",
       R"("cast" is "half"; expected F64)"},
      {R"("from": "a", "to": "b", "steps": [{"cast": "I8"}])", "not I8"},
      {R"("from": "a", "to": "b", "steps": [{"concat": 0, "only": [1]}])",
       "positions from 0 to 0"},
      {R"("from": "a", "to": "b", "steps": [{"permute": [0, 0]}])",
       "each dimension of [4, 2] once"},
      {R"("from": "a", "to": "b", "steps": [{"reshape": [3, -1]}])",
       "cannot reshape [4, 2]"},
      {R"("from": "a", "to": "b", "steps": [{"pad": {"dim": 0, "multiple": 0}}])",
       "at least 1"},
      {R"("from": "a", "to": "b", "steps": [{"pad": {"dim": 0, "multiple": 9223372036854775807}}])",
       "rule 1: \"a\": step 1, pad"},
      {R"("from": "a", "to": "b", "steps": [{"split": {"dim": 0, "ratio": [0]}}])",
       "expected positive"},
      {R"("from": "a", "to": "b", "to": "c")",
       R"(the key "to" appears twice in "rules", entry 1)"},
      {R"("from": "a\u001b", "to": "{")", "unmatched brace"},
  };
  for (const auto& [rule, error] : cases) {
    EXPECT_THAT(
        Outcome(WithRules("{" + rule + "}"), AllF32({"a", "e0", "e00"})),
        ::testing::HasSubstr(error))
        << rule;
  }
  EXPECT_THAT(Mapping::Create({Mapping::Rule({"a"}, {"b"}).Only({0})}),
              IsInvalid("must follow a step"));
}

TEST(MappingJson, TextThatIsNotAMapping) {
  EXPECT_THAT(Mapping::FromJson(""), IsInvalid("not valid JSON at line 1"));
  EXPECT_THAT(Mapping::FromJson("{\r\n \"rules\": [],\r\n  }"),
              IsInvalid("at line 3, column 3"));
  EXPECT_THAT(Mapping::FromJson("[]"),
              IsInvalid("it is a list; expected a JSON object"));
  EXPECT_THAT(Mapping::FromJson(std::string("\xff\xfe{\0}\0", 6)),
              IsInvalid("not UTF-16"));
  EXPECT_THAT(Mapping::FromJson(std::string(100000, '[')),
              IsInvalid("nested more than 64"));
  EXPECT_THAT(Mapping::FromJson(R"({"\u001b[2J": 1})"),
              IsInvalid(R"(unknown key "\x1)"));
}

TEST(MappingJson, FilesAsEditorsAndPythonSaveThem) {
  const std::string map = ::testing::TempDir() + "/map.json";
  const std::string config = ::testing::TempDir() + "/config.json";
  std::ofstream(map)
      << "\xef\xbb\xbf{\"rules\": [\r\n{\"from\": \"a\", \"to\": \"b\",\r\n"
         "\"steps\": [{\"reshape\": [\"heads\", \"text.size\"]}]}]}\r\n";
  std::ofstream(config)
      << R"({"heads": 8, "name": "\"NaN", "limit": [-Infinity, Infinity, NaN], "text": {"size": 1}})";
  ASSERT_OK_AND_ASSIGN(const Mapping mapping, Mapping::FromFile(map));
  EXPECT_EQ(Outcome(mapping.WithNumbersFromFile(config), AllF32({"a"})),
            "b F32[8, 1] < a");
  EXPECT_THAT(Mapping::FromFile(config),
              AllOf(IsInvalid("config.json"), IsInvalid("not valid JSON")));
  EXPECT_THAT(Mapping::FromFile(map + ".none"),
              StatusIs(absl::StatusCode::kNotFound,
                       ::testing::HasSubstr("map.json.none")));
}

TEST(MappingSections, FollowTheSteps) {
  using Rule = Mapping::Rule;
  const auto sections = [](const Rule& rule) {
    const Types sources = {{"q", {DType::kF32, ShapeOf({8, 3})}},
                           {"k", {DType::kF32, ShapeOf({4, 3})}}};
    return Mapping::Create({rule})
        ->Resolve(sources)
        .value()
        .results.at("x")
        .sections;
  };
  const Rule joined = Rule({"q", "k"}, {"x"}).Concat(0);
  EXPECT_THAT(sections(joined), ElementsAre(Ints{8, 4}, Ints{}));
  EXPECT_THAT(sections(Rule(joined).Permute({1, 0}).Pad(1, 7)),
              ElementsAre(Ints{}, Ints{8, 6}));
  EXPECT_THAT(sections(Rule(joined).Reshape({1, 3, -1})),
              ElementsAre(Ints{}, Ints{2, 1}, Ints{}));
  EXPECT_THAT(sections(Rule(joined).Reshape({2, -1})),
              ElementsAre(Ints{}, Ints{}));
  EXPECT_THAT(sections(Rule({"q", "k"}, {"y", "x"}).Concat(0).Split(0, {1, 1})),
              ElementsAre(Ints{2, 4}, Ints{}));
}

}  // namespace
}  // namespace shardkit
