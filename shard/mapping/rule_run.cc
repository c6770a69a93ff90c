#include "shardkit/shard/mapping/rule_run.h"

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/mapping/rules.h"

namespace shardkit::internal {
namespace {

class RuleRun {
 public:
  explicit RuleRun(const RuleInput& input)
      : in_(input),
        rule_(MappingAccess::RulesOf(input.mapping).rules[input.rule]),
        matches_(input.matches.rules[input.rule]) {}

  void Run(absl::FunctionRef<void(RuleOutput)> emit) {
    if (!ResolveNumbers()) return;
    // Captures that differ only in stacked placeholders make one output.
    std::map<Captures, Members> groups;
    for (const Captures& captures : matches_.captures) {
      Captures shared = captures;
      for (size_t i = 0; i < shared.size(); ++i) {
        if ((rule_.stacked >> i & 1) != 0) shared[i].clear();
      }
      groups[std::move(shared)].push_back(&captures);
    }
    for (const auto& [shared, members] : groups) {
      operands_ = {};
      std::optional<Drafts> drafts = Make(members, rule_.steps.size());
      if (!drafts) continue;
      RuleOutput output{std::move(operands_), *std::move(drafts), {}};
      const Captures captures = matches_.Renumber(*members.front());
      for (const NamePattern& name : rule_.to) {
        output.names.push_back(name.Substitute(captures));
      }
      emit(std::move(output));
    }
  }

 private:
  using Step = MappingAccess::Step;
  using Drafts = std::vector<Draft>;
  using Members = std::vector<const Captures*>;

  struct StepNumbers {
    int64_t dim = 0;
    std::vector<int64_t> list;
  };

  bool ResolveNumbers() {
    for (size_t i = 0; i < rule_.steps.size(); ++i) {
      const auto value_of = [&](const Mapping::Number& number) {
        const absl::StatusOr<int64_t> value = ValueOf(number, in_.mapping);
        Check(value.status(), Quote(rule_.first_name), i);
        return value.value_or(0);
      };
      StepNumbers& numbers = numbers_.emplace_back();
      numbers.dim = value_of(rule_.steps[i].dim);
      for (const Mapping::Number& number : rule_.steps[i].numbers) {
        numbers.list.push_back(value_of(number));
      }
    }
    return !in_.errors.Has(in_.rule);
  }

  bool Check(const absl::Status& status, const std::string& subject,
             size_t step) {
    return in_.errors.Check(in_.rule,
                            Annotate(status, subject, ": step ", step + 1, ", ",
                                     kStepNames[rule_.steps[step].kind]));
  }

  // Names the sources of some drafts, or the first few.
  std::string Subject(absl::Span<const Draft> drafts) const {
    constexpr size_t kNamed = 4;
    std::string text;
    size_t count = 0;
    for (const Draft& draft : drafts) {
      for (const int operand : draft.operands) {
        if (count++ >= kNamed) continue;
        absl::StrAppend(&text, count > 1 ? ", " : "",
                        Quote(in_.sources[operands_.sources[operand]].name));
      }
    }
    if (count > kNamed)
      absl::StrAppend(&text, " and ", count - kNamed, " more");
    return text;
  }

  // The name of a source that exists for these captures.
  std::string Example(const Captures& captures) const {
    for (const NamePattern& pattern : rule_.from) {
      const std::string name = pattern.Substitute(captures);
      if (FindSource(in_.sources, name) >= 0) return Quote(name);
    }
    return Quote(rule_.from.front().Substitute(captures));
  }

  // The list after the first `end` steps. `members` differ only in placeholders
  // that those steps stack.
  std::optional<Drafts> Make(const Members& members, size_t end) {
    size_t begin = end;
    while (begin > 0 && rule_.steps[begin - 1].kind != Step::kStack) --begin;
    std::optional<Drafts> drafts =
        begin == 0 ? Gather(*members.front()) : Stack(members, begin - 1);
    for (size_t i = begin; drafts && i < end; ++i) {
      if (!TakeStep(i, *drafts)) return std::nullopt;
    }
    return drafts;
  }

  std::optional<Drafts> Gather(const Captures& captures) {
    Drafts drafts;
    for (size_t part = 0; part < rule_.from.size(); ++part) {
      const int source = FindPart(part, captures);
      if (source < 0) continue;
      in_.used[source] = true;
      drafts.emplace_back(operands_.sources.size(), in_.sources[source].type);
      operands_.sources.push_back(source);
      operands_.types.push_back(in_.sources[source].type);
    }
    if (drafts.size() < rule_.from.size()) return std::nullopt;
    return drafts;
  }

  int FindPart(size_t part, const Captures& captures) {
    const std::string name = rule_.from[part].Substitute(captures);
    if (const int source = FindSource(in_.sources, name); source >= 0) {
      const int taker = in_.matches.takers[source];
      if (taker == in_.rule) return source;
      in_.errors.Add(in_.rule, Quote(name), " is needed, but rule ", taker + 1,
                     " takes it first");
      return -1;
    }
    std::string also;
    if (const std::optional<NamePattern>& fallback = rule_.fallbacks[part]) {
      const std::string other = fallback->Substitute(captures);
      const int source = FindSource(in_.sources, other);
      if (source >= 0) return source;
      also = absl::StrCat(", and so is its fallback ", Quote(other));
    }
    in_.errors.Add(in_.rule, Quote(name), " is missing", also);
    return -1;
  }

