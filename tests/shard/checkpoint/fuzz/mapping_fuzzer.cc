// A libFuzzer target for the JSON form of a mapping; see `run`.

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "absl/strings/string_view.h"
#include "shardkit/shard/mapping/json/parse.h"
#include "shardkit/shard/mapping/lowering.h"

namespace shardkit::internal {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

// The seeds' rules speak of these.
TensorTypes SmallModel() {
  const auto type = [](DType dtype, std::initializer_list<int64_t> sizes) {
    return TensorType{dtype, Shape::Create(sizes).value()};
  };
  return {{"embed", type(DType::kBF16, {10, 4})},
          {"h.0.q", type(DType::kF32, {8, 4})},
          {"h.0.k", type(DType::kF32, {4, 4})},
          {"h.1.q", type(DType::kF32, {8, 4})},
          {"h.1.k", type(DType::kF32, {4, 4})},
          {"experts.0.w", type(DType::kF16, {2, 6})},
          {"experts.1.w", type(DType::kF16, {2, 6})},
          {"packed", type(DType::kF4, {4, 6})},
          {"empty", type(DType::kI8, {0, 3})},
          {"step", type(DType::kI64, {})}};
}

// Whatever lowers also runs backwards, to the types that it began with.
void FuzzMapping(absl::string_view text) {
  const absl::StatusOr<Mapping> mapping = ParseMapping(text);
  if (!mapping.ok()) return Require(absl::IsInvalidArgument(mapping.status()));
  const TensorTypes model = SmallModel();
  const absl::StatusOr<LoweredMapping> lowered = LowerMapping(*mapping, model);
  if (!lowered.ok()) return Require(absl::IsInvalidArgument(lowered.status()));
  TensorTypes results;
  for (const auto& [name, tensor] : lowered->results)
    results[name] = tensor.type;
  const auto back = LowerReversed(*mapping, model, results);
  Require(back.ok());
  Require(back->results.size() + back->dropped.size() == model.size());
  for (const auto& [name, tensor] : back->results)
    Require(tensor.type == model.at(name));
}

}  // namespace
}  // namespace shardkit::internal

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shardkit::internal::FuzzMapping({reinterpret_cast<const char*>(data), size});
  return 0;
}
