#include "shardkit/tools/cli/command.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::cli {
namespace {

using internal::Invalid;

// Stores an option's value, or returns false if it is not of the right kind.
struct Assign {
  template <typename Integer>
  bool operator()(Integer* target) const {
    return absl::SimpleAtoi(value, target);
  }
  bool operator()(bool*) const { return false; }
  bool operator()(std::string* target) const {
    *target = std::string(value);
    return true;
  }
  bool operator()(std::vector<std::string>* target) const {
    target->emplace_back(value);
    return true;
  }

  absl::string_view value;
};

// How many letters must be added, removed, replaced or swapped.
size_t Distance(absl::string_view a, absl::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1,
                                        std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      cost[i][j] =
          i == 0 || j == 0
              ? i + j
              : std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                          cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

// Returns an argument such as "-n4" as "--ranks=4", and any other as it is.
std::string SpelledOut(absl::string_view argument,
                       absl::Span<const Option> options) {
  for (const Option& option : options) {
    if (option.letter == 0 || option.letter != argument[1]) continue;
    const absl::string_view value = absl::StripPrefix(argument.substr(2), "=");
    return absl::StrCat("--", option.name, argument.size() > 2 ? "=" : "",
                        value);
  }
  return std::string(argument);
}

absl::Status UnknownOption(absl::string_view flag,
                           absl::Span<const Option> options) {
  std::vector<std::string> known = {"--help"};
  for (const Option& option : options)
    known.push_back(absl::StrCat("--", option.name));
  return Invalid("unknown option ", internal::Escape(flag),
                 Suggestion(flag, known));
}

}  // namespace

std::string Suggestion(absl::string_view typed,
                       absl::Span<const std::string> known) {
  const std::string word = absl::AsciiStrToLower(typed.substr(0, 64));
  const size_t letters =
      word.size() - std::min(word.size(), word.find_first_not_of('-'));
  std::string text;
  size_t nearest = letters < 5 ? 2 : 3;
  for (const std::string& candidate : known) {
    const size_t distance = letters >= 3 && absl::StartsWith(candidate, word)
                                ? 1
                                : Distance(word, candidate);
    if (letters < 2 || distance >= nearest) continue;
    nearest = distance;
    text = absl::StrCat("; did you mean '", candidate, "'?");
  }
  return text;
}

absl::StatusOr<std::vector<std::string>> ParseOptions(
    absl::Span<const std::string> args, absl::Span<const Option> options) {
  std::vector<std::string> operands;
  bool used_a_letter = false;
  for (auto arg = args.begin(); arg != args.end(); ++arg) {
    if (*arg == "--") {
      operands.insert(operands.end(), arg + 1, args.end());
      break;
    }
    if (arg->size() < 2 || arg->front() != '-') {
      if (used_a_letter) {
        operands.insert(operands.end(), arg, args.end());
        break;
      }
      operands.push_back(*arg);
      continue;
    }
    const std::string spelled =
        operands.empty() ? SpelledOut(*arg, options) : *arg;
    used_a_letter |= spelled != *arg;
    const absl::string_view text = spelled;
    const absl::string_view flag = text.substr(0, text.find('='));
    const bool has_value = flag.size() < text.size();
    const auto option =
        std::find_if(options.begin(), options.end(), [&](const Option& known) {
          return known.name == absl::StripPrefix(flag, "--");
        });
    if (option == options.end()) return UnknownOption(flag, options);
    if (bool* const* on = std::get_if<bool*>(&option->target)) {
      if (has_value) return Invalid(flag, " takes no value");
      **on = true;
      continue;
    }
    if (!has_value) ++arg;
    if (arg == args.end() || *arg == "--") {
      return Invalid(flag, " needs a value");
    }
    const absl::string_view value =
        has_value ? text.substr(flag.size() + 1) : absl::string_view(*arg);
    if (!std::visit(Assign{value}, option->target)) {
      return Invalid(flag, " is '", value, "'; expected an integer");
    }
  }
  return operands;
}

int UsageError(const Command& command, absl::string_view problem) {
  std::cerr << "shardkit " << command.name << ": " << problem << "\n"
            << command.usage.substr(0, command.usage.find('\n')) << "\n"
            << "Try 'shardkit " << command.name << " --help'.\n";
  return kExitUsage;
}

int Failure(const Command& command, const absl::Status& error) {
  std::cerr << "shardkit " << command.name << ": " << error.message() << "\n";
  return kExitFailure;
}

}  // namespace shardkit::cli
