#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_PICKLE_PICKLE_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_PICKLE_PICKLE_H_

// Python's pickles, read as data. Nothing is imported or called: where Python
// would call a class or a function, this notes its name and its arguments.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/checkpoint/format/file_part.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

inline constexpr int64_t kMaxPickleBytes = 1 << 30;

enum class PickleKind : uint8_t {
  kNone,
  kBool,
  kInteger,
  kBigInteger,  // Its text is little-endian two's complement, of over 8 bytes.
  kFloat,
  kString,
  kBytes,
  kTuple,
  kList,
  kSet,
  kDict,    // Its items are its keys and values, in turn.
  kGlobal,  // A class, function or constant. Its items are a module and a name.
  kObject,  // What calling something would have given.
  kPersistentId,  // Its one item is the id.
};

class PickleRef;

// The objects of one pickle. They lie in flat arrays and refer to each other by
// number, so no depth and no cycle troubles their making or their destruction.
class Pickle {
 public:
  // Reads the pickle that starts a range of `part`, and little beyond its end.
  // Returns DataLoss if it is malformed, longer than kMaxPickleBytes, or if its
  // objects would take over `max_memory` bytes, which is at most 4 GiB. Returns
  // Unimplemented for an opcode that protocols 2 to 5 do not write.
  static absl::StatusOr<Pickle> Parse(const FilePart& part, Interval range,
                                      int64_t max_memory);

  PickleRef root() const;
  // Every kPersistentId, even those that the root does not lead to.
  std::vector<PickleRef> PersistentIds() const;

  // All of it, up to its STOP.
  absl::string_view bytes() const { return bytes_; }
  // Above every PickleRef::index().
  size_t num_nodes() const { return nodes_.size(); }

 private:
  friend class PickleRef;
  friend class Unpickler;

  // A place in `nodes_`, or kSmallInteger plus a number below that.
  using Id = uint32_t;
  static constexpr Id kSmallInteger = 1U << 31U;
  static constexpr Id kNone = 0;

  // The items of a kObject.
  enum Slot { kCallee, kArguments, kState, kContents };

  // `begin` and `size` are a range of `bytes_` for a kind that has text, of
  // `items_` for one that has items, and the halves of a number.
  struct Node {
    PickleKind kind = PickleKind::kNone;
    uint32_t begin = 0;
    uint32_t size = 0;
    uint32_t capacity = 0;  // In `items_`.
  };

  std::string bytes_;
  std::vector<Node> nodes_;
  std::vector<Id> items_;
  Id root_ = kNone;
};

// One object of a Pickle, which must outlive it and stay in place. Any method
// may be called on any kind: what an object lacks is None, zero or empty.
class PickleRef {
 public:
  PickleKind kind() const {
    return is_small() ? PickleKind::kInteger : node().kind;
  }
  bool is(PickleKind other) const { return kind() == other; }
  bool is_sequence() const {
    return is(PickleKind::kTuple) || is(PickleKind::kList);
  }

  // Tells apart objects that have items.
  size_t index() const { return is_small() ? Pickle::kNone : id_; }

  bool is_true() const { return is(PickleKind::kBool) && bits() != 0; }
  std::optional<int64_t> integer() const;
  double real() const;
  absl::string_view text() const;

  // Its items.
  size_t size() const { return kind() >= PickleKind::kTuple ? node().size : 0; }
  PickleRef operator[](size_t i) const {
    return {pickle_,
            i < size() ? pickle_->items_[node().begin + i] : Pickle::kNone};
  }

  // Of a kObject: what was called, with what, what BUILD gave it, and the kList
  // or kDict of whatever was put into it.
  PickleRef callee() const { return Slot(Pickle::kCallee); }
  PickleRef arguments() const { return Slot(Pickle::kArguments); }
  PickleRef state() const { return Slot(Pickle::kState); }
  PickleRef contents() const { return Slot(Pickle::kContents); }

  // An attribute of a kObject, if it is among the first 64.
  PickleRef Attribute(absl::string_view name) const;

  // Of a kGlobal.
  absl::string_view module() const { return GlobalPart(0); }
  absl::string_view name() const { return GlobalPart(1); }
  bool IsGlobal(absl::string_view in, absl::string_view called) const {
    return name() == called && module() == in;
  }

 private:
  friend class Pickle;
  friend class Unpickler;

  PickleRef(const Pickle* pickle, Pickle::Id id) : pickle_(pickle), id_(id) {}

  bool is_small() const { return id_ >= Pickle::kSmallInteger; }
  const Pickle::Node& node() const { return pickle_->nodes_[id_]; }
  uint64_t bits() const { return uint64_t{node().size} << 32U | node().begin; }
  PickleRef Slot(size_t slot) const {
    return (*this)[is(PickleKind::kObject) ? slot : size()];
  }
  absl::string_view GlobalPart(size_t i) const {
    return is(PickleKind::kGlobal) ? (*this)[i].text() : "";
  }

  const Pickle* pickle_;
  Pickle::Id id_;
};

// Limits the work of going through pickles, whose objects may be shared so as
// to stand for exponentially many. Work is counted in bytes: kVisitCost for
// each visit to an object, and the length of any text that it yields.
class VisitBudget {
 public:
  static constexpr int64_t kVisitCost = 64;
  static constexpr int64_t kFree = 32 << 20;
  static constexpr int64_t kMost = int64_t{4} << 30;

  // Allows one more visit for each byte of the pickle.
  void Grant(const Pickle& pickle);

  // Returns DataLoss once more is spent than was allowed.
  absl::Status Spend(int64_t cost);

 private:
  int64_t allowed_ = kFree;
  int64_t spent_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_PICKLE_PICKLE_H_
