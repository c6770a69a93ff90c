// The stack machine that runs a pickle's opcodes, and so makes a Pickle.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/pickle/opcodes.h"
#include "shardkit/shard/checkpoint/format/pickle/pickle.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

// After an error each step goes on with harmless values, and Run stops before
// the next opcode.
class Unpickler {
 public:
  Unpickler(const FilePart& part, Interval range, int64_t max_memory)
      : part_(part), range_(range), max_memory_(max_memory) {
    pickle_.nodes_ = {{}, {Kind::kBool, 0}, {Kind::kBool, 1}, {Kind::kTuple}};
  }

  absl::StatusOr<Pickle> Run() && {
    while (status_.ok()) {
      opcode_at_ = at_;
      const auto opcode = static_cast<Opcode>(Number(1));
      if (opcode == Opcode::kStop) {
        pickle_.root_ = Pop();
        break;
      }
      Step(opcode);
      if (Memory() > max_memory_)
        Fail("its objects take over the limit of ", max_memory_, " bytes");
    }
    SHARDKIT_RETURN_IF_ERROR(status_);
    pickle_.bytes_.resize(at_);
    return std::move(pickle_);
  }

 private:
  using Id = Pickle::Id;
  using Kind = PickleKind;

  static constexpr Id kFalse = 1;
  static constexpr Id kTrue = 2;
  static constexpr Id kEmptyTuple = 3;
  static constexpr Id kUnset = Pickle::kSmallInteger - 1;  // In the memo.

