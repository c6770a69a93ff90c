#include "shardkit/shard/mapping/json/parse.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/mapping/json/tree.h"
#include "shardkit/shard/mapping/rules.h"

namespace shardkit {
namespace internal {
namespace {

using Numbers = std::map<std::string, int64_t>;

// Reads one rule, or what lies outside the rules. After an error it goes on
// with a stand-in value, to find the others.
class MappingReader {
 public:
  MappingReader(int rule, MappingErrors& errors)
      : rule_(rule), errors_(errors) {}

  Mapping ReadMapping(const JsonNode& root) {
    CheckKeys(root, {"rules", "others", "numbers"});
    std::vector<Mapping::Rule> rules;
    if (const JsonNode* list = root.Find("rules")) {
      for (const JsonNode& rule : List(*list)) {
        rules.push_back(MappingReader(static_cast<int>(rules.size()), errors_)
                            .ReadRule(rule));
      }
    }
    auto others = Mapping::Others::kKeep;
    if (const JsonNode* node = root.Find("others")) {
      if (node->text == "drop") {
        others = Mapping::Others::kDrop;
      } else if (node->text == "error") {
        others = Mapping::Others::kError;
      } else if (node->text != "keep") {
        Mistyped(*node, R"("keep", "drop" or "error")");
      }
    }
    Numbers numbers;
    if (const JsonNode* node = root.Find("numbers")) {
      for (const JsonNode& number : Members(*node)) {
        if (number.kind != JsonNode::kInteger) Mistyped(number, "an integer");
        numbers[number.key] = number.integer;
      }
    }
    return MappingAccess::Build(std::move(rules), others, std::move(errors_))
        .WithNumbers(numbers);
  }

 private:
  using Nodes = absl::Span<const JsonNode>;
  using Step = MappingAccess::Step;

  Mapping::Rule ReadRule(const JsonNode& node) {
    if (node.kind != JsonNode::kObject) {
      Mistyped(node, R"(an object with "from" and "to")");
      return {{}, {}};
    }
    std::vector<std::string> from = Names(Required(node, "from"));
    if (!from.empty()) context_ = Quote(from.front()) + ": ";
    CheckKeys(node, {"from", "to", "steps", "fallback", "where"});
    Mapping::Rule rule(std::move(from), Names(Required(node, "to")));
    if (const JsonNode* names = node.Find("fallback"))
      rule.Fallback(Names(names));
    if (const JsonNode* ranges = node.Find("where")) {
      for (const JsonNode& range : Members(*ranges)) ReadRange(range, rule);
    }
    if (const JsonNode* steps = node.Find("steps")) {
      const std::string name = context_;
      int count = 0;
      for (const JsonNode& step : List(*steps)) {
        context_ = absl::StrCat(name, "step ", ++count, ": ");
        ReadStep(step, rule);
      }
    }
    return rule;
  }

  void ReadRange(const JsonNode& node, Mapping::Rule& rule) {
    CheckKeys(node, {"begin", "end", "offset"});
    const JsonNode* const end = node.Find("end");
    rule.Where(
        node.key, Number(node.Find("begin")),
        end != nullptr ? Number(end) : std::numeric_limits<int64_t>::max(),
        Number(node.Find("offset")));
  }

  void ReadStep(const JsonNode& node, Mapping::Rule& rule) {
    int count = 0;
    for (const JsonNode& member : Members(node)) {
      if (member.key == "only") continue;
      ++count;
      const auto* const name =
          std::find(kStepNames.begin(), kStepNames.end(), member.key);
      if (name == kStepNames.end()) {
        Refuse("unknown step ", Quote(member.key), "; expected one of ",
               absl::StrJoin(kStepNames, ", "));
        return;
      }
      AddStep(static_cast<Step::Kind>(name - kStepNames.begin()), member, rule);
    }
    if (count != 1) {
      if (node.kind != JsonNode::kObject) return;
      Refuse("it has ", count, " steps; expected one in each object");
    } else if (const JsonNode* only = node.Find("only")) {
      std::vector<int> positions;
      for (const JsonNode& position : OneOrList(*only)) {
        if (position.kind != JsonNode::kInteger)
          Mistyped(position, "a position");
        positions.push_back(static_cast<int>(std::clamp<int64_t>(
            position.integer, -1, std::numeric_limits<int>::max())));
      }
      rule.Only(std::move(positions));
    }
  }

  void AddStep(Step::Kind kind, const JsonNode& node, Mapping::Rule& rule) {
    switch (kind) {
      case Step::kConcat:
        rule.Concat(Number(&node));
        break;
      case Step::kSplit:
        if (!CheckKeys(node, {"dim", "ratio"})) break;
        rule.Split(Number(Required(node, "dim")),
                   NumberList(Required(node, "ratio")));
        break;
      case Step::kStack:
        rule.Stack(Text(node, "the name of a placeholder"));
        break;
      case Step::kReshape:
        rule.Reshape(NumberList(&node));
        break;
      case Step::kPermute:
        rule.Permute(NumberList(&node));
        break;
      case Step::kCast: {
        const absl::StatusOr<DType> dtype = ParseDType(node.text);
        if (absl::IsResourceExhausted(dtype.status())) throw std::bad_alloc();
        if (!dtype.ok())
          Mistyped(node, "F64, F32, F16, BF16, F8_E4M3 or F8_E5M2");
        rule.Cast(dtype.value_or(DType::kF32));
        break;
      }
      case Step::kPad:
        if (!CheckKeys(node, {"dim", "multiple"})) break;
        rule.Pad(Number(Required(node, "dim")),
                 Number(Required(node, "multiple")));
        break;
    }
  }

