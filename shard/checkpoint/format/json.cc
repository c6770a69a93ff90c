#include "shardkit/shard/checkpoint/format/json.h"

#include <cstddef>
#include <limits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "nlohmann/json.hpp"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/json_input.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

using Visit = absl::FunctionRef<absl::Status(JsonPath, const JsonValue&)>;

class Visitor final : public nlohmann::json::json_sax_t {
 public:
  Visitor(absl::string_view text, Visit visit) : text_(text), visit_(visit) {}

  const absl::Status& status() const { return status_; }

  bool null() override { return Emit(JsonOther()); }
  bool boolean(bool /*value*/) override { return Emit(JsonOther()); }
  bool binary(binary_t& /*value*/) override { return Emit(JsonOther()); }
  bool number_integer(number_integer_t /*value*/) override {
    return Emit(JsonOther());
  }
  bool number_float(number_float_t /*value*/,
                    const string_t& /*text*/) override {
    return Emit(JsonOther());
  }
  bool number_unsigned(number_unsigned_t value) override {
    if (value > uint64_t{std::numeric_limits<int64_t>::max()})
      return Emit(JsonOther());
    return Emit(static_cast<int64_t>(value));
  }
  bool string(string_t& value) override { return Emit(value); }

  bool start_object(size_t /*size*/) override {
    if (!path_.empty() && !Emit(JsonObject())) return false;
    if (array_depth_ > 0) {
      ++array_depth_;
    } else {
      path_.emplace_back();
      keys_.emplace_back();
    }
    return CheckDepth();
  }

  bool key(string_t& key) override {
    if (array_depth_ > 0) return true;
    path_.back() = key;
    return keys_.back().insert(key).second ||
           Check(Damaged("duplicate name: ", Quote(key), " appears twice"));
  }

  bool end_object() override {
    if (array_depth_ > 0) {
      --array_depth_;
    } else {
      path_.pop_back();
      keys_.pop_back();
    }
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (path_.empty()) return Emit(JsonOther());
    array_ = array_depth_++ == 0 ? JsonValue(Dims()) : JsonValue(JsonOther());
    return CheckDepth();
  }

  bool end_array() override { return --array_depth_ > 0 || Emit(array_); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    return Check(Damaged("it is not valid JSON at its byte ",
                         JsonInput::BytesBefore(text_, position), ": ",
                         JsonErrorCause(error.what())));
  }

 private:
  bool Check(absl::Status status) {
    status_ = std::move(status);
    return status_.ok();
  }

  bool CheckDepth() {
    return static_cast<int>(path_.size()) + array_depth_ <= kMaxJsonDepth ||
           Check(Damaged("it is nested more than ", kMaxJsonDepth,
                         " levels deep"));
  }

  bool Emit(const JsonValue& value) {
    if (path_.empty()) return Check(Damaged("it is not a JSON object"));
    if (array_depth_ == 0) return Check(visit_(path_, value));
    auto* list = std::get_if<Dims>(&array_);
    const auto* number = std::get_if<int64_t>(&value);
    if (list != nullptr && number != nullptr &&
        list->size() < Shape::kMaxDims) {
      list->push_back(*number);
    } else {
      array_ = JsonOther();
    }
    return true;
  }

  absl::string_view text_;
  Visit visit_;
  absl::Status status_;
  std::vector<std::string> path_;
  // Of each open object. Abseil's hash set would not survive running out of
  // memory while it grows.
  std::vector<std::unordered_set<std::string>> keys_;
  int array_depth_ = 0;  // Counts the objects inside an array too.
  JsonValue array_;
};

}  // namespace

absl::Status VisitJson(absl::string_view text, Visit visit) {
  // The parser would take a NUL for the end, and ignore the rest.
  if (const size_t at = text.find('\0'); at != absl::string_view::npos) {
    return Damaged("it has a NUL at its byte ", at,
                   "; expected JSON in UTF-8, not UTF-16");
  }
  Visitor visitor(text, visit);
  nlohmann::json::sax_parse(JsonInput(text), JsonInput::End(), &visitor);
  return visitor.status();
}

std::string JsonErrorCause(absl::string_view message) {
  // As in "[id] parse error ... - cause; last read: ...".
  message = message.substr(0, message.find("; last read"));
  const size_t dash = message.find(" - ");
  if (dash != absl::string_view::npos) message.remove_prefix(dash + 3);
  return Escape(message);
}

}  // namespace shardkit::internal