  // clang-format off
  void Step(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto: return CheckProtocol(Number(1));
      case Opcode::kFrame: return (void)Number(8);
      case Opcode::kMark: return marks_.push_back(stack_.size());
      case Opcode::kPop: return PopItemOrMark();
      case Opcode::kPopMark: return stack_.resize(PopMark());
      case Opcode::kBinPut: return Memoize(Number(1));
      case Opcode::kLongBinPut: return Memoize(Number(4));
      case Opcode::kMemoize: return Memoize(memo_.size());
      case Opcode::kBinGet: return Recall(Number(1));
      case Opcode::kLongBinGet: return Recall(Number(4));

      case Opcode::kNone: return stack_.push_back(Pickle::kNone);
      case Opcode::kNewTrue: return stack_.push_back(kTrue);
      case Opcode::kNewFalse: return stack_.push_back(kFalse);
      case Opcode::kInt: return PushDecimal();
      case Opcode::kBinInt1: return PushInteger(Number(1));
      case Opcode::kBinInt2: return PushInteger(Number(2));
      case Opcode::kBinInt: return PushSigned(4);
      case Opcode::kLong1: return PushSigned(Number(1));
      case Opcode::kLong4: return PushSigned(Number(4));
      case Opcode::kBinFloat:
        return PushBits(Kind::kFloat, __builtin_bswap64(Number(8)));
      case Opcode::kShortBinString:
      case Opcode::kShortBinUnicode: return PushText(Kind::kString, Number(1));
      case Opcode::kBinString:
      case Opcode::kBinUnicode: return PushText(Kind::kString, Number(4));
      case Opcode::kBinUnicode8: return PushText(Kind::kString, Number(8));
      case Opcode::kShortBinBytes: return PushText(Kind::kBytes, Number(1));
      case Opcode::kBinBytes: return PushText(Kind::kBytes, Number(4));
      case Opcode::kBinBytes8:
      case Opcode::kByteArray8: return PushText(Kind::kBytes, Number(8));

      case Opcode::kEmptyTuple: return stack_.push_back(kEmptyTuple);
      case Opcode::kEmptyList: return Gather(Kind::kList, Last(0));
      case Opcode::kEmptyDict: return Gather(Kind::kDict, Last(0));
      case Opcode::kEmptySet: return Gather(Kind::kSet, Last(0));
      case Opcode::kTuple1: return Gather(Kind::kTuple, Last(1));
      case Opcode::kTuple2: return Gather(Kind::kTuple, Last(2));
      case Opcode::kTuple3: return Gather(Kind::kTuple, Last(3));
      case Opcode::kTuple: return Gather(Kind::kTuple, PopMark());
      case Opcode::kFrozenSet: return Gather(Kind::kSet, PopMark());
      case Opcode::kAppend: return Extend(Kind::kList, Last(1));
      case Opcode::kAppends: return Extend(Kind::kList, PopMark());
      case Opcode::kSetItem: return Extend(Kind::kDict, Last(2));
      case Opcode::kSetItems: return Extend(Kind::kDict, PopMark());
      case Opcode::kAddItems: return Extend(Kind::kSet, PopMark());

      case Opcode::kGlobal: return PushGlobal();
      case Opcode::kStackGlobal: return Gather(Kind::kGlobal, Last(2));
      case Opcode::kReduce:
      case Opcode::kNewObj: return MakeObject(Pickle::kNone);
      case Opcode::kNewObjEx: return MakeObject(Pop());
      case Opcode::kBuild: return Build();
      case Opcode::kBinPersId: return Gather(Kind::kPersistentId, Last(1));
      default: return RefuseOpcode(static_cast<char>(opcode));
    }
  }
  // clang-format on

  template <typename... Parts>
  void Fail(const Parts&... parts) {
    if (!status_.ok()) return;
    status_ =
        Damaged("the pickle cannot be read at byte ", Where(), ": ", parts...);
  }

  int64_t Where() const {
    return part_.start() + range_.offset + static_cast<int64_t>(opcode_at_);
  }

  void RefuseOpcode(char opcode) {
    const absl::Hex code(static_cast<uint8_t>(opcode), absl::kZeroPad2);
    if (kOtherOpcodes.find(opcode) == absl::string_view::npos) {
      Fail("0x", code, " is no opcode");
    } else {
      status_.Update(absl::UnimplementedError(absl::StrCat(
          "the pickle has the opcode 0x", code, " at byte ", Where(),
          ", which is not supported; save it with the default protocol")));
    }
  }

  void CheckProtocol(uint64_t protocol) {
    if (protocol <= 5) return;
    status_.Update(absl::UnimplementedError(absl::StrCat(
        "the pickle has protocol ", protocol, "; expected at most 5")));
  }

  int64_t Memory() const {
    return static_cast<int64_t>(
        pickle_.nodes_.size() * sizeof(Pickle::Node) +
        (pickle_.items_.size() + stack_.size() + memo_.size()) * sizeof(Id) +
        marks_.size() * sizeof(size_t));
  }

  // Moves past `count` bytes, and returns whether there were so many.
  bool Skip(uint64_t count) {
    if (count > pickle_.bytes_.size() - at_ && !Load(count)) return false;
    at_ += count;
    return true;
  }

  // The end of a pickle is not known in advance, so it is read in growing
  // steps.
  bool Load(uint64_t count) {
    constexpr int64_t kFirstStep = 4096;
    const auto used = static_cast<int64_t>(at_);
    if (count > static_cast<uint64_t>(range_.size - used)) {
      Fail("it is truncated: it ends after ", range_.size, " bytes");
    } else if (count > static_cast<uint64_t>(kMaxPickleBytes - used)) {
      Fail("it is longer than the limit of ", kMaxPickleBytes, " bytes");
    }
    if (!status_.ok()) return false;
    const auto loaded = static_cast<int64_t>(pickle_.bytes_.size());
    const int64_t wanted = std::min(
        {std::max({used + static_cast<int64_t>(count), 2 * loaded, kFirstStep}),
         range_.size, kMaxPickleBytes});
    status_ =
        part_.Append(range_.offset + loaded, wanted - loaded, pickle_.bytes_);
    return status_.ok();
  }

  uint64_t Number(size_t bytes) {
    return Skip(bytes) ? LittleEndianAt(pickle_.bytes_, at_ - bytes, bytes) : 0;
  }

  PickleRef Ref(Id id) const { return {&pickle_, id}; }

  // Where the last `count` items of the stack start. None lies below a mark.
  size_t Last(size_t count) {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) {
      Fail("the stack has too few items");
      stack_.resize(stack_.size() + count, Pickle::kNone);
    }
    return stack_.size() - count;
  }

  Id Top() { return stack_[Last(1)]; }

  Id Pop() {
    const Id top = Top();
    stack_.pop_back();
    return top;
  }

  // Returns where the items since the mark start.
  size_t PopMark() {
    if (marks_.empty()) {
      Fail("the stack has no mark");
      return stack_.size();
    }
    const size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void PopItemOrMark() {
    if (!marks_.empty() && marks_.back() == stack_.size()) {
      marks_.pop_back();
    } else {
      Pop();
    }
  }

  void Memoize(uint64_t key) {
    // Python numbers them in order, so a key cannot be far ahead of the bytes.
    if (key > at_ + 0xFFFF) return Fail("the memo key ", key, " is too large");
    if (key >= memo_.size()) memo_.resize(key + 1, kUnset);
    memo_[key] = Top();
  }

  void Recall(uint64_t key) {
    if (key >= memo_.size() || memo_[key] == kUnset)
      return Fail("the memo has no key ", key);
    stack_.push_back(memo_[key]);
  }

  Id Add(Kind kind, uint64_t begin = 0, uint64_t size = 0) {
    pickle_.nodes_.push_back(
        {kind, static_cast<uint32_t>(begin), static_cast<uint32_t>(size)});
    return static_cast<Id>(pickle_.nodes_.size() - 1);
  }

  void PushBits(Kind kind, uint64_t bits) {
    stack_.push_back(Add(kind, bits, bits >> 32U));
  }

  void PushInteger(uint64_t bits) {
    if (bits >= Pickle::kSmallInteger) return PushBits(Kind::kInteger, bits);
    stack_.push_back(Pickle::kSmallInteger + static_cast<Id>(bits));
  }

  void PushSigned(uint64_t bytes) {
    if (bytes > 8) return PushText(Kind::kBigInteger, bytes);
    const uint64_t sign = bytes == 0 ? 0 : uint64_t{1} << (8 * bytes - 1);
    PushInteger((Number(bytes) ^ sign) - sign);
  }

  void PushText(Kind kind, uint64_t bytes) {
    if (Skip(bytes)) stack_.push_back(Add(kind, at_ - bytes, bytes));
  }

  // A string of the bytes before the next newline.
  Id Line() {
    const size_t begin = at_;
    while (Skip(1)) {
      if (pickle_.bytes_[at_ - 1] == '\n')
        return Add(Kind::kString, begin, at_ - 1 - begin);
    }
    return Pickle::kNone;
  }

  void PushDecimal() {
    const absl::string_view digits = Ref(Line()).text();
    int64_t number = 0;
    if (!absl::SimpleAtoi(digits, &number)) return Fail("expected an integer");
    if (digits == "00" || digits == "01")
      return stack_.push_back(number == 0 ? kFalse : kTrue);
    PushInteger(number);
  }

  void PushGlobal() {
    stack_.push_back(Line());
    stack_.push_back(Line());
    Gather(Kind::kGlobal, Last(2));
  }

  // Moves the stack's items from `first` on into a container. If that has no
  // room, its items first move to the end of the array of all items.
  void MoveInto(Id container, size_t first) {
    std::vector<Id>& items = pickle_.items_;
    Pickle::Node& node = pickle_.nodes_[container];
    const auto size = static_cast<uint32_t>(node.size + stack_.size() - first);
    if (size > node.capacity) {
      const auto begin = static_cast<uint32_t>(items.size());
      node.capacity = std::max(size, 2 * node.capacity);
      items.resize(items.size() + node.capacity);
      std::copy_n(items.data() + node.begin, node.size, items.data() + begin);
      node.begin = begin;
    }
    std::copy(stack_.data() + first, stack_.data() + stack_.size(),
              items.data() + node.begin + node.size);
    node.size = size;
    stack_.resize(first);
  }

  // Replaces the stack's items from `first` on with a new container of them.
  void Gather(Kind kind, size_t first) {
    const Id container = Add(kind);
    MoveInto(container, first);
    stack_.push_back(container);
  }

  Id& SlotOf(Id object, Pickle::Slot slot) {
    return pickle_.items_[pickle_.nodes_[object].begin + slot];
  }

  // Moves them into the container or the object that lies below them.
  void Extend(Kind kind, size_t first) {
    if (first == (marks_.empty() ? 0 : marks_.back()))
      return Fail("there is nothing to add items to");
    if (kind == Kind::kDict && (stack_.size() - first) % 2 != 0)
      return Fail("a key has no value");
    Id target = stack_[first - 1];
    if (Ref(target).is(Kind::kObject)) {
      Id& contents = SlotOf(target, Pickle::kContents);
      if (contents == Pickle::kNone) contents = Add(kind);
      target = contents;
    }
    if (!Ref(target).is(kind))
      return Fail("items are added to an object of the wrong kind");
    MoveInto(target, first);
  }

  // The stack ends with what is called, and its arguments.
  void MakeObject(Id state) {
    const size_t first = Last(2);
    if (!Ref(stack_.back()).is(Kind::kTuple))
      return Fail("the arguments of a call are not a tuple");
    stack_.insert(stack_.end(), {state, Pickle::kNone});
    Gather(Kind::kObject, first);

    // Python 2 gives an OrderedDict its items as a list of pairs.
    const PickleRef object = Ref(stack_.back());
    const PickleRef pairs = object.arguments()[0];
    if (!pairs.is_sequence() ||
        !object.callee().IsGlobal("collections", "OrderedDict")) {
      return;
    }
    for (size_t i = 0; i < pairs.size(); ++i)
      stack_.insert(stack_.end(), {pairs[i][0].id_, pairs[i][1].id_});
    Extend(Kind::kDict, first + 1);
  }

  void Build() {
    const Id state = Pop();
    if (!Ref(Top()).is(Kind::kObject))
      return Fail("state is given to what is not an object");
    SlotOf(Top(), Pickle::kState) = state;
  }

  const FilePart& part_;
  const Interval range_;
  const int64_t max_memory_;
  Pickle pickle_;
  absl::Status status_;
  size_t at_ = 0;
  size_t opcode_at_ = 0;
  std::vector<Id> stack_;
  std::vector<size_t> marks_;  // Places in the stack.
  std::vector<Id> memo_;
};

absl::StatusOr<Pickle> Pickle::Parse(const FilePart& part, Interval range,
                                     int64_t max_memory) {
  return Unpickler(part, range, max_memory).Run();
}

}  // namespace shardkit::internal
