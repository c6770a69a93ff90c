#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_TYPE_FIELDS_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_TYPE_FIELDS_H_

#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/statusor.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/io/damaged.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// A tensor's {"dtype": ..., "shape": ...}, as VisitJson brings its fields.
class TypeFields {
 public:
  // A field of the wrong type counts as missing.
  void Take(const std::string& field, const JsonValue& value) {
    const auto* text = std::get_if<std::string>(&value);
    const auto* dims = std::get_if<Dims>(&value);
    if (field == "dtype" && text != nullptr) dtype_ = *text;
    if (field == "shape" && dims != nullptr) shape_ = *dims;
  }

  absl::StatusOr<TensorType> Check(const std::string& name) const {
    const absl::StatusOr<DType> dtype = ParseDType(dtype_);
    absl::StatusOr<Shape> shape =
        shape_ ? Shape::Create(*shape_) : absl::NotFoundError("");
    if (absl::IsResourceExhausted(shape.status())) return shape.status();
    if (dtype.ok() && shape.ok()) return TensorType{*dtype, *std::move(shape)};
    return Damaged("tensor ", Quote(name),
                   " lacks a valid \"dtype\" or \"shape\"");
  }

 private:
  std::string dtype_;
  std::optional<Dims> shape_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_TYPE_FIELDS_H_
