#ifndef SHARDKIT_SHARD_MAPPING_H_
#define SHARDKIT_SHARD_MAPPING_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {
namespace internal {
struct MappingAccess;
struct MappingRules;
}  // namespace internal

// Says how one set of named tensors, the sources, becomes another, the results:
// renamed, fused, split, stacked, transposed, padded or cast. Loading, saving,
// converting and Plan all take one. docs/mappings.md has the JSON form and the
// limits.
//
//   Mapping::Create({Mapping::Rule({"h.{n}.q", "h.{n}.k", "h.{n}.v"},
//                                  {"block.{n}.qkv"})
//                        .Concat(0)
//                        .Cast(DType::kF16)});
//
// An immutable value that is cheap to copy, and that threads may share. It
// holds no data and never communicates. A bad mapping is InvalidArgument, whose
// message lists the errors by rule (counted from 1) and tensor. A function that
// returns a status gives ResourceExhausted if memory runs out.
class Mapping {
 public:
  // A number, or the name of one that WithNumbers supplies. "-name" negates it.
  struct Number {
    // NOLINTBEGIN(google-explicit-constructor): a shape reads {"heads", 2, -1}.
    template <typename T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
    Number(T value) : value(static_cast<int64_t>(value)) {}
    Number(const char* name) : name(name) {}
    Number(std::string name) : name(std::move(name)) {}
    // NOLINTEND(google-explicit-constructor)

    int64_t value = 0;
    std::optional<std::string> name;
  };

  // Takes the sources that `from` names, as a list, and applies its steps to
  // that list in order. There must then be one tensor for each name in `to`, or
  // one that every name gets. If `to` is empty, the sources are dropped.
  //
  // In a name, {x} matches text without a dot and {x*} any text. Neither is
  // empty, and each takes as much as it can. {{ and }} are plain braces. A
  // negative dimension counts from the last. Create checks all this.
  class Rule {
   public:
    Rule(std::vector<std::string> from, std::vector<std::string> to)
        : from_(std::move(from)), to_(std::move(to)) {}

    // Joins the list into one tensor.
    Rule& Concat(Number dim);
    // Cuts one tensor into a list. The sum of `ratio` must divide the extent.
    Rule& Split(Number dim, std::vector<Number> ratio);
    // Puts the tensors that differ in a placeholder along a new first
    // dimension, in numeric order. The numbers must run from 0 without a gap.
    Rule& Stack(std::string placeholder);
    // These act on each tensor, the first three as PyTorch's do. Casts are
    // among F64, F32, F16, BF16, F8_E4M3 and F8_E5M2. Pad adds zeros at the
    // end.
    Rule& Reshape(std::vector<Number> shape);
    Rule& Permute(std::vector<Number> order);
    Rule& Cast(DType dtype);
    Rule& Pad(Number dim, Number multiple);

    // Restricts the step before to these positions in the list, from 0.
    Rule& Only(std::vector<int> positions);

    // One name for each in `from`, or "" for none, to use if that source does
    // not exist. It is only borrowed: other rules can still take it.
    Rule& Fallback(std::vector<std::string> names);

    // Lets a placeholder match only the numbers in [begin, end), and adds
    // `offset` to them for `to` and for Stack.
    Rule& Where(std::string placeholder, Number begin, Number end,
                Number offset = 0);

   private:
    friend struct internal::MappingAccess;

    struct Step {
      enum Kind { kConcat, kSplit, kStack, kReshape, kPermute, kCast, kPad };

      Kind kind;
      Number dim = 0;
      std::vector<Number> numbers = {};  // A ratio, shape, order or multiple.
      std::string placeholder = {};
      DType dtype = DType::kF32;
      std::optional<std::vector<int>> only = {};
    };
    struct Range {
      std::string placeholder;
      Number begin;
      Number end;
      Number offset;
    };

    std::vector<std::string> from_;
    std::vector<std::string> to_;
    std::vector<std::string> fallback_;
    std::vector<Step> steps_;
    std::vector<Range> ranges_;
    bool misplaced_only_ = false;
  };

  // What becomes of a source that no rule takes.
  enum class Others { kKeep, kDrop, kError };

  // A tensor that the mapping makes.
  struct Result {
    TensorType type;
    std::vector<std::string> sources;
    // For each dimension, the sizes of the parts that Concat joined along it,
    // or nothing.
    std::vector<std::vector<int64_t>> sections;

    // Returns `spec` with those sections given to its Shard of such a
    // dimension, so that each rank gets its share of every part. A Shard that
    // states sections of its own, as AttentionSplit's do, is left alone.
    absl::StatusOr<MeshShardingSpec> WithSections(
        const MeshShardingSpec& spec) const;
  };

  struct Resolution {
    std::map<std::string, Result> results;
    std::vector<std::string> dropped;  // Sources that are in no result.
    // The rules that matched nothing, as in `rule 3 ("lm_head.weight")`.
    std::vector<std::string> unmatched_rules;
  };

  // Keeps every tensor as it is.
  Mapping() = default;

  // The first rule that matches a source's name takes it.
  static absl::StatusOr<Mapping> Create(std::vector<Rule> rules,
                                        Others others = Others::kKeep);

  // Reading a file can also give NotFound, PermissionDenied and the like.
  static absl::StatusOr<Mapping> FromJson(absl::string_view text);
  static absl::StatusOr<Mapping> FromFile(const std::string& path);

  // Gives values to named numbers, in the place of any that they had.
  Mapping WithNumbers(const std::map<std::string, int64_t>& numbers) const;

  // The same for the integers in a JSON file such as a model's config.json.
  // Those in nested objects are named like "text_config.hidden_size".
  absl::StatusOr<Mapping> WithNumbersFromFile(const std::string& path) const;

  // Also casts to `dtype` each floating-point result of 16 bits or more that no
  // rule casts.
  Mapping WithDType(DType dtype) const;

  const std::map<std::string, int64_t>& numbers() const;
  std::optional<DType> dtype() const { return dtype_; }

  // What the mapping makes of these sources, such as Checkpoint::tensors().
  absl::StatusOr<Resolution> Resolve(
      const std::map<std::string, TensorType>& sources) const;

 private:
  friend struct internal::MappingAccess;

  // Each is null if there are none.
  std::shared_ptr<const internal::MappingRules> rules_;
  std::shared_ptr<const std::map<std::string, int64_t>> numbers_;
  std::optional<DType> dtype_;
};

// The spec under which each rank holds the scales of its own part of a
// quantised weight. `block` has the size of a block in each dimension, such as
// {128, 128}, or {1, columns} for a scale a row. The scales have one entry for
// each block, counted from the start of each section, as Concat of the parts'
// scales gives. Ranks that lie within one block share its scale.
//
// Returns InvalidArgument if a rank's part would span blocks without starting
// at the edge of one; give the weight's Shard that unit.
absl::StatusOr<MeshShardingSpec> BlockScaleSpec(
    const MeshShardingSpec& weight_spec, const Shape& weight_shape,
    absl::Span<const int64_t> block);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_MAPPING_H_
