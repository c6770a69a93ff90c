#include "shardkit/shard/checkpoint/format/torch_save/state.h"

#include <cstdint>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/torch_save/values.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

std::string DescribeObject(PickleRef object) {
  if (object.is(PickleKind::kSet)) return "a set";
  PickleRef type = object.callee();
  // The legacy format has an id for the class of a module.
  if (type.is(PickleKind::kPersistentId)) type = type[0][1];
  return "an object of class " + GlobalName(type);
}

// Other objects are seldom missed, but these look like data to their owner.
bool IsFromNumPy(PickleRef object) {
  return absl::StartsWith(object.callee().module(), "numpy.");
}

// Goes through a pickle depth first, with a stack of its own.
class StateLister {
 public:
  StateLister(const Pickle& pickle, FindStorage find, VisitBudget& budget)
      : pickle_(pickle),
        find_(find),
        budget_(budget),
        is_open_(pickle.num_nodes()),
        is_accounted_for_(pickle.num_nodes()) {}

  absl::StatusOr<TorchState> Run(const std::optional<std::string>& root) && {
    name_ = root.value_or("");
    SHARDKIT_RETURN_IF_ERROR(Visit(pickle_.root(), root.has_value()));
    if (!root && !skipped_.empty() &&
        !pickle_.root().callee().IsGlobal("collections", "OrderedDict")) {
      return Invalid("it holds ", DescribeObject(pickle_.root()),
                     "; expected tensors in dictionaries or lists, such as a "
                     "model's state_dict()");
    }
    while (!path_.empty()) SHARDKIT_RETURN_IF_ERROR(Advance());
    std::vector<std::string> from_numpy;
    for (Skipped& skipped : skipped_) {
      if (IsFromNumPy(skipped.object)) from_numpy.push_back(skipped.name);
      if (!HidesTensor(skipped.object)) continue;
      state_.tensors.try_emplace(
          std::move(skipped.name),
          TorchTensor{skipped.has_name
                          ? DescribeObject(skipped.object) +
                                " with tensors in it"
                          : "a tensor under a key that is not a plain value"});
    }
    if (!from_numpy.empty()) {
      state_.warnings.push_back(absl::StrCat(
          "NumPy's arrays and scalars are left out: ", QuoteSome(from_numpy),
          "; in PyTorch, save tensors or Python's numbers instead"));
    }
    return std::move(state_);
  }

 private:
  // A container whose items are being visited.
  struct Level {
    PickleRef items;
    size_t name_size;  // With the dot after it.
    size_t next = 0;
  };

  // What was not entered, and may yet turn out to hold tensors.
  struct Skipped {
    PickleRef object;
    std::string name;
    bool has_name;
  };

  absl::Status SpendOnName() {
    return budget_.Spend(static_cast<int64_t>(name_.size()));
  }

  absl::Status Warn(absl::string_view problem) {
    state_.warnings.push_back(absl::StrCat(Quote(name_), problem));
    return budget_.Spend(static_cast<int64_t>(state_.warnings.back().size()));
  }

  // Visits the next item of the innermost container, or else leaves that.
  absl::Status Advance() {
    Level& level = path_.back();
    const PickleRef items = level.items;
    if (level.next == items.size()) {
      is_open_[items.index()] = false;
      path_.pop_back();
      return absl::OkStatus();
    }
    SHARDKIT_RETURN_IF_ERROR(budget_.Spend(VisitBudget::kVisitCost));
    name_.resize(level.name_size);
    if (!items.is(PickleKind::kDict)) {
      absl::StrAppend(&name_, level.next);
      return Visit(items[level.next++]);
    }
    const PickleRef key = items[level.next++];
    const PickleRef value = items[level.next++];
    if (const std::optional<int64_t> cost = costs_.Of(key);
        cost && *cost <= kMaxValueCost) {
      SHARDKIT_RETURN_IF_ERROR(budget_.Spend(*cost));
      name_ += KeyToName(key);
    } else if (key.is(PickleKind::kGlobal) && key.module() == "torch") {
      name_ += GlobalName(key);  // A dtype.
    } else {
      skipped_.push_back({value, name_ + "?", /*has_name=*/false});
      return SpendOnName();
    }
    return Visit(value);
  }

