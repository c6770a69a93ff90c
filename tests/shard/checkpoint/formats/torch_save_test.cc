#include <algorithm>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <utility>

#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/shard/checkpoint/formats/made_files.h"
#include "shardkit/tests/support/sanitizers.h"

namespace shardkit {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;
using namespace std::string_literals;

class TorchSave : public InScratch {
 protected:
  std::string File() const { return scratch_ + "model.pt"; }

  absl::StatusOr<Checkpoint> OpenBytes(const std::string& bytes) const {
    Put(File(), bytes);
    return Checkpoint::Open(File());
  }

  // Its storage holds 0, 1, 2 and 3.
  absl::StatusOr<Checkpoint> Open(const Py& object) const {
    return OpenBytes(Saved(object, BytesOf(Iota({4}))));
  }

  const Py four_ = View(Storage(4), 0, {4}, {1});
};

TEST_F(TorchSave, AnyBoxOfAnyViewMatchesItsSlice) {
  std::mt19937 random(1);
  const auto below = [&](int64_t n) {
    return static_cast<int64_t>(random() % n);
  };
  constexpr int64_t kCount = 800'000;
  const Tensor storage = Noise(DType::kI64, {kCount}, 1);
  const std::string data(reinterpret_cast<const char*>(storage.data()),
                         storage.num_bytes());
  std::vector<std::pair<Dims, Dims>> views = {
      {{700, 900}, {1, 700}},
      {{200'000, 3}, {1, 200'000}},
      {{3, 200'000}, {1, 3}},
      {{300'000}, {2}},
      {{4, 30, 40, 50}, {60'000, 1, 1500, 30}},
      {{5, 150'000, 2}, {0, 1, 0}},
      {{600, 600}, {1, 1}},
      {{1, 9, 1}, {INT64_MAX, 80'000, INT64_MAX}}};
  while (views.size() < 60) {
    auto& [sizes, strides] = views.emplace_back();
    for (int64_t dim = below(5); dim >= 0; --dim) {
      sizes.push_back(1 + below(7));
      strides.push_back(below(1 << below(15)));
    }
  }
  Records entries;
  for (const auto& [sizes, strides] : views) {
    entries.emplace_back(absl::StrCat(entries.size()),
                         View(Storage(kCount), 5, sizes, strides));
  }
  ASSERT_OK_AND_ASSIGN(const auto file, OpenBytes(Saved(Dict(entries), data)));
  for (size_t i = 0; i < views.size(); ++i) {
    const auto& [sizes, strides] = views[i];
    ASSERT_OK_AND_ASSIGN(const auto view,
                         ConstTensorView::Create(storage.data() + 40,
                                                 DType::kI64, sizes, strides));
    for (int trial = 0; trial < 4; ++trial) {
      Box box = Box::Whole(view.shape());
      for (int dim = 0; trial > 0 && dim < box.ndim(); ++dim) {
        box.offsets[dim] = below(sizes[dim]);
        box.sizes[dim] = 1 + below(sizes[dim] - box.offsets[dim]);
      }
      Tensor out = *Tensor::Empty(DType::kI64, box.sizes);
      if (trial == 3) out = Scattered(out);
      ASSERT_OK(file.ReadPartInto(absl::StrCat(i), box.offsets, out));
      ASSERT_TRUE(BitwiseEqual(out, *view.Slice(box))) << i << " " << box;
    }
  }
}

TEST_F(TorchSave, ReadsOnlyWhatItNeedsOfATransposedTensor) {
  if (BytesRead() < 0) GTEST_SKIP() << "the kernel does not count I/O";
  Put(File(),
      Saved(Dict({{"w", View(Storage(1 << 20), 0, {1024, 1024}, {1, 1024})}}),
            std::string(8 << 20, 'x')));
  int64_t before = BytesRead();
  ASSERT_OK_AND_ASSIGN(const auto file, Checkpoint::Open(File()));
  EXPECT_LT(BytesRead() - before, 4096);
  for (const Dims& sizes : {Dims{128, 1024}, Dims{1024, 128}}) {
    before = BytesRead();
    ASSERT_OK(
        file.ReadPartInto("w", {0, 0}, *Tensor::Empty(DType::kI64, sizes)));
    EXPECT_LT(BytesRead() - before, (1 << 20) + 1024);
  }
}

TEST_F(TorchSave, ATinyFileMayDescribeAHugeTensor) {
  constexpr int64_t kRows = int64_t{1} << 50;
  ASSERT_OK_AND_ASSIGN(
      const auto file,
      Open(Dict({{"w", View(Storage(4), 0, {kRows, 4}, {0, 1})}})));
  const Tensor out = Iota({2, 2});
  ASSERT_OK(file.ReadPartInto("w", {kRows - 2, 2}, out));
  EXPECT_THAT(IntsOf(out), ElementsAre(2, 3, 2, 3));
  EXPECT_THAT(Open(View(Storage(4), 0, {kRows, kRows}, {0, 0})),
              StatusIs(kDataLoss, ::testing::_));
}

TEST_F(TorchSave, AViewStaysInsideItsStorage) {
  for (const Py& view :
       {View(Storage(4), 1, {4}, {1}), View(Storage(4), 4, {}, {}),
        View(Storage(4), INT64_MAX, {2}, {1}),
        View(Storage(4), 0, {5}, {int64_t{1} << 62})}) {
    EXPECT_THAT(Open(Dict({{"w", view}})), Fails(kDataLoss, "\"w\"", "beyond"));
  }
  for (const Py& view :
       {View(Storage(4), 3, {2}, {-1}), View(Storage(4), -1, {1}, {1}),
        View(Storage(4), 0, {2, 2}, {1})}) {
    EXPECT_THAT(Open(view), Fails(kDataLoss, "as many strides"));
  }
  EXPECT_THAT(Open(View(Storage(5), 0, {1}, {1})),
              Fails(kDataLoss, "32 bytes; expected 40"));
  EXPECT_THAT(Open(View(Storage(4, "LongStorage", "7"), 0, {1}, {1})),
              Fails(kDataLoss, "a/data/7", "missing"));
  EXPECT_OK(Open(List({View(Storage(4), 99, {0, 3}, {3, 1}),
                       View(Storage(32, "ByteStorage"), 0, {32}, {1})})));
}

TEST_F(TorchSave, UnsupportedTensorsAreNamedAndStopNoOthers) {
  const auto rebuild = [](const char* name, const std::vector<Py>& arguments) {
    return Call(Global("torch._utils", name), arguments);
  };
  ASSERT_OK_AND_ASSIGN(
      const auto file,
      Open(Dict({
          {"good", four_ + Memo(0)},
          {"s1", rebuild("_rebuild_sparse_tensor", {four_})},
          {"s2", rebuild("_rebuild_parameter",
                         {rebuild("_rebuild_sparse_tensor", {})})},
          {"neg", View(Storage(4), 0, {4}, {1}, Dict({{"neg", "\x88"}}))},
          {"bits",
           rebuild("_rebuild_tensor_v3",
                   {Storage(32, "UntypedStorage"), Int(0), Sizes({1}),
                    Sizes({1}), "\x89", "}", Global("torch", "bits8")})},
          {"net", Object("Net", {{"inner", List({four_})}})},
          {"alias", Object("Optimizer", {{"params", Recall(0)}})},
          {"keyed", "}" + Object("Key", {}) + four_ + "s"},
      })));
  EXPECT_TRUE(Holds(File(), {{"good", Iota({4})}}));
  EXPECT_THAT(file.warnings(),
              UnorderedElementsAre(Says(R"("s1", "s2" are left out)", "sparse"),
                                   Says("\"neg\"", "negated"),
                                   Says("\"bits\"", "torch.bits8"),
                                   Says("\"net\"", "some.module.Net"),
                                   Says("\"keyed.?\"", "key")));
  EXPECT_THAT(file.Read({"s1"}), Fails(kBadArgument, "\"s1\" is a sparse"));
  EXPECT_THAT(Open(Object("Net", {{"w", four_}})),
              Fails(kBadArgument, "some.module.Net", "state_dict()"));
}

TEST_F(TorchSave, NothingIsCalled) {
  const std::string made = scratch_ + "made";
  ASSERT_OK(Open(Dict(
      {{"call", Call(Global("os", "mkdir"), {Str(made)})}, {"w", four_}})));
  EXPECT_TRUE(Holds(File(), {{"w", Iota({4})}}));
  EXPECT_FALSE(std::filesystem::exists(made));
}

TEST_F(TorchSave, NamesAreJoinedAsPythonWouldPrintThem) {
  const Py ordered = Global("collections", "OrderedDict");
  ASSERT_OK(Open("}(" + Tuple({Str("it's"), Str("\\\n"), Tuple({Int(-1)})}) +
                 four_ + "\x88" + four_ + "C\x02\xff'" + four_ +
                 Global("torch", "int8") + four_ + Str("default") +
                 Call(Global("collections", "defaultdict")) + Int(7) + four_ +
                 "s" + Str("python2") +
                 Call(ordered, {List({List({"U\x01w", four_})})}) + Str("") +
                 Dict({{"", four_}}) + "u"));
  TensorDict expected;
  for (const char* name : {R"(("it's", '\\\n', (-1,)))", "True", R"(b"\xff'")",
                           "torch.int8", "default.7", "python2.w", "."}) {
    expected[name] = Iota({4});
  }
  EXPECT_TRUE(Holds(File(), expected));
  EXPECT_THAT(Open(Dict({{"a.b", four_}, {"a", Dict({{"b", four_}})}})),
              Fails(kDataLoss, "two tensors", "\"a.b\""));
  ASSERT_OK(Open(Dict({{"a.b", Int(1)}, {"a", Dict({{"b", Int(2)}})}})));
  EXPECT_THAT(WarningsOf(File()), ElementsAre(Says("\"a.b\"", "two plain")));
  ASSERT_OK(Open(Call(ordered)));
  EXPECT_TRUE(Holds(File(), {}));
}

TEST_F(TorchSave, EveryKindOfNumberAndTextIsRead) {
  const std::pair<Py, const char*> cases[] = {
      {"K\xff", "255"},
      {"M\xff\xff", "65535"},
      {"J\xfe\xff\xff\xff", "-2"},
      {"I-2147483649\n", "-2147483649"},
      {"I01\n", "True"},
      {"\x8a\0"s, "0"},
      {"\x8a\x01\x80", "-128"},
      {Int(INT64_MIN), "-9223372036854775808"},
      {"\x8a\x09" + Le(0, 8) + "\xff", "-18446744073709551616"},
      {"\x8b" + Le(9, 4) + Le(UINT64_MAX, 8) + Le(0, 1),
       "18446744073709551615"},
      {"G\x3f\xe0" + Le(0, 6), "0.5"},
      {"\x8c\x03\xed\xa0\x80", R"("\xed\xa0\x80")"},
      {"\x8d" + Le(1, 8) + "a", "\"a\""},
      {"\x96" + Le(1, 8) + "a", "b\"a\""},
      {Call(Global("__builtin__", "bytes")), "b\"\""},
      {"K\x01K\x02"
       "0(NN1\x85",
       "(1,)"}};
  for (const auto& [value, text] : cases) {
    ASSERT_OK_AND_ASSIGN(const auto file, Open(Dict({{"v", value}})));
    EXPECT_EQ(file.values().at("v").ToString(), text);
  }
}

TEST_F(TorchSave, AMalformedPickleIsRefusedAtItsByte) {
  const std::pair<Py, const char*> cases[] = {
      {"", "too few items"},
      {"N(\x85", "too few items"},
      {"Nt", "no mark"},
      {"(Ne", "nothing to add"},
      {")Na", "wrong kind"},
      {"}(Nu", "no value"},
      {"NNR", "not a tuple"},
      {"]Nb", "not an object"},
      {Recall(3), "no key 3"},
      {"N" + Memo(-1), "too large"},
      {"\x8d" + Le(UINT64_MAX, 8), "truncated"},
      {"cno newline", "truncated"},
      {"Ix\n", "integer"},
      {"N\xff", "at byte 48: 0xff is no opcode"}};
  for (const auto& [pickle, cause] : cases)
    EXPECT_THAT(Open(pickle), Fails(kDataLoss, "model.pt", cause));
  EXPECT_THAT(Open("N2"), Fails(kUnimplemented, "0x32"));
  EXPECT_THAT(Open("\x80\x06N"), Fails(kUnimplemented, "protocol 6"));
}

TEST_F(TorchSave, DepthIsLimitedOnlyWhereItIsEntered) {
  const auto nest = [](const Py& inner, int64_t depth) {
    return inner + std::string(depth, '\x85');
  };
  ASSERT_OK(Open(nest(four_, 1000)));
  EXPECT_TRUE(Holds(File(), {{"0" + Repeat(".0", 999), Iota({4})}}));
  const int64_t deep = AtScale(1'000'000);
  for (const Py& object : {nest(four_, 1001), nest("N", deep)})
    EXPECT_THAT(Open(object), Fails(kDataLoss, "limit of 1000 levels"));
  ASSERT_OK(
      Open(Dict({{"w", four_}, {"o", Object("O", {{"a", nest("N", deep)}})}})));
  EXPECT_THAT(WarningsOf(File()), IsEmpty());

  // A list that is too deep for one value is taken apart.
  ASSERT_OK_AND_ASSIGN(
      const auto file,
      Open(Dict({{"a", nest("N", 64) + Memo(0)}, {"b", nest(Recall(0), 1)}})));
  EXPECT_EQ(file.values().at("b.0"), file.values().at("a"));
}

TEST_F(TorchSave, CyclesAndSharingEndQuickly) {
  ASSERT_OK(Open("}" + Memo(0) + Str("w") + four_ + "s" + Str("self") + "]" +
                 Memo(1) + Recall(1) + "a" + Recall(0) + "as"));
  EXPECT_TRUE(Holds(File(), {{"w", Iota({4})}}));
  EXPECT_THAT(WarningsOf(File()),
              ElementsAre(Says("\"self.0\""), Says("\"self.1\"")));

  const auto doubled = [](const Py& inner) {
    return inner + Repeat(Memo(0) + Recall(0) + "\x86", 60);
  };
  for (const Py& leaf : {four_, "}"s, Object("O", {})})
    EXPECT_THAT(Open(doubled(leaf)), Fails(kDataLoss, "over the limit"));
  ASSERT_OK(Open(Dict({{"w", four_}, {"many", doubled("N")}})));
  EXPECT_THAT(WarningsOf(File()), ElementsAre(Says("\"many\"", "64 MiB")));
}

TEST_F(TorchSave, TheLengthOfAPickleIsLimited) {
  const std::string start = Contents(Sample("pt_legacy")).substr(0, 15);
  Put(File(), start + "\x8e" + Le(1 << 30, 8));
  std::filesystem::resize_file(File(), int64_t{2} << 30);
  EXPECT_THAT(Checkpoint::Open(File()),
              Fails(kDataLoss, "longer than the limit"));
}

TEST_F(TorchSave, TheMemoryOfAPickleIsLimited) {
  // Each byte makes a list.
  EXPECT_THAT(Open(std::string(14 << 20, ']')),
              Fails(kDataLoss, "objects take over the limit"));
}

TEST_F(TorchSave, ArchivesAsOtherToolsLeaveThem) {
  const std::string data = BytesOf(Iota({4}));
  const std::string pickle = "\x80\x02" + four_ + ".";
  for (const ZipOptions& options :
       {ZipOptions{true}, ZipOptions{false, 0, Repeat("PK\5\6", 9000)}}) {
    Put(File(), Saved(four_, data, options));
    EXPECT_TRUE(Holds(File(), {{"", Iota({4})}}));
  }
  EXPECT_THAT(OpenBytes(Saved(four_, data, {false, 8})),
              Fails(kUnimplemented, "compressed", "zip -0"));
  EXPECT_THAT(OpenBytes(Zip({{"a/data.pkl", pickle}, {"a/byteorder", "big"}})),
              Fails(kUnimplemented, "big-endian"));
  EXPECT_THAT(OpenBytes(Zip({{"a/data.pkl", pickle}, {"a/constants.pkl", ""}})),
              Fails(kUnimplemented, "TorchScript"));
  EXPECT_THAT(OpenBytes(Zip({{"a/data.pkl", pickle}, {"a/data.pkl", pickle}})),
              Fails(kDataLoss, "two records"));
  EXPECT_THAT(OpenBytes(Zip({{"w.npy", data}})),
              Fails(kBadArgument, "no data.pkl"));
  EXPECT_THAT(OpenBytes("././@PaxHeader" + std::string(500, '\0')),
              Fails(kUnimplemented, "tar"));
  EXPECT_THAT(OpenBytes(""), Fails(kDataLoss, "torch.save", "empty"));
}

}  // namespace
}  // namespace shardkit
