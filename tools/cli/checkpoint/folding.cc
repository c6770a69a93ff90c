#include "shardkit/tools/cli/checkpoint/folding.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"

namespace shardkit::cli {
namespace {

constexpr int kFoldedNumbers = 4;

struct CutName {
  std::string before;
  uint32_t number;
  std::string after;
};

// Cuts a name at one of its numbers, counting them from 0.
std::optional<CutName> CutAtNumber(const std::string& name, int which) {
  for (const absl::string_view word : absl::StrSplit(name, '.')) {
    uint32_t number = 0;
    // "07" and "+7" would not be printed as they are spelled.
    if (!absl::SimpleAtoi(word, &number) || absl::StrCat(number) != word)
      continue;
    if (which-- > 0) continue;
    const size_t at = word.data() - name.data();
    return CutName{name.substr(0, at), number, name.substr(at + word.size())};
  }
  return std::nullopt;
}

// As in "{0..2,5}".
std::string FormatRanges(std::vector<uint32_t> numbers) {
  std::sort(numbers.begin(), numbers.end());
  std::string text;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const size_t first = i;
    while (i + 1 < numbers.size() && numbers[i + 1] == numbers[i] + 1) ++i;
    absl::StrAppend(&text, first == 0 ? "{" : ",", numbers[first]);
    if (i > first) absl::StrAppend(&text, "..", numbers[i]);
  }
  return text + "}";
}

std::vector<ListedRow> FoldOneNumber(std::vector<ListedRow> rows, int which) {
  struct Family {
    size_t row;
    std::vector<uint32_t> numbers;
  };
  // By the text before the number, the text after it, and the cells.
  std::map<std::tuple<std::string, std::string, std::vector<std::string>>,
           Family>
      families;
  std::vector<ListedRow> folded;
  for (ListedRow& row : rows) {
    if (const std::optional<CutName> cut = CutAtNumber(row.name, which)) {
      const auto [place, is_new] = families.try_emplace(
          {cut->before, cut->after, row.cells}, Family{folded.size(), {}});
      Family& family = place->second;
      family.numbers.push_back(cut->number);
      if (!is_new) {
        folded[family.row].count += row.count;
        folded[family.row].bytes += row.bytes;
        continue;
      }
    }
    folded.push_back(std::move(row));
  }
  for (auto& [key, family] : families) {
    if (family.numbers.size() == 1) continue;
    folded[family.row].name =
        absl::StrCat(std::get<0>(key), FormatRanges(std::move(family.numbers)),
                     std::get<1>(key));
  }
  return folded;
}

}  // namespace

// The last number folds first, so layers join only if their experts are alike.
std::vector<ListedRow> FoldRows(std::vector<ListedRow> rows) {
  for (int which = kFoldedNumbers - 1; which >= 0; --which)
    rows = FoldOneNumber(std::move(rows), which);
  return rows;
}

}  // namespace shardkit::cli
