#include "shardkit/shard/checkpoint/safetensors.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/tensor.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using ::absl::StatusCode;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

std::string Fixture(const std::string& name) {
  return "tests/shard/checkpoint/testdata/" + name;
}

std::string Contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string Length(uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof(length)};
}

std::string FileOf(const std::string& json, size_t data_size) {
  return Length(json.size()) + json + std::string(data_size, '\1');
}

std::string Entry(const std::string& name, int begin, int end) {
  return absl::StrCat("\"", name, R"(":{"dtype":"U8","shape":[)", end - begin,
                      R"(],"data_offsets":[)", begin, ",", end, "]}");
}

void ExpectSameTensors(const TensorDict& actual, const TensorDict& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    ASSERT_EQ(actual.count(name), 1) << name;
    EXPECT_TRUE(BitwiseEqual(actual.at(name), tensor)) << name;
  }
}

class Safetensors : public ::testing::Test {
 protected:
  void SetUp() override {
    directory_ = ::testing::TempDir() + "/XXXXXX";
    ASSERT_NE(mkdtemp(directory_.data()), nullptr);
    path_ = directory_ + "/model.safetensors";
  }
  void TearDown() override { fs::remove_all(directory_); }

  absl::StatusOr<SafetensorsFile> Read(const std::string& bytes) const {
    std::ofstream(path_, std::ios::binary) << bytes;
    return ReadSafetensors(path_);
  }

  auto Fails(StatusCode code, const std::string& text) const {
    return StatusIs(code, AllOf(HasSubstr(path_), HasSubstr(text)));
  }
  auto IsDamaged(const std::string& text) const {
    return Fails(StatusCode::kDataLoss, text);
  }
  auto IsRefused(const std::string& text) const {
    return Fails(StatusCode::kInvalidArgument, text);
  }

  std::vector<std::string> Files() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(directory_)) {
      names.push_back(entry.path().filename());
    }
    return names;
  }

  std::string directory_;
  std::string path_;
};

TEST_F(Safetensors, ReadsEveryDtypeThatPyTorchWrites) {
  ASSERT_OK_AND_ASSIGN(const SafetensorsFile file,
                       ReadSafetensors(Fixture("dtypes.safetensors")));
  EXPECT_THAT(file.metadata, ElementsAre(Pair("format", "pt")));
  const std::map<std::string, DType> dtypes = {
      {"bool", DType::kBool},
      {"uint8", DType::kU8},
      {"int8", DType::kI8},
      {"uint16", DType::kU16},
      {"int16", DType::kI16},
      {"uint32", DType::kU32},
      {"int32", DType::kI32},
      {"uint64", DType::kU64},
      {"int64", DType::kI64},
      {"float16", DType::kF16},
      {"bfloat16", DType::kBF16},
      {"float32", DType::kF32},
      {"float64", DType::kF64},
      {"complex64", DType::kC64},
      {"float8_e4m3fn", DType::kF8E4M3},
      {"float8_e5m2", DType::kF8E5M2},
      {"float8_e8m0fnu", DType::kF8E8M0},
      {"float4_e2m1fn_x2", DType::kF4}};
  ASSERT_EQ(file.tensors.size(), dtypes.size() + 2);
  for (const auto& [name, dtype] : dtypes) {
    SCOPED_TRACE(name);
    const Tensor& tensor = file.tensors.at(name);
    EXPECT_EQ(tensor.dtype(), dtype);
    EXPECT_THAT(tensor.shape().dims(),
                ElementsAre(2, dtype == DType::kF4 ? 6 : 3));
    for (int i = 0; i < tensor.num_bytes(); ++i) {
      EXPECT_EQ(static_cast<int>(tensor.data()[i]),
                dtype == DType::kBool ? i % 2 : i + 1);
    }
  }
  EXPECT_EQ(file.tensors.at("scalar").At<int64_t>({}).value(), 7);
  EXPECT_THAT(file.tensors.at("empty").shape().dims(), ElementsAre(0, 3));

  ASSERT_OK(WriteSafetensors(path_, file.tensors, file.metadata));
  ExpectSameTensors(ReadSafetensors(path_).value().tensors, file.tensors);
}

