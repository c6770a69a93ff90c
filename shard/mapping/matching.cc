#include "shardkit/shard/mapping/matching.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/mapping/rules.h"

namespace shardkit::internal {
namespace {

// Finds the patterns that may match a name.
class PatternIndex {
 public:
  struct Entry {
    int rule;
    size_t part;  // Its place in `from`.
    const NamePattern* pattern;
  };

  void Add(const Entry& entry) {
    const NamePattern& pattern = *entry.pattern;
    if (pattern.placeholders() == 0) {
      whole_[pattern.prefix()].push_back(entry);
    } else {
      open_[pattern.prefix()][pattern.suffix()].push_back(entry);
      prefix_sizes_.insert(pattern.prefix().size());
      suffix_sizes_.insert(pattern.suffix().size());
    }
  }

  // In the order in which they were written.
  std::vector<Entry> Find(absl::string_view name) const {
    std::vector<Entry> entries;
    const auto collect = [&](const ByText& lists, absl::string_view text) {
      const auto list = lists.find(text);
      if (list == lists.end()) return;
      entries.insert(entries.end(), list->second.begin(), list->second.end());
    };
    collect(whole_, name);
    for (const size_t prefix : prefix_sizes_) {
      if (prefix >= name.size()) break;
      const auto by_suffix = open_.find(name.substr(0, prefix));
      if (by_suffix == open_.end()) continue;
      for (const size_t suffix : suffix_sizes_) {
        if (prefix + suffix >= name.size()) break;
        collect(by_suffix->second, name.substr(name.size() - suffix));
      }
    }
    std::sort(entries.begin(), entries.end(),
              [](const Entry& a, const Entry& b) {
                return std::tie(a.rule, a.part) < std::tie(b.rule, b.part);
              });
    return entries;
  }

 private:
  using ByText = std::map<absl::string_view, std::vector<Entry>>;

  ByText whole_;
  std::map<absl::string_view, ByText> open_;  // By prefix, then by suffix.
  std::set<size_t> prefix_sizes_;
  std::set<size_t> suffix_sizes_;
};

absl::Status ResolveRanges(const CheckedRule& rule, const Mapping& mapping,
                           std::vector<RuleMatches::Range>& ranges) {
  // Any DecimalOf can be added to an offset within this.
  constexpr int64_t kMaxOffset = int64_t{1} << 62;
  for (const MappingAccess::Range& given : rule.ranges) {
    RuleMatches::Range range{rule.Find(given.placeholder), 0, 0, 0};
    SHARDKIT_ASSIGN_OR_RETURN(range.begin, ValueOf(given.begin, mapping));
    SHARDKIT_ASSIGN_OR_RETURN(range.end, ValueOf(given.end, mapping));
    SHARDKIT_ASSIGN_OR_RETURN(range.offset, ValueOf(given.offset, mapping));
    if (range.begin < 0 || range.end < range.begin ||
        range.offset < -range.begin || range.offset > kMaxOffset) {
      return Invalid("the range of {", given.placeholder, "} is from ",
                     range.begin, " to ", range.end, " with the offset ",
                     range.offset,
                     "; expected 0 <= begin <= end, and 0 <= begin + offset");
    }
    ranges.push_back(range);
  }
  return absl::OkStatus();
}

class SourceMatcher {
 public:
  SourceMatcher(const Mapping& mapping,
                absl::Span<const LoweredMapping::Source> sources,
                MappingErrors& errors)
      : rules_(MappingAccess::RulesOf(mapping).rules),
        sources_(sources),
        errors_(errors),
        range_errors_(rules_.size()) {
    matches_.rules.resize(rules_.size());
    for (int i = 0; i < static_cast<int>(rules_.size()); ++i) {
      const CheckedRule& rule = rules_[i];
      range_errors_[i] = ResolveRanges(rule, mapping, matches_.rules[i].ranges);
      for (size_t part = 0; part < rule.from.size(); ++part) {
        from_.Add({i, part, &rule.from[part]});
        const std::optional<NamePattern>& fallback = rule.fallbacks[part];
        if (fallback && fallback->placeholders() == rule.bound) {
          fallbacks_.Add({i, part, &*fallback});
        }
      }
    }
  }

