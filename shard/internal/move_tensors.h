#ifndef SHARDKIT_SHARD_INTERNAL_MOVE_TENSORS_H_
#define SHARDKIT_SHARD_INTERNAL_MOVE_TENSORS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/tensor/view_list.h"

namespace shardkit::internal {

// A global tensor that is about to be moved.
struct Source {
  std::string name;
  TensorProperties properties;
  Layout layout;
  ConstTensorViews locals;
  std::optional<GlobalRank> made_on = {};

  static Source Of(const DistributedTensor& tensor, std::string name = "") {
    return {std::move(name), tensor.properties(), tensor.layout(),
            tensor.local_tensors(), tensor.rank()};
  }
  static std::vector<Source> Of(const DistributedDictView& tensors);

  // A list of just this one.
  std::vector<Source> Alone() &&;
};

// Where it goes.
struct Target {
  explicit Target(Layout layout, std::optional<TensorViews> locals = {})
      : layout(std::move(layout)), locals(std::move(locals)) {}

  Layout layout;
  std::optional<TensorViews> locals;  // Allocated if absent.
  std::optional<Device> device;       // Where, if not as the layout says.
  // Names the spec, if there is one, should ranks turn out to disagree.
  std::function<std::string()> spec;
  // Whatever in that spec ranks must agree on and the layout does not show.
  std::vector<int64_t> unseen;
};

// Plans and runs one collective call that moves each source to the target that
// `choose` gives it, and returns each one's allocated local tensors. Errors in
// `sources` or from `choose` reach every rank. `facts` names arguments, such as
// a root, that ranks would otherwise see differ only as layouts.
absl::StatusOr<std::vector<std::vector<Tensor>>> MoveAll(
    const ProcessGroup& group, absl::string_view operation,
    const absl::StatusOr<std::vector<Source>>& sources,
    absl::FunctionRef<absl::StatusOr<Target>(const Source&)> choose,
    Describe facts = [](Signature&) {});

// As MoveAll, where the results are distributed tensors. `blueprint` gives an
// object with `Target target() const` and `Result Build(std::vector<Tensor>)`.
template <typename Result, typename MakeBlueprint>
absl::StatusOr<std::map<std::string, Result>> MoveToNew(
    const ProcessGroup& group, absl::string_view operation,
    const absl::StatusOr<std::vector<Source>>& sources, MakeBlueprint blueprint,
    Describe facts = [](Signature&) {}) {
  std::vector<typename decltype(blueprint(sources->front()))::value_type> made;
  const auto choose = [&](const Source& source) -> absl::StatusOr<Target> {
    SHARDKIT_ASSIGN_OR_RETURN(auto next, blueprint(source));
    return made.emplace_back(std::move(next)).target();
  };
  SHARDKIT_ASSIGN_OR_RETURN(auto locals,
                            MoveAll(group, operation, sources, choose, facts));
  std::map<std::string, Result> results;
  for (size_t i = 0; i < made.size(); ++i) {
    results.emplace((*sources)[i].name, made[i].Build(std::move(locals[i])));
  }
  return results;
}

// The one value in the result of a call on one unnamed tensor.
template <typename Result>
absl::StatusOr<Result> Only(
    absl::StatusOr<std::map<std::string, Result>> results) {
  if (!results.ok()) return std::move(results).status();
  return std::move(results->begin()->second);
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_MOVE_TENSORS_H_