TEST_F(Safetensors, WritesAModelAsTheReferenceLibraryDoes) {
  const std::string original = Fixture("single/model.safetensors");
  ASSERT_OK_AND_ASSIGN(const SafetensorsFile file, ReadSafetensors(original));
  EXPECT_EQ(file.tensors.size(), 19);
  EXPECT_EQ(file.tensors.at("logit_scale").At<float>({}).value(), 2.5F);
  ASSERT_OK(WriteSafetensors(path_, file.tensors, file.metadata));
  EXPECT_TRUE(Contents(path_) == Contents(original));
}

TEST_F(Safetensors, ReadsTheFilesOfPyTorchsCheckpoints) {
  ASSERT_OK_AND_ASSIGN(const SafetensorsFile whole,
                       ReadSafetensors(Fixture("single/model.safetensors")));
  for (const char* checkpoint : {"indexed", "fsdp3", "mesh2x2"}) {
    std::map<std::string, int64_t> bytes;
    for (const auto& entry : fs::directory_iterator(Fixture(checkpoint))) {
      if (entry.path().extension() != ".safetensors") continue;
      ASSERT_OK_AND_ASSIGN(const auto file, ReadSafetensors(entry.path()));
      EXPECT_THAT(file.metadata.at("DCP_SHARDING_INFO"),
                  HasSubstr("\"saved_offsets\""));
      for (const auto& [name, piece] : file.tensors) {
        bytes[name] += piece.num_bytes();
      }
    }
    for (const auto& [name, tensor] : whole.tensors) {
      EXPECT_EQ(bytes[name], tensor.num_bytes()) << checkpoint << ": " << name;
    }
  }
}

TEST_F(Safetensors, AcceptsWhatTheFormatAllows) {
  EXPECT_THAT(Read(FileOf("{}", 0)).value().tensors, IsEmpty());
  EXPECT_OK(Read(FileOf(R"({"__metadata__":{}})", 0)));
  // Unaligned, out of order, spaced, and with unknown fields.
  ASSERT_OK_AND_ASSIGN(
      const SafetensorsFile file,
      Read(FileOf(
          absl::StrCat(R"( {"\ud83d\ude00":{"x":{"shape":[null,{"a":-1.5}]},)",
                       R"("data_offsets":[1,5],"shape":[],"dtype":"I32"},)",
                       "\r\n", R"("__metadata__":null,)", Entry("", 0, 1), ",",
                       Entry("z", 1, 1), "}\n "),
          5)));
  EXPECT_EQ(file.tensors.size(), 3);
  EXPECT_THAT(file.tensors.at("\U0001F600").Values<int32_t>().value(),
              ElementsAre(0x01010101));
  // A length whose bytes are also how a pickle starts.
  const std::string like_a_pickle = FileOf("{}" + std::string(0x27E, ' '), 0);
  EXPECT_OK(Read(like_a_pickle));
  EXPECT_THAT(Read(like_a_pickle.substr(0, 100)), IsDamaged("truncated"));
}

TEST_F(Safetensors, NamesFaultsInTheByteRanges) {
  const auto read = [&](const std::string& second, size_t data_size) {
    return Read(FileOf("{" + Entry("a", 0, 4) + "," + second + "}", data_size));
  };
  EXPECT_OK(read(Entry("b", 4, 8), 8));
  EXPECT_THAT(read(Entry("b", 4, 8), 7),
              IsDamaged("truncated: it has 7 bytes of data out of 8, which "
                        "cuts off tensor \"b\""));
  EXPECT_THAT(read(Entry("b", 4, 8), 9),
              IsDamaged("1 trailing bytes after tensor \"b\""));
  EXPECT_THAT(read(Entry("b", 6, 8), 8),
              IsDamaged("hole of 2 bytes before tensor \"b\""));
  EXPECT_THAT(read(Entry("b", 3, 8), 8),
              IsDamaged("\"b\" at bytes [3, 8) overlaps tensor \"a\""));
  EXPECT_THAT(read(Entry("b", 0, 4), 4), IsDamaged("overlaps"));
  EXPECT_THAT(read(Entry("b", 2, 2), 4), IsDamaged("overlaps"));
  EXPECT_THAT(read(Entry("a", 0, 4), 4), IsDamaged("\"a\": duplicate name"));
  EXPECT_THAT(read(Entry("\\u0061", 4, 8), 8), IsDamaged("duplicate name"));
  EXPECT_THAT(Read(FileOf("{}", 3)), IsDamaged("3 trailing bytes"));
}