  Matches Run() && {
    for (const LoweredMapping::Source& source : sources_) {
      matches_.takers.push_back(Take(source.name));
      Lend(source.name);
    }
    return std::move(matches_);
  }

 private:
  int Take(const std::string& name) {
    for (const PatternIndex::Entry& entry : from_.Find(name)) {
      std::optional<Captures> captures = Match(entry, name);
      if (!captures) continue;
      Record(entry, *std::move(captures));
      return entry.rule;
    }
    return MappingErrors::kNoRule;
  }

  // Starts each rule for which `name` is the fallback of a missing source.
  void Lend(const std::string& name) {
    for (const PatternIndex::Entry& entry : fallbacks_.Find(name)) {
      std::optional<Captures> captures = Match(entry, name);
      if (!captures) continue;
      const NamePattern& preferred = rules_[entry.rule].from[entry.part];
      if (FindSource(sources_, preferred.Substitute(*captures)) < 0) {
        Record(entry, *std::move(captures));
      }
    }
  }

  std::optional<Captures> Match(const PatternIndex::Entry& entry,
                                const std::string& name) {
    const auto in_range = [&](int placeholder, absl::string_view text) {
      for (const RuleMatches::Range& range :
           matches_.rules[entry.rule].ranges) {
        if (range.placeholder != placeholder) continue;
        const std::optional<int64_t> number = DecimalOf(text);
        return number && *number >= range.begin && *number < range.end;
      }
      return true;
    };
    Captures captures(rules_[entry.rule].placeholders.size());
    const absl::StatusOr<bool> matched =
        entry.pattern->Match(name, in_range, captures);
    if (!errors_.Check(entry.rule, matched.status()) || !*matched) {
      return std::nullopt;
    }
    return captures;
  }

  void Record(const PatternIndex::Entry& entry, Captures captures) {
    const CheckedRule& rule = rules_[entry.rule];
    RuleMatches& matches = matches_.rules[entry.rule];
    // A rule that matches nothing needs no numbers.
    if (!std::exchange(matches.matched, true)) {
      errors_.Check(entry.rule, Annotate(range_errors_[entry.rule],
                                         Quote(rule.first_name)));
    }
    if (!rule.only_drops() && entry.pattern->placeholders() == rule.bound) {
      matches.captures.insert(std::move(captures));
    }
  }

  const std::vector<CheckedRule>& rules_;
  const absl::Span<const LoweredMapping::Source> sources_;
  MappingErrors& errors_;
  std::vector<absl::Status> range_errors_;
  PatternIndex from_;
  PatternIndex fallbacks_;
  Matches matches_;
};

}  // namespace

std::optional<int64_t> DecimalOf(absl::string_view text) {
  constexpr size_t kMaxDigits = 18;
  if (text.empty() || text.size() > kMaxDigits) return std::nullopt;
  int64_t number = 0;
  for (const char digit : text) {
    if (!absl::ascii_isdigit(digit)) return std::nullopt;
    number = number * 10 + (digit - '0');
  }
  return number;
}

int FindSource(absl::Span<const LoweredMapping::Source> sources,
               absl::string_view name) {
  const auto* const found = std::partition_point(
      sources.begin(), sources.end(),
      [&](const auto& source) { return source.name < name; });
  if (found == sources.end() || found->name != name) return -1;
  return static_cast<int>(found - sources.begin());
}

Captures RuleMatches::Renumber(Captures captures) const {
  for (const Range& range : ranges) {
    std::string& text = captures[range.placeholder];
    if (range.offset == 0) continue;
    text = absl::StrCat(DecimalOf(text).value_or(0) + range.offset);
  }
  return captures;
}

Matches MatchSources(const Mapping& mapping,
                     absl::Span<const LoweredMapping::Source> sources,
                     MappingErrors& errors) {
  return SourceMatcher(mapping, sources, errors).Run();
}

}  // namespace shardkit::internal
