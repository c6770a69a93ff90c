#include "shardkit/shard/mapping/json/tree.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/json_input.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {
namespace {

constexpr size_t kMaxJsonValues = 1 << 21;

class TreeBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit TreeBuilder(absl::string_view text) : text_(text), open_(1) {}

  absl::StatusOr<JsonNode> Finish() && {
    SHARDKIT_RETURN_IF_ERROR(status_);
    JsonNode& root = open_.front().node.children.front();
    if (root.kind == JsonNode::kObject) return std::move(root);
    return Invalid("it is ", root.Describe(), "; expected a JSON object");
  }

  bool null() override { return Add(JsonNode::kNull, "null"); }
  bool boolean(bool value) override {
    return Add(JsonNode::kOther, value ? "true" : "false");
  }
  bool binary(binary_t& /*value*/) override { return null(); }
  bool number_integer(number_integer_t value) override {
    return Add(JsonNode::kInteger, absl::StrCat(value), value);
  }
  bool number_unsigned(number_unsigned_t value) override {
    return value <= uint64_t{std::numeric_limits<int64_t>::max()}
               ? number_integer(static_cast<int64_t>(value))
               : Add(JsonNode::kOther, absl::StrCat(value));
  }
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    return Add(JsonNode::kOther, text);
  }
  bool string(string_t& value) override {
    return Add(JsonNode::kString, value);
  }

  bool start_object(size_t /*size*/) override {
    return Open(JsonNode::kObject);
  }
  bool start_array(size_t /*size*/) override { return Open(JsonNode::kList); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(string_t& key) override {
    key_ = key;
    return open_.back().keys.insert(key).second ||
           Refuse("the key ", Quote(key), " appears twice", Place());
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const size_t end = JsonInput::BytesBefore(text_, position);
    const absl::string_view before = text_.substr(0, end > 0 ? end - 1 : 0);
    return Refuse("it is not valid JSON at line ",
                  std::count(before.begin(), before.end(), '\n') + 1,
                  ", column ", before.size() - before.rfind('\n'), ": ",
                  JsonErrorCause(error.what()));
  }

 private:
  struct Level {
    JsonNode node;
    std::set<std::string> keys;
  };

  template <typename... Parts>
  bool Refuse(const Parts&... parts) {
    status_ = Invalid(parts...);
    return false;
  }

  // As in ` in "rules", entry 3`.
  std::string Place() const {
    std::string place;
    for (size_t i = 2; i < open_.size(); ++i) {
      const JsonNode& parent = open_[i - 1].node;
      absl::StrAppend(&place, i == 2 ? " in " : ", ",
                      parent.kind == JsonNode::kObject
                          ? Quote(open_[i].node.key)
                          : absl::StrCat("entry ", parent.children.size() + 1));
    }
    return place;
  }

  bool Add(JsonNode::Kind kind, std::string text, int64_t integer = 0) {
    return Add({kind, integer, std::move(text), std::exchange(key_, ""), {}});
  }

  bool Add(JsonNode node) {
    open_.back().node.children.push_back(std::move(node));
    return ++values_ <= kMaxJsonValues ||
           Refuse("it has more than ", kMaxJsonValues, " values");
  }

  bool Open(JsonNode::Kind kind) {
    if (open_.size() > kMaxJsonDepth) {
      return Refuse("it is nested more than ", kMaxJsonDepth, " levels deep");
    }
    open_.push_back({{kind, 0, "", std::exchange(key_, ""), {}}, {}});
    return true;
  }

  bool Close() {
    JsonNode node = std::move(open_.back().node);
    open_.pop_back();
    return Add(std::move(node));
  }

  const absl::string_view text_;
  std::vector<Level> open_;  // The first only holds the root.
  std::string key_;
  size_t values_ = 0;
  absl::Status status_;
};

absl::Status CheckJsonSize(int64_t bytes) {
  if (bytes <= kMaxMappingFileBytes) return absl::OkStatus();
  return Invalid("it has ", bytes, " bytes; the limit is ",
                 kMaxMappingFileBytes);
}

}  // namespace

const JsonNode* JsonNode::Find(absl::string_view name) const {
  const auto found =
      std::find_if(children.begin(), children.end(),
                   [&](const JsonNode& child) { return child.key == name; });
  return kind == kObject && found != children.end() ? &*found : nullptr;
}

std::string JsonNode::Describe() const {
  if (kind == kList) return "a list";
  if (kind == kObject) return "an object";
  return kind == kString ? Quote(text) : Escape(text);
}

absl::StatusOr<JsonNode> ParseJsonObject(absl::string_view text) {
  SHARDKIT_RETURN_IF_ERROR(CheckJsonSize(static_cast<int64_t>(text.size())));
  // The parser would take a NUL for the end, and ignore the rest.
  if (text.find('\0') != absl::string_view::npos) {
    return Invalid("it has a NUL byte; expected JSON in UTF-8, not UTF-16");
  }
  TreeBuilder builder(text);
  nlohmann::json::sax_parse(JsonInput(text), JsonInput::End(), &builder);
  return std::move(builder).Finish();
}

absl::StatusOr<std::string> ReadJsonText(const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  SHARDKIT_RETURN_IF_ERROR(CheckJsonSize(file.size()));
  return file.ReadString(0, file.size());
}

}  // namespace shardkit::internal