TEST_F(Safetensors, NamesFaultsInAnEntry) {
  const std::string range = R"(,"data_offsets":[0,4])";
  const std::string f32 = R"("dtype":"F32","shape":)";
  std::string many_dims = "[1";
  for (int i = 0; i < 64; ++i) many_dims += ",1";
  const std::pair<std::string, std::string> cases[] = {
      {f32 + "[2]" + range, "has 4 bytes, but F32 of shape [2] needs 8"},
      {f32 + "[1.0]" + range, "\"shape\" contains 1.0"},
      {f32 + "[-1]" + range, "\"shape\" contains -1"},
      {f32 + "[[1]]" + range, "\"shape\" contains an array"},
      {f32 + "[9223372036854775808]" + range, "from 0 to 2^63 - 1"},
      {f32 + "[4294967296,4294967296]" + range, "[4294967296, 4294967296]"},
      {f32 + "[4611686018427387905]" + range, "4611686018427387905"},
      {f32 + many_dims + "]" + range, "more than 64 entries"},
      {f32 + "1" + range, "\"shape\" is 1; expected an array"},
      {f32 + R"([1],"data_offsets":[4,0])", "expected a begin and an end"},
      {f32 + R"([1],"data_offsets":[4])", "expected a begin and an end"},
      {f32 + R"([1],"shape":[1])" + range, "duplicate key \"shape\""},
      {f32 + "[1]", "\"data_offsets\" is missing"},
      {R"("dtype":"F32")" + range, "\"shape\" is missing"},
      {R"("shape":[1])" + range, "\"dtype\" is missing"},
      {R"("dtype":4,"shape":[1])" + range, "expected a string"},
      {R"("dtype":"f32","shape":[1])" + range, "unknown dtype \"f32\""},
      {R"("dtype":"C128","shape":[1])" + range, "unknown dtype"},
      {R"("dtype":"F4","shape":[7])" + range, "byte"},
      {R"("x":)" + std::string(1'000'000, '['), "more than 64 levels"},
      {"\"x\":\"\xC0\xAF\"", "UTF-8"},
  };
  for (const auto& [fields, message] : cases) {
    EXPECT_THAT(Read(FileOf("{\"w\":{" + fields + "}}", 4)),
                AllOf(IsDamaged("tensor \"w\": "), IsDamaged(message)));
  }
}

TEST_F(Safetensors, NamesFaultsInTheHeader) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "the file is empty"},
      {"abc", "truncated"},
      {Length(100) + "{}", "claims 100 bytes, but only 2 follow"},
      {Length(100'000'001) + "{}", "over the limit"},
      {Length(~uint64_t{0}) + "{}", "over the limit"},
      {FileOf("", 0), "not valid JSON"},
      {FileOf("{} x", 0), "not valid JSON"},
      {FileOf("{}\0\0"s, 0), "NUL"},
      {FileOf("[]", 0), "the header is an array"},
      {FileOf(R"({"w":null})", 0), "tensor \"w\": its entry is null"},
      {FileOf("{" + Entry("\xFF", 0, 0) + "}", 0), "UTF-8"},
      {FileOf("{" + Entry("\\ud800", 0, 0) + "}", 0), "surrogate"},
      {FileOf("{" + Entry("a", 0, 0) + ",", 0), "after tensor \"a\""},
      {FileOf(R"({"__metadata__":{"step":5}})", 0),
       "__metadata__: \"step\" is 5; expected a string"},
      {FileOf(R"({"__metadata__":{"a":"","a":""}})", 0), "duplicate key"},
      {FileOf(R"({"__metadata__":{},"__metadata__":{}})", 0), "duplicate name"},
      {FileOf(R"({"__metadata__":[]})", 0), "__metadata__: its entry is an"},
  };
  for (const auto& [bytes, message] : cases) {
    EXPECT_THAT(Read(bytes), IsDamaged(message));
  }
}