  // Sorts members by the number in a placeholder, and checks those numbers.
  std::optional<std::map<int64_t, Members>> ByNumber(const Members& members,
                                                     size_t step) {
    const std::string& name = rule_.steps[step].placeholder;
    const int placeholder = rule_.Find(name);
    bool sound = true;
    const auto refuse = [&](const Captures& member, const auto&... cause) {
      sound = Check(Invalid("{", name, "} ", cause...), Example(member), step);
    };
    std::map<int64_t, Members> by_number;
    for (const Captures* member : members) {
      const std::string text = matches_.Renumber(*member)[placeholder];
      const std::optional<int64_t> number = DecimalOf(text);
      if (!number) {
        refuse(*member, "is ", Quote(text), ", which is not a number");
        continue;
      }
      Members& same = by_number[*number];
      if (!same.empty() &&
          (*same.front())[placeholder] != (*member)[placeholder]) {
        refuse(*member, "is ", *number, " in ", Example(*same.front()), " too");
      }
      same.push_back(member);
    }
    int64_t expected = 0;
    for (const auto& [number, same] : by_number) {
      if (number != expected) {
        Captures missing = *same.front();
        missing[placeholder] = absl::StrCat(*DecimalOf(missing[placeholder]) -
                                            (number - expected));
        refuse(*same.front(), "must run from 0 without a gap, but ",
               Example(missing), " is missing");
      }
      expected = number + 1;
    }
    if (sound) return by_number;
    for (const Captures* member : members) Gather(*member);  // For its errors.
    return std::nullopt;
  }

  std::optional<Drafts> Stack(const Members& members, size_t step) {
    const auto by_number = ByNumber(members, step);
    if (!by_number) return std::nullopt;
    std::vector<Drafts> stacks;  // One for each place in the list.
    bool sound = true;
    for (const auto& [number, same] : *by_number) {
      std::optional<Drafts> slices = Make(same, step);
      sound &= slices.has_value();
      if (!sound) continue;
      stacks.resize(slices->size());
      for (size_t i = 0; i < stacks.size(); ++i) {
        Draft& slice = (*slices)[i];
        if (!stacks[i].empty() && slice.type != stacks[i].front().type) {
          sound = Check(Invalid("it is ", slice.type.ToString(), ", but ",
                                Subject({&stacks[i].front(), 1}), " is ",
                                stacks[i].front().type.ToString()),
                        Subject({&slice, 1}), step);
        }
        stacks[i].push_back(std::move(slice));
      }
    }
    if (!sound) return std::nullopt;
    Drafts drafts;
    for (Drafts& slices : stacks) {
      const std::string subject = Subject({&slices.front(), 1});
      absl::StatusOr<Draft> stacked = StackDrafts(std::move(slices));
      if (!Check(stacked.status(), subject, step)) return std::nullopt;
      drafts.push_back(*std::move(stacked));
    }
    return drafts;
  }

  // Any step but a stack.
  bool TakeStep(size_t index, Drafts& drafts) {
    const Step& step = rule_.steps[index];
    std::vector<int> chosen(drafts.size());
    std::iota(chosen.begin(), chosen.end(), 0);
    if (step.only) chosen = *step.only;
    if (step.kind != Step::kConcat && step.kind != Step::kSplit) {
      bool sound = true;
      for (const int i : chosen) {
        const absl::Status status = Change(step, numbers_[index], drafts[i]);
        if (!status.ok())
          sound = Check(status, Subject({&drafts[i], 1}), index);
      }
      return sound;
    }

    // What the chosen become takes the place of the first of them.
    Drafts taken;
    for (const int i : chosen) taken.push_back(std::move(drafts[i]));
    const std::string subject = Subject(taken);
    absl::StatusOr<Drafts> made =
        Regroup(step, numbers_[index], std::move(taken));
    if (!Check(made.status(), subject, index)) return false;
    Drafts list;
    auto next = chosen.begin();
    for (int i = 0; i < static_cast<int>(drafts.size()); ++i) {
      if (next == chosen.end() || *next != i) {
        list.push_back(std::move(drafts[i]));
      } else if (next++ == chosen.begin()) {
        std::move(made->begin(), made->end(), std::back_inserter(list));
      }
    }
    drafts = std::move(list);
    return true;
  }

  absl::Status Change(const Step& step, const StepNumbers& numbers,
                      Draft& draft) const {
    switch (step.kind) {
      case Step::kReshape:
        return ReshapeDraft(draft, numbers.list);
      case Step::kPermute:
        return PermuteDraft(draft, numbers.list);
      case Step::kPad:
        return PadDraft(draft, numbers.dim, numbers.list.front());
      default:
        return CastDraft(draft, step.dtype, operands_.types);
    }
  }

  absl::StatusOr<Drafts> Regroup(const Step& step, const StepNumbers& numbers,
                                 Drafts drafts) const {
    if (step.kind == Step::kSplit) {
      return SplitDraft(drafts.front(), numbers.dim, numbers.list,
                        operands_.types);
    }
    Drafts joined;
    SHARDKIT_ASSIGN_OR_RETURN(Draft whole,
                              ConcatDrafts(std::move(drafts), numbers.dim));
    joined.push_back(std::move(whole));
    return joined;
  }

  const RuleInput& in_;
  const CheckedRule& rule_;
  const RuleMatches& matches_;
  std::vector<StepNumbers> numbers_;  // For each step.
  Operands operands_;                 // Of the output that is being made.
};

}  // namespace

void RunRule(const RuleInput& input, absl::FunctionRef<void(RuleOutput)> emit) {
  RuleRun(input).Run(emit);
}

}  // namespace shardkit::internal