  template <typename... Parts>
  void Refuse(const Parts&... parts) {
    errors_.Add(rule_, context_, parts...);
  }

  void Mistyped(const JsonNode& node, absl::string_view expected) {
    Refuse(node.key.empty() ? "found " : Quote(node.key) + " is ",
           node.Describe(), "; expected ", expected);
  }

  Nodes List(const JsonNode& node) {
    if (node.kind == JsonNode::kList) return node.children;
    Mistyped(node, "a list");
    return {};
  }

  static Nodes OneOrList(const JsonNode& node) {
    return node.kind == JsonNode::kList ? Nodes(node.children)
                                        : Nodes(&node, 1);
  }

  Nodes Members(const JsonNode& node) {
    if (node.kind == JsonNode::kObject) return node.children;
    Mistyped(node, "an object");
    return {};
  }

  // Returns whether it is an object.
  bool CheckKeys(const JsonNode& node,
                 std::initializer_list<absl::string_view> keys) {
    for (const JsonNode& member : Members(node)) {
      if (std::find(keys.begin(), keys.end(), member.key) != keys.end())
        continue;
      Refuse("unknown key ", Quote(member.key), "; expected one of ",
             absl::StrJoin(keys, ", "));
    }
    return node.kind == JsonNode::kObject;
  }

  const JsonNode* Required(const JsonNode& node, absl::string_view key) {
    const JsonNode* const member = node.Find(key);
    if (member == nullptr) Refuse("the key \"", key, "\" is missing");
    return member;
  }

  std::string Text(const JsonNode& node, absl::string_view expected) {
    if (node.kind != JsonNode::kString) Mistyped(node, expected);
    return node.text;
  }

  // These three take null for a key that is not there.
  std::vector<std::string> Names(const JsonNode* node) {
    std::vector<std::string> names;
    for (const JsonNode& name : node != nullptr ? OneOrList(*node) : Nodes()) {
      names.push_back(Text(name, "a name, or a list of names"));
    }
    return names;
  }

  Mapping::Number Number(const JsonNode* node) {
    if (node == nullptr) return 0;
    if (node->kind == JsonNode::kInteger) return node->integer;
    return Text(*node, "an integer, or the name of one");
  }

  std::vector<Mapping::Number> NumberList(const JsonNode* node) {
    std::vector<Mapping::Number> numbers;
    for (const JsonNode& number : node != nullptr ? List(*node) : Nodes()) {
      numbers.push_back(Number(&number));
    }
    return numbers;
  }

  const int rule_;
  MappingErrors& errors_;
  std::string context_;  // Begins each error.
};

// Python writes NaN and Infinity into JSON, and some models' configs have them.
// Outside strings, this makes each a fraction of the same length.
std::string WithFiniteNumbers(std::string text) {
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') in_string = !in_string;
    if (in_string) {
      if (text[at] == '\\') ++at;
    } else if (text.compare(at, 3, "NaN") == 0) {
      text.replace(at, 3, "0.0");
    } else if (text.compare(at, 8, "Infinity") == 0) {
      text.replace(at, 8, "0.000000");
    }
  }
  return text;
}

void CollectNumbers(const JsonNode& object, const std::string& prefix,
                    Numbers& numbers) {
  constexpr size_t kMaxPrefixBytes = 256;
  for (const JsonNode& member : object.children) {
    const std::string name = prefix + member.key;
    if (member.kind == JsonNode::kInteger) numbers[name] = member.integer;
    if (member.kind == JsonNode::kObject && name.size() < kMaxPrefixBytes) {
      CollectNumbers(member, name + ".", numbers);
    }
  }
}

// Calls `parse` on a file's text, and names the file in any error.
template <typename Parse>
absl::StatusOr<Mapping> WithTextOf(const std::string& path, Parse parse) {
  return CatchExceptions([&]() -> absl::StatusOr<Mapping> {
    const absl::StatusOr<std::string> text = ReadJsonText(path);
    absl::StatusOr<Mapping> mapping = text.ok() ? parse(*text) : text.status();
    if (mapping.ok()) return mapping;
    return Annotate(mapping.status(), Escape(path));
  });
}

}  // namespace

absl::StatusOr<Mapping> ParseMapping(absl::string_view text) {
  return CatchExceptions([&]() -> absl::StatusOr<Mapping> {
    SHARDKIT_ASSIGN_OR_RETURN(const JsonNode root, ParseJsonObject(text));
    MappingErrors errors;
    return MappingReader(MappingErrors::kNoRule, errors).ReadMapping(root);
  });
}

absl::StatusOr<Mapping> ReadMappingFile(const std::string& path) {
  return WithTextOf(path, ParseMapping);
}

}  // namespace internal

absl::StatusOr<Mapping> Mapping::FromJson(absl::string_view text) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Mapping> {
    SHARDKIT_ASSIGN_OR_RETURN(Mapping mapping, internal::ParseMapping(text));
    SHARDKIT_RETURN_IF_ERROR(mapping.rules_->errors.ToStatus());
    return mapping;
  });
}

absl::StatusOr<Mapping> Mapping::FromFile(const std::string& path) {
  return internal::WithTextOf(path, FromJson);
}

absl::StatusOr<Mapping> Mapping::WithNumbersFromFile(
    const std::string& path) const {
  return internal::WithTextOf(
      path, [&](const std::string& text) -> absl::StatusOr<Mapping> {
        SHARDKIT_ASSIGN_OR_RETURN(
            const internal::JsonNode root,
            internal::ParseJsonObject(internal::WithFiniteNumbers(text)));
        internal::Numbers numbers;
        internal::CollectNumbers(root, "", numbers);
        return WithNumbers(numbers);
      });
}

}  // namespace shardkit
