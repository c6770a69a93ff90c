#ifndef SHARDKIT_TESTS_SHARD_CHECKPOINT_FORMATS_MADE_FILES_H_
#define SHARDKIT_TESTS_SHARD_CHECKPOINT_FORMATS_MADE_FILES_H_

// Writes pickles, zips and PyTorch's files by hand, so that tests can vary what
// PyTorch would not. A `Py` is the opcodes that push one object.

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tests/shard/checkpoint/files.h"

namespace shardkit {

using Py = std::string;
using Records = std::vector<std::pair<std::string, std::string>>;

inline std::string Sample(const std::string& name) {
  const std::string path = "tests/shard/checkpoint/formats/testdata/" + name;
  return path + (std::filesystem::exists(path + "/checkpoint.pt")
                     ? "/checkpoint.pt"
                     : "/checkpoint/");
}

inline std::string Repeat(const std::string& text, int64_t count) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

inline std::string Le(uint64_t number, int bytes) {
  return {reinterpret_cast<const char*>(&number), static_cast<size_t>(bytes)};
}

inline Py Int(int64_t number) { return "\x8a\x08" + Le(number, 8); }
inline Py Str(const std::string& text) {
  return "X" + Le(text.size(), 4) + text;
}
inline Py Memo(int key) { return "r" + Le(key, 4); }
inline Py Recall(int key) { return "j" + Le(key, 4); }
inline Py Tuple(const std::vector<Py>& items) {
  return "(" + absl::StrJoin(items, "") + "t";
}
inline Py List(const std::vector<Py>& items) {
  return "](" + absl::StrJoin(items, "") + "e";
}
inline Py Dict(const Records& entries) {
  Py dict = "}(";
  for (const auto& [key, value] : entries) dict += Str(key) + value;
  return dict + "u";
}
inline Py Global(const std::string& module, const std::string& name) {
  return "c" + module + "\n" + name + "\n";
}
inline Py Call(const Py& callee, const std::vector<Py>& arguments = {}) {
  return callee + Tuple(arguments) + "R";
}
inline Py Object(const std::string& name, const Records& attributes) {
  return Global("some.module", name) + ")\x81" + Dict(attributes) + "b";
}
inline Py Sizes(const Dims& dims) {
  std::vector<Py> items;
  for (const int64_t dim : dims) items.push_back(Int(dim));
  return Tuple(items);
}
inline Py Storage(int64_t count, const std::string& type = "LongStorage",
                  const std::string& key = "0") {
  return Tuple({Str("storage"), Global("torch", type), Str(key), Str("cpu"),
                Int(count)}) +
         "Q";
}
inline Py View(const Py& storage, int64_t offset, const Dims& sizes,
               const Dims& strides, const Py& flags = "") {
  return Call(
      Global("torch._utils", "_rebuild_tensor_v2"),
      {storage, Int(offset), Sizes(sizes), Sizes(strides), "\x89", "}", flags});
}

struct ZipOptions {
  bool zip64 = false;  // Defers every size and offset to the extra field.
  int method = 0;
  std::string comment = {};
};

inline std::string Zip(const Records& records, const ZipOptions& options = {}) {
  std::string zip;
  std::string directory;
  for (const auto& [name, data] : records) {
    const auto narrow = [&](size_t n) {
      return Le(options.zip64 ? ~0U : n, 4);
    };
    const std::string extra =
        options.zip64 ? Le(1, 2) + Le(24, 2) + Repeat(Le(data.size(), 8), 2) +
                            Le(zip.size(), 8)
                      : "";
    absl::StrAppend(&directory, "PK\1\2", Le(0, 6), Le(options.method, 2),
                    Le(0, 8), narrow(data.size()), narrow(data.size()),
                    Le(name.size(), 2), Le(extra.size(), 2), Le(0, 2), Le(0, 8),
                    narrow(zip.size()), name, extra);
    // With padding that only the local header has.
    absl::StrAppend(&zip, "PK\3\4", std::string(22, '\0'), Le(name.size(), 2),
                    Le(5, 2), name, "FB", Le(1, 2), "Z", data);
  }
  return absl::StrCat(zip, directory, "PK\5\6", Le(0, 4),
                      Repeat(Le(records.size(), 2), 2), Le(directory.size(), 4),
                      Le(zip.size(), 4), Le(options.comment.size(), 2),
                      options.comment);
}

// An archive as torch.save writes it, whose storage "0" has `data`.
inline std::string Saved(const Py& object, const std::string& data = "",
                         const ZipOptions& options = {}) {
  return Zip({{"a/data.pkl", "\x80\x02" + object + "."}, {"a/data/0", data}},
             options);
}

// The same for one row-major I64 tensor, bare or under a name.
inline std::string SavedTensor(const Tensor& tensor,
                               const std::string& name = "") {
  const Dims sizes = Box::Whole(tensor.shape()).sizes;
  Dims strides(sizes.size(), 1);
  for (size_t dim = sizes.size(); dim-- > 1;)
    strides[dim - 1] = strides[dim] * sizes[dim];
  const Py view = View(Storage(tensor.num_elements()), 0, sizes, strides);
  return Saved(name.empty() ? view : Dict({{name, view}}), BytesOf(tensor));
}

// Matches a warning that has all of `parts`.
template <typename... Parts>
auto Says(const Parts&... parts) {
  return ::testing::AllOfArray({::testing::Matcher<std::string>(
      ::testing::HasSubstr(std::string(parts)))...});
}

inline std::vector<std::string> WarningsOf(const std::string& path) {
  const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(path);
  EXPECT_OK(checkpoint);
  return checkpoint.ok() ? checkpoint->warnings() : std::vector<std::string>();
}

inline constexpr auto kDataLoss = absl::StatusCode::kDataLoss;
inline constexpr auto kBadArgument = absl::StatusCode::kInvalidArgument;
inline constexpr auto kUnimplemented = absl::StatusCode::kUnimplemented;

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SHARD_CHECKPOINT_FORMATS_MADE_FILES_H_
