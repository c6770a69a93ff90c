#ifndef SHARDKIT_SHARD_CHECKPOINT_PLAIN_VALUE_H_
#define SHARDKIT_SHARD_CHECKPOINT_PLAIN_VALUE_H_

#include <cstdint>
#include <iosfwd>
#include <limits>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace shardkit {

// What a checkpoint holds beside its tensors: a step, a learning rate, a name,
// or a list of such things. The kinds are Python's.
//
//   const PlainValue& betas = checkpoint.values().at("param_groups.0.betas");
//   if (betas == PlainValue::Tuple({0.9, 0.999})) ...
//   absl::StatusOr<int64_t> step = checkpoint.values().at("step").AsInteger();
//
// An immutable value: cheap to copy, and threads may share it.
class PlainValue {
 public:
  enum class Kind {
    kNone,
    kBool,
    kInteger,
    kBigInteger,  // One that int64_t cannot hold.
    kFloat,
    kString,
    kBytes,
    kList,
    kTuple,
  };

  // In a checkpoint, lists and tuples nest no deeper than this.
  static constexpr int kMaxDepth = 64;

  PlainValue() = default;  // None.

  // NOLINTBEGIN(google-explicit-constructor)
  template <typename Number,
            typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  PlainValue(Number number) {
    if constexpr (std::is_floating_point_v<Number>) {
      kind_ = Kind::kFloat;
      float_ = number;
    } else if (number > Number{0} && static_cast<uint64_t>(number) >
                                         std::numeric_limits<int64_t>::max()) {
      *this = PlainValue(Kind::kBigInteger, std::to_string(number));
    } else {
      kind_ = std::is_same_v<Number, bool> ? Kind::kBool : Kind::kInteger;
      integer_ = static_cast<int64_t>(number);
    }
  }
  PlainValue(std::string text) : PlainValue(Kind::kString, std::move(text)) {}
  PlainValue(const char* text) : PlainValue(Kind::kString, text) {}
  // NOLINTEND(google-explicit-constructor)

  static PlainValue Bytes(std::string bytes);
  static PlainValue List(std::vector<PlainValue> items);
  static PlainValue Tuple(std::vector<PlainValue> items);

  // An integer of any size, from the digits that ToString gives for it. Returns
  // InvalidArgument for other text.
  static absl::StatusOr<PlainValue> ParseInteger(std::string decimal);

  Kind kind() const { return kind_; }

  // Each returns InvalidArgument, quoting the value, if it is of another kind.
  // AsFloat also takes an integer that a double holds exactly, and AsList a
  // tuple, whose items stay valid as long as this value does.
  absl::StatusOr<bool> AsBool() const;
  absl::StatusOr<int64_t> AsInteger() const;
  absl::StatusOr<double> AsFloat() const;
  absl::StatusOr<std::string> AsString() const;
  absl::StatusOr<std::string> AsBytes() const;
  absl::StatusOr<absl::Span<const PlainValue>> AsList() const;

  // Much as Python prints it: None, True, 3, 1e-08, "name", b"\x00", [1, 2] or
  // (0.9,). Safe for a terminal. A string is cut short after about 1,000 bytes.
  std::string ToString() const;

  // Equal values are of one kind, so 1 is not 1.0 and a list is not a tuple.
  // Floats are equal if they print alike: NaN equals NaN, and -0.0 is not 0.0.
  friend bool operator==(const PlainValue& a, const PlainValue& b);
  friend bool operator!=(const PlainValue& a, const PlainValue& b) {
    return !(a == b);
  }

 private:
  PlainValue(Kind kind, std::string text);
  PlainValue(Kind kind, std::vector<PlainValue> items);

  absl::Status NotA(const char* expected) const;

  Kind kind_ = Kind::kNone;
  int64_t integer_ = 0;
  double float_ = 0;
  std::shared_ptr<const std::string> text_;
  std::shared_ptr<const std::vector<PlainValue>> items_;
};

std::ostream& operator<<(std::ostream& out, const PlainValue& value);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_PLAIN_VALUE_H_