TEST_F(Safetensors, SaysWhatAWrongFileIs) {
  EXPECT_THAT(ReadSafetensors(path_), Fails(StatusCode::kNotFound, "open"));
  const std::pair<std::string, std::string> cases[] = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs"},
      {"PK\3\4\0\0\10\10\0\0\0\0"s, "torch.save"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "pickle"},
      {"GGUF\3\0\0\0\1\0\0\0"s, "GGUF"},
      {R"({"metadata": {"total_size": 8}})", "index"},
      {"<!DOCTYPE html>", "HTML"},
  };
  for (const auto& [bytes, message] : cases) {
    EXPECT_THAT(Read(bytes), IsRefused(message));
  }
  EXPECT_THAT(ReadSafetensors(path_ + "\0x"s), IsRefused("NUL"));

  fs::remove(path_);
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  EXPECT_THAT(ReadSafetensors(path_), IsRefused("FIFO"));
  EXPECT_THAT(WriteSafetensors(path_, {}), IsRefused("FIFO"));
  fs::remove(path_);
  fs::create_directory(path_);
  EXPECT_THAT(ReadSafetensors(path_), IsRefused("directory"));
  EXPECT_THAT(WriteSafetensors(path_, {}), IsRefused("directory"));
}

TEST_F(Safetensors, MessagesAreSafeToPrint) {
  EXPECT_THAT(Read(FileOf(R"({"\u001b[2J\n\u009b\"\u00e9":1})", 0)),
              IsDamaged("\"\\x1b[2J\\x0a\\xc2\\x9b\\\"\u00e9\""));
  const std::string long_name = "{\"" + std::string(100'000, 'n');
  for (const std::string& json : {long_name, long_name + "\":1}"}) {
    const absl::Status status = Read(FileOf(json, 0)).status();
    EXPECT_THAT(status, IsDamaged(""));
    EXPECT_LT(status.message().size(), 2000);
  }
}

TEST_F(Safetensors, EveryTruncationIsAnError) {
  const std::string bytes = Contents(Fixture("dtypes.safetensors"));
  ASSERT_OK(Read(bytes));
  for (size_t size = bytes.size() - 1; size > 0; --size) {
    fs::resize_file(path_, size);
    ASSERT_THAT(ReadSafetensors(path_), IsDamaged("truncated")) << size;
  }
}

TEST(SafetensorsHeader, ADamagedHeaderIsRefusedOrStillTilesTheData) {
  const std::string bytes = Contents(Fixture("dtypes.safetensors"));
  const auto size = static_cast<int64_t>(bytes.size());
  ASSERT_OK_AND_ASSIGN(const int64_t length,
                       internal::ParseSafetensorsLength(bytes, size));
  const int64_t data_size = size - 8 - length;
  const std::string alphabet = "{}[],:\"\\-.e0123456789 \xFF";
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string json = bytes.substr(8, length);
    const size_t at = random() % json.size();
    const size_t removed = random() % 3;
    json.replace(at, removed, 1, alphabet[random() % alphabet.size()]);
    const auto header = internal::ParseSafetensorsHeader(json, data_size);
    if (!header.ok()) {
      ASSERT_EQ(header.status().code(), StatusCode::kDataLoss) << json;
      continue;
    }
    int64_t end = 0;
    for (const internal::SafetensorsEntry& entry : header->tensors) {
      ASSERT_EQ(entry.begin, end) << json;
      end += ByteSize(entry.dtype, entry.shape).value();
    }
    ASSERT_EQ(end, data_size) << json;
  }
}

TEST_F(Safetensors, WritesStridedLargeAndTiedTensorsUnderAnyName) {
  std::vector<int32_t> values(size_t{700} * 900);  // Over two write buffers.
  std::iota(values.begin(), values.end(), 0);
  ASSERT_OK_AND_ASSIGN(const Tensor big,
                       Tensor::FromValues({700, 900}, values));
  const TensorDict tensors = {
      {"", big.Narrow(1, 5, 3).value()},
      {"big", big},
      {"quote\" slash\\ \n\0"s, big.Transpose(0, 1).value()},
      {"tied \u00e9\U0001F600", big},
      {"odd", Tensor::FromValues<uint8_t>({3}, {1, 2, 3}).value()},
      {"none", Tensor()}};
  const std::map<std::string, std::string> metadata = {{"k\t", "{\"a\": 1}"}};
  ASSERT_OK(WriteSafetensors(path_, tensors, metadata));
  ASSERT_OK_AND_ASSIGN(const SafetensorsFile file, ReadSafetensors(path_));
  ExpectSameTensors(file.tensors, tensors);
  EXPECT_EQ(file.metadata, metadata);
}

// Quadratic work would outlast the test's time limit.
TEST_F(Safetensors, ScalesToAHundredThousandTensors) {
  TensorDict tensors;
  for (int i = 0; i < AtScale(100'000); ++i) {
    tensors[absl::StrCat("layer.", i)] = Tensor::FromValues({}, {i}).value();
  }
  ASSERT_OK(WriteSafetensors(path_, tensors));
  ExpectSameTensors(ReadSafetensors(path_).value().tensors, tensors);
}

TEST_F(Safetensors, RefusesWhatTheFormatCannotHold) {
  EXPECT_THAT(WriteSafetensors(path_, {{"__metadata__", Tensor()}}),
              IsRefused("reserves"));
  for (const char* name : {"\xFF", "\xC0\xAF", "\xED\xA0\x80", "\xE2\x82",
                           "\xF4\x90\x80\x80", "\xC3("}) {
    EXPECT_THAT(WriteSafetensors(path_, {{name, Tensor()}}),
                IsRefused("UTF-8"));
  }
  EXPECT_THAT(WriteSafetensors(path_, {}, {{"k", "\xFF"}}),
              IsRefused("metadata: \"\\xff\" is not valid UTF-8"));
  EXPECT_THAT(WriteSafetensors(
                  path_, {{"z", Tensor::Zeros(DType::kC128, {1}).value()}}),
              IsRefused("tensor \"z\": safetensors has no C128"));
  float value = 0;
  const TensorView on_device = TensorView::Create(&value, DType::kF32, {1}, {},
                                                  Device::Parse("hip").value())
                                   .value();
  EXPECT_THAT(WriteSafetensors(path_, {{"d", Tensor::Borrow(on_device)}}),
              Fails(StatusCode::kUnimplemented, "tensor \"d\""));
  EXPECT_THAT(WriteSafetensors(path_ + "/a", {}),
              Fails(StatusCode::kNotFound, "its directory"));
  EXPECT_THAT(Files(), IsEmpty());
}

TEST_F(Safetensors, AFailedWriteLeavesTheOldFileAlone) {
  ASSERT_OK(WriteSafetensors(path_, {}, {{"version", "old"}}));
  const std::string old = Contents(path_);
  const TensorDict tensors = {{"w", Tensor::Zeros(DType::kU8, {9999}).value()}};

  rlimit before = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small = {4096, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const absl::Status status = WriteSafetensors(path_, tensors);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);

  EXPECT_THAT(std::string(status.message()), HasSubstr("cannot write"));
  EXPECT_EQ(Contents(path_), old);
  EXPECT_THAT(Files(), ElementsAre("model.safetensors"));
}

TEST_F(Safetensors, ReplacingKeepsPermissionsAndSparesALinksTarget) {
  const std::string blob = directory_ + "/blob";
  ASSERT_OK(WriteSafetensors(blob, {}, {{"version", "old"}}));
  fs::permissions(blob, fs::perms::owner_read);
  fs::create_symlink(blob, path_);
  EXPECT_EQ(ReadSafetensors(path_).value().metadata.at("version"), "old");

  ASSERT_OK(WriteSafetensors(path_, {}, {{"version", "new"}}));
  EXPECT_EQ(ReadSafetensors(path_).value().metadata.at("version"), "new");
  EXPECT_EQ(ReadSafetensors(blob).value().metadata.at("version"), "old");
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_read);
}

}  // namespace
}  // namespace shardkit
