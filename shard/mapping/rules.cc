#include "shardkit/shard/mapping/rules.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <memory>
#include <utility>

#include "absl/strings/strip.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/tensor/kernels/cast.h"

namespace shardkit::internal {
namespace {

using RuleStep = MappingAccess::Step;

absl::Status CheckStack(const RuleStep& step, CheckedRule& rule) {
  const int placeholder = rule.Find(step.placeholder);
  if (placeholder < 0) {
    return Invalid("\"from\" has no placeholder ", Quote(step.placeholder));
  }
  if ((rule.stacked >> placeholder & 1) != 0) {
    return Invalid("{", step.placeholder, "} is stacked twice");
  }
  rule.stacked |= 1U << placeholder;
  if (step.only) return Invalid("it cannot be restricted by \"only\"");
  return absl::OkStatus();
}

// `count` is the length of the list before the step, and then after it.
absl::Status CheckStep(const RuleStep& step, CheckedRule& rule, size_t& count) {
  if (step.kind == RuleStep::kStack) return CheckStack(step, rule);
  size_t chosen = count;
  if (step.only) {
    const std::vector<int>& only = *step.only;
    if (only.empty() || only.front() < 0 ||
        static_cast<size_t>(only.back()) >= count ||
        std::adjacent_find(only.begin(), only.end(), std::greater_equal<>()) !=
            only.end()) {
      return Invalid("\"only\" must list positions from 0 to ", count - 1,
                     " in ascending order");
    }
    chosen = only.size();
  }
  if (step.kind == RuleStep::kConcat) count -= chosen - 1;
  if (step.kind == RuleStep::kCast) return CheckCastable(step.dtype);
  if (step.kind != RuleStep::kSplit) return absl::OkStatus();
  if (chosen != 1) {
    return Invalid("it cuts one tensor, but the list has ", chosen,
                   "; concat them first, or choose one with \"only\"");
  }
  if (step.numbers.empty() || step.numbers.size() > kMaxRuleNames) {
    return Invalid("the ratio must have 1 to ", kMaxRuleNames, " numbers");
  }
  count += step.numbers.size() - 1;
  return absl::OkStatus();
}

// Checks how the names, steps and ranges of a rule fit together.
void CheckParts(CheckedRule& rule, int index, MappingErrors& errors) {
  const auto add = [&](const auto&... parts) {
    errors.Add(index, Quote(rule.first_name), ": ", parts...);
  };
  size_t count = rule.from.size();
  for (size_t i = 0; i < rule.steps.size(); ++i) {
    const absl::Status status = CheckStep(rule.steps[i], rule, count);
    errors.Check(index, Annotate(status, Quote(rule.first_name), ": step ",
                                 i + 1, ", ", kStepNames[rule.steps[i].kind]));
  }
  if (!errors.Has(index) && !rule.to.empty() && count != 1 &&
      count != rule.to.size()) {
    add("the steps leave ", count, " tensors, but \"to\" has ", rule.to.size(),
        rule.to.size() == 1 ? " name" : " names");
  }

  uint32_t named = 0;
  for (const NamePattern& name : rule.to) named |= name.placeholders();
  for (size_t i = 0; i < rule.placeholders.size(); ++i) {
    if ((rule.bound >> i & 1) == 0) {
      add("{", rule.placeholders[i], "} is not in \"from\"");
    } else if (((named & rule.stacked) >> i & 1) != 0) {
      add("{", rule.placeholders[i], "} is stacked, so \"to\" cannot have it");
    }
  }
  if (!rule.only_drops() &&
      std::none_of(rule.from.begin(), rule.from.end(), [&](const auto& name) {
        return name.placeholders() == rule.bound;
      })) {
    add("no name in \"from\" has all of its placeholders, so it is not clear "
        "which tensors belong together");
  }

  uint32_t restricted = 0;
  for (const MappingAccess::Range& range : rule.ranges) {
    const int placeholder = rule.Find(range.placeholder);
    if (placeholder < 0) {
      add("\"where\" has ", Quote(range.placeholder),
          ", which is not a placeholder in \"from\"");
    } else if ((restricted >> placeholder & 1) != 0) {
      add("{", range.placeholder, "} has two ranges");
    } else {
      restricted |= 1U << placeholder;
    }
  }
}

}  // namespace

int CheckedRule::Find(absl::string_view placeholder) const {
  const int number = static_cast<int>(
      std::find(placeholders.begin(), placeholders.end(), placeholder) -
      placeholders.begin());
  return (bound >> number & 1) != 0 ? number : -1;
}

CheckedRule MappingAccess::Check(Mapping::Rule rule, int index,
                                 MappingErrors& errors) {
  CheckedRule checked;
  if (rule.from_.empty()) {
    if (!errors.Has(index)) errors.Add(index, "\"from\" has no name");
    return checked;
  }
  checked.first_name = rule.from_.front();
  if (std::max(rule.from_.size(), rule.to_.size()) > kMaxRuleNames ||
      rule.steps_.size() > kMaxRuleSteps) {
    errors.Add(index, "it has more than ", kMaxRuleNames, " names or ",
               kMaxRuleSteps, " steps");
    return checked;
  }
  const auto parse = [&](const std::string& text) {
    auto pattern = NamePattern::Parse(text, checked.placeholders);
    return errors.Check(index, pattern.status())
               ? std::optional(*std::move(pattern))
               : std::nullopt;
  };
  for (const std::string& text : rule.from_) {
    std::optional<NamePattern> pattern = parse(text);
    if (!pattern) continue;
    checked.bound |= pattern->placeholders();
    checked.from.push_back(*std::move(pattern));
  }
  for (const std::string& text : rule.to_) {
    if (auto pattern = parse(text)) checked.to.push_back(*std::move(pattern));
  }
  checked.fallbacks.resize(checked.from.size());
  if (rule.fallback_.size() == checked.from.size()) {
    for (size_t i = 0; i < checked.from.size(); ++i) {
      if (rule.fallback_[i].empty()) continue;
      checked.fallbacks[i] = parse(rule.fallback_[i]);
    }
  }
  if (!rule.fallback_.empty() && rule.fallback_.size() != rule.from_.size()) {
    errors.Add(index, "\"fallback\" has ", rule.fallback_.size(),
               " names, but \"from\" has ", rule.from_.size(),
               "; give \"\" for a source that has no fallback");
  }
  if (rule.misplaced_only_) errors.Add(index, "Only must follow a step");
  // After an error so far, the rest would be reported for no reason.
  if (errors.Has(index)) return checked;
  checked.steps = std::move(rule.steps_);
  checked.ranges = std::move(rule.ranges_);
  CheckParts(checked, index, errors);
  return checked;
}

Mapping MappingAccess::Build(std::vector<Mapping::Rule> rules,
                             Mapping::Others others, MappingErrors errors) {
  auto built = std::make_shared<MappingRules>();
  size_t open = 0;
  for (size_t i = 0; i < std::min(rules.size(), kMaxMappingRules); ++i) {
    const CheckedRule& rule = built->rules.emplace_back(
        Check(std::move(rules[i]), static_cast<int>(i), errors));
    for (size_t k = 0; k < rule.from.size(); ++k) {
      if (rule.from[k].placeholders() != 0) open += rule.fallbacks[k] ? 2 : 1;
    }
  }
  if (rules.size() > kMaxMappingRules || open > kMaxOpenPatterns) {
    errors.Add(MappingErrors::kNoRule, "it has more than ", kMaxMappingRules,
               " rules, or more than ", kMaxOpenPatterns,
               " sources with placeholders");
    built->rules.clear();
  } else {
    built->others = others;
  }
  built->errors = std::move(errors);
  Mapping mapping;
  mapping.rules_ = std::move(built);
  return mapping;
}

const MappingRules& MappingAccess::RulesOf(const Mapping& mapping) {
  static const MappingRules none;
  return mapping.rules_ ? *mapping.rules_ : none;
}

absl::StatusOr<int64_t> ValueOf(const Mapping::Number& number,
                                const Mapping& mapping) {
  if (!number.name) return number.value;
  absl::string_view name = *number.name;
  const bool negate = absl::ConsumePrefix(&name, "-");
  const auto found = mapping.numbers().find(std::string(name));
  if (found == mapping.numbers().end()) {
    return Invalid("the number ", Quote(name), " has been given no value");
  }
  if (found->second == std::numeric_limits<int64_t>::min()) {
    return Invalid("the number ", Quote(name), " is too small");
  }
  return negate ? -found->second : found->second;
}

absl::Status CheckCastable(DType dtype) {
  if (CanCast(DType::kF32, dtype)) return absl::OkStatus();
  return Invalid(
      "casts are among F64, F32, F16, BF16, F8_E4M3 and F8_E5M2, "
      "not ",
      DTypeName(dtype));
}

}  // namespace shardkit::internal