  absl::Status Visit(PickleRef object, bool has_name = true) {
    if (IsTorchTensor(object)) return AddTensor(object);
    if (const auto cost = costs_.Of(object)) return AddValue(object, *cost);
    // An OrderedDict, and any other subclass of dict or list, has contents.
    const PickleRef items =
        object.is(PickleKind::kObject) ? object.contents() : object;
    if (!items.is_sequence() && !items.is(PickleKind::kDict)) {
      skipped_.push_back({object, name_, /*has_name=*/true});
      return SpendOnName();
    }
    if (is_open_[items.index()]) {
      return Warn(
          " is left out, as it refers to a container that it lies in; what "
          "that holds is listed once");
    }
    if (path_.size() == kMaxStateDepth) {
      return Damaged(Quote(name_.substr(0, 100)),
                     " nests deeper than the limit of ", kMaxStateDepth,
                     " levels");
    }
    if (has_name) name_ += '.';
    is_open_[items.index()] = true;
    path_.push_back({items, name_.size()});
    return absl::OkStatus();
  }

  absl::Status AddTensor(PickleRef object) {
    is_accounted_for_[object.index()] = true;
    absl::StatusOr<TorchTensor> tensor = ReadTorchTensor(object, find_);
    if (!tensor.ok()) return Annotate(tensor.status(), "tensor ", Quote(name_));
    // A catalog takes several times as much for a tensor as for a value.
    SHARDKIT_RETURN_IF_ERROR(
        budget_.Spend(VisitBudget::kVisitCost * (4 + tensor->shape.ndim())));
    if (!state_.tensors.try_emplace(name_, *std::move(tensor)).second)
      return Damaged("two tensors have the name ", Quote(name_));
    return SpendOnName();
  }

  absl::Status AddValue(PickleRef object, int64_t cost) {
    if (cost > kMaxValueCost) {
      return Warn(absl::StrCat(
          " is left out, as it is a plain value over the limit of ",
          kMaxValueCost >> 20, " MiB; save it as a tensor"));
    }
    SHARDKIT_RETURN_IF_ERROR(budget_.Spend(cost));
    if (state_.values.try_emplace(name_, ToPlainValue(object)).second)
      return SpendOnName();
    return Warn(
        " is the name of two plain values, and the first is kept; give them "
        "other keys");
  }

  // Whether it leads to a tensor that has no name, and that no earlier call
  // came upon.
  bool HidesTensor(PickleRef object) {
    bool hides = false;
    for (std::vector<PickleRef> pending = {object}; !pending.empty();) {
      const PickleRef next = pending.back();
      pending.pop_back();
      if (is_accounted_for_[next.index()]) continue;
      is_accounted_for_[next.index()] = true;
      hides = hides || IsTorchTensor(next);
      for (size_t i = 0; i < next.size(); ++i) {
        if (next[i].size() > 0) pending.push_back(next[i]);
      }
    }
    return hides;
  }

  const Pickle& pickle_;
  const FindStorage find_;
  VisitBudget& budget_;
  ValueCosts costs_;
  std::vector<Level> path_;
  std::vector<bool> is_open_;  // Whether a node is in `path_`.
  std::vector<bool> is_accounted_for_;
  std::vector<Skipped> skipped_;
  std::string name_;  // Of the object that is being visited.
  TorchState state_;
};

}  // namespace

absl::StatusOr<TorchState> ListTorchState(
    const Pickle& pickle, const std::optional<std::string>& root_name,
    FindStorage find, VisitBudget& budget) {
  budget.Grant(pickle);
  return StateLister(pickle, find, budget).Run(root_name);
}

}  // namespace shardkit::internal
