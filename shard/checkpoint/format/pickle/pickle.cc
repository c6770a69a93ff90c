#include "shardkit/shard/checkpoint/format/pickle/pickle.h"

#include <algorithm>
#include <cstring>

#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

PickleRef Pickle::root() const { return {this, root_}; }

std::vector<PickleRef> Pickle::PersistentIds() const {
  std::vector<PickleRef> ids;
  for (Id id = 0; id < nodes_.size(); ++id) {
    if (nodes_[id].kind == PickleKind::kPersistentId) ids.push_back({this, id});
  }
  return ids;
}

std::optional<int64_t> PickleRef::integer() const {
  if (is_small()) return id_ - Pickle::kSmallInteger;
  if (!is(PickleKind::kInteger)) return std::nullopt;
  return static_cast<int64_t>(bits());
}

double PickleRef::real() const {
  const uint64_t stored = is(PickleKind::kFloat) ? bits() : 0;
  double number = 0;
  std::memcpy(&number, &stored, sizeof number);
  return number;
}

absl::string_view PickleRef::text() const {
  if (!is(PickleKind::kString) && !is(PickleKind::kBytes) &&
      !is(PickleKind::kBigInteger)) {
    return {};
  }
  return pickle_->bytes().substr(node().begin, node().size);
}

PickleRef PickleRef::Attribute(absl::string_view name) const {
  constexpr size_t kSearched = 64;
  // A class with __slots__ has a pair of dictionaries for its state.
  const bool is_pair = state().is(PickleKind::kTuple);
  for (size_t half = 0; half < (is_pair ? 2 : 1); ++half) {
    const PickleRef fields = is_pair ? state()[half] : state();
    for (size_t i = 0; i < std::min(fields.size(), 2 * kSearched); i += 2) {
      if (fields[i].text() == name) return fields[i + 1];
    }
  }
  return {pickle_, Pickle::kNone};
}

void VisitBudget::Grant(const Pickle& pickle) {
  const auto bytes = static_cast<int64_t>(pickle.bytes().size());
  allowed_ = std::min(allowed_ + kVisitCost * bytes, kMost);
}

absl::Status VisitBudget::Spend(int64_t cost) {
  spent_ += cost;
  if (spent_ <= allowed_) return absl::OkStatus();
  return Damaged("listing the pickle's objects, each as often as it is ",
                 "referred to, would take over the limit of ", allowed_,
                 " bytes");
}

}  // namespace shardkit::internal
