#include "shardkit/shard/mapping.h"

#include <variant>

#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/shard/mapping/rules.h"
#include "shardkit/shard/spec/selection.h"

namespace shardkit {

Mapping::Rule& Mapping::Rule::Concat(Number dim) {
  steps_.push_back({Step::kConcat, std::move(dim)});
  return *this;
}

Mapping::Rule& Mapping::Rule::Split(Number dim, std::vector<Number> ratio) {
  steps_.push_back({Step::kSplit, std::move(dim), std::move(ratio)});
  return *this;
}

Mapping::Rule& Mapping::Rule::Stack(std::string placeholder) {
  steps_.push_back({Step::kStack, 0, {}, std::move(placeholder)});
  return *this;
}

Mapping::Rule& Mapping::Rule::Reshape(std::vector<Number> shape) {
  steps_.push_back({Step::kReshape, 0, std::move(shape)});
  return *this;
}

Mapping::Rule& Mapping::Rule::Permute(std::vector<Number> order) {
  steps_.push_back({Step::kPermute, 0, std::move(order)});
  return *this;
}

Mapping::Rule& Mapping::Rule::Cast(DType dtype) {
  steps_.push_back({Step::kCast, 0, {}, {}, dtype});
  return *this;
}

Mapping::Rule& Mapping::Rule::Pad(Number dim, Number multiple) {
  steps_.push_back({Step::kPad, std::move(dim), {std::move(multiple)}});
  return *this;
}

Mapping::Rule& Mapping::Rule::Only(std::vector<int> positions) {
  if (steps_.empty() || steps_.back().only) {
    misplaced_only_ = true;
  } else {
    steps_.back().only = std::move(positions);
  }
  return *this;
}

Mapping::Rule& Mapping::Rule::Fallback(std::vector<std::string> names) {
  fallback_ = std::move(names);
  return *this;
}

Mapping::Rule& Mapping::Rule::Where(std::string placeholder, Number begin,
                                    Number end, Number offset) {
  ranges_.push_back({std::move(placeholder), std::move(begin), std::move(end),
                     std::move(offset)});
  return *this;
}

absl::StatusOr<MeshShardingSpec> Mapping::Result::WithSections(
    const MeshShardingSpec& spec) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<MeshShardingSpec> {
    std::vector<MeshPlacement> placements = spec.placements();
    // A later split of a dimension sees only the piece that the first left.
    std::vector<bool> split(type.shape.ndim());
    for (MeshPlacement& placement : placements) {
      const std::optional<int> given = internal::SplitDim(placement);
      if (!given) continue;
      SHARDKIT_ASSIGN_OR_RETURN(const size_t dim,
                                type.shape.NormalizeDim(*given));
      Shard* const shard = std::get_if<Shard>(&placement);
      if (shard != nullptr && shard->sections.empty() && !split[dim] &&
          dim < sections.size()) {
        shard->sections.assign(sections[dim].begin(), sections[dim].end());
      }
      split[dim] = true;
    }
    return MeshShardingSpec::Create(spec.mesh(), std::move(placements));
  });
}

absl::StatusOr<Mapping> Mapping::Create(std::vector<Rule> rules,
                                        Others others) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Mapping> {
    Mapping mapping =
        internal::MappingAccess::Build(std::move(rules), others, {});
    SHARDKIT_RETURN_IF_ERROR(mapping.rules_->errors.ToStatus());
    return mapping;
  });
}

Mapping Mapping::WithNumbers(
    const std::map<std::string, int64_t>& numbers) const {
  auto all = std::make_shared<std::map<std::string, int64_t>>(numbers);
  all->insert(this->numbers().begin(), this->numbers().end());
  Mapping mapping = *this;
  mapping.numbers_ = std::move(all);
  return mapping;
}

Mapping Mapping::WithDType(DType dtype) const {
  Mapping mapping = *this;
  mapping.dtype_ = dtype;
  return mapping;
}

const std::map<std::string, int64_t>& Mapping::numbers() const {
  static const std::map<std::string, int64_t> none;
  return numbers_ ? *numbers_ : none;
}

absl::StatusOr<Mapping::Resolution> Mapping::Resolve(
    const std::map<std::string, TensorType>& sources) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Resolution> {
    SHARDKIT_ASSIGN_OR_RETURN(internal::LoweredMapping lowered,
                              internal::LowerMapping(*this, sources));
    Resolution resolution{
        {}, std::move(lowered.dropped), std::move(lowered.unmatched_rules)};
    for (auto& [name, tensor] : lowered.results) {
      resolution.results.emplace_hint(resolution.results.end(), name,
                                      std::move<Result&>(tensor));
    }
    return resolution;
  });
}

}  // namespace shardkit
