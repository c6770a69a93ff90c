// Reads a header; see header.h.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/json_input.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

// What a file is, if it is one that people mistake for safetensors.
const char* OtherFormat(absl::string_view start) {
  // A real file's length can look like any of these signatures. A "{" after it
  // shows that the file is safetensors after all.
  if (start.size() > kSafetensorsLengthBytes &&
      start[kSafetensorsLengthBytes] == '{') {
    return nullptr;
  }
  if (absl::StartsWith(start, "version https://git-lfs")) {
    return "a Git LFS pointer; fetch the real file with `git lfs pull`";
  }
  if (absl::StartsWith(start, "PK\x03\x04")) {
    return "a zip archive; if torch.save wrote it, Checkpoint::Open reads it";
  }
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 &&
      start[1] <= 5) {
    return "a Python pickle; Checkpoint::Open reads only those of torch.save";
  }
  if (absl::StartsWith(start, "GGUF")) return "a GGUF model";
  if (absl::StartsWith(start, "{")) {
    return "JSON text, such as a model's index or configuration";
  }
  if (absl::StartsWith(start, "<")) {
    return "HTML or XML, as a failed download leaves behind";
  }
  return nullptr;
}

// Fills in a header from the events of a streaming parser. Unlike a tree of
// JSON values, that sees repeated keys and takes little memory.
class HeaderBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit HeaderBuilder(absl::string_view json) : json_(json) {}

  bool null() override { return slot_ == Slot::kMetadata || Other("null"); }
  bool boolean(bool /*value*/) override { return Other("a boolean"); }
  bool binary(binary_t& /*value*/) override { return Other("binary data"); }
  bool number_integer(number_integer_t value) override {
    return Other(absl::StrCat(value));
  }
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    return Other(Escape(text));
  }

  bool number_unsigned(number_unsigned_t value) override {
    if (slot_ != Slot::kNumber ||
        value > uint64_t{std::numeric_limits<int64_t>::max()}) {
      return Other(absl::StrCat(value));
    }
    if (numbers_->size() == kMaxNumbers) {
      return Fail(Quote(field_), " has more than ", kMaxNumbers, " entries");
    }
    numbers_->push_back(static_cast<int64_t>(value));
    return true;
  }

  bool string(string_t& value) override {
    if (slot_ == Slot::kDType) {
      dtype_ = value;
    } else if (slot_ == Slot::kMetadataValue) {
      header_.metadata.emplace(field_, value);
    } else {
      return Other("a string");
    }
    return true;
  }

  bool start_object(size_t /*size*/) override {
    const bool expected = slot_ == Slot::kHeader || slot_ == Slot::kMetadata ||
                          slot_ == Slot::kTensor;
    return (expected || Other("an object")) && Descend();
  }

  bool start_array(size_t /*size*/) override {
    if (slot_ == Slot::kNumbers) {
      slot_ = Slot::kNumber;
    } else if (!Other("an array")) {
      return false;
    }
    return Descend();
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool end_object() override {
    if (depth_ == 2 && name_ != kMetadataKey && !AddTensor()) return false;
    --depth_;
    return true;
  }

  bool key(string_t& key) override {
    if (depth_ == 1) return StartEntry(key);
    if (depth_ == 2) return StartField(key);
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    return Fail("the header is not valid JSON at its byte ",
                JsonInput::BytesBefore(json_, position), ": ",
                JsonErrorCause(error.what()));
  }

  absl::StatusOr<SafetensorsHeader> Finish() && {
    SHARDKIT_RETURN_IF_ERROR(status_);
    return std::move(header_);
  }

 private:
  // What the next value must be.
  enum class Slot : uint8_t {
    kHeader,
    kMetadata,
    kMetadataValue,
    kTensor,
    kDType,
    kNumbers,
    kNumber,
    kIgnored,
  };

  static constexpr size_t kMaxNumbers = 64;
  static constexpr char kMetadataKey[] = "__metadata__";

  template <typename... Parts>
  bool Fail(const Parts&... parts) {
    status_ = Damaged(parts...);
    const bool inside = depth_ >= 2 || (depth_ == 1 && slot_ == Slot::kTensor);
    if (name_ == kMetadataKey) {
      if (inside || slot_ == Slot::kMetadata) {
        status_ = Annotate(status_, kMetadataKey);
      }
    } else if (name_) {
      status_ = Annotate(status_, inside ? "tensor " : "after tensor ",
                         Quote(*name_));
    }
    return false;
  }

  // Handles a value of a type that is not expected here: an error, except in a
  // field that we ignore.
  bool Other(absl::string_view found) {
    switch (slot_) {
      case Slot::kIgnored:
        return true;
      case Slot::kHeader:
        return Fail("the header is ", found, "; expected a JSON object");
      case Slot::kMetadata:
      case Slot::kTensor:
        return Fail("its entry is ", found, "; expected an object");
      case Slot::kMetadataValue:
      case Slot::kDType:
        return Fail(Quote(field_), " is ", found, "; expected a string");
      case Slot::kNumbers:
        return Fail(Quote(field_), " is ", found, "; expected an array");
      case Slot::kNumber:
        break;
    }
    return Fail(Quote(field_), " contains ", found,
                "; expected integers from 0 to 2^63 - 1");
  }

  bool Descend() {
    if (++depth_ <= kMaxSafetensorsJsonDepth) return true;
    return Fail("the header is nested more than ", kMaxSafetensorsJsonDepth,
                " levels deep");
  }

  bool StartEntry(const std::string& name) {
    name_ = name;
    slot_ = name == kMetadataKey ? Slot::kMetadata : Slot::kTensor;
    dtype_.reset();
    shape_.reset();
    offsets_.reset();
    return names_.insert(name).second ||
           Fail("duplicate name: it appears twice in the header");
  }

  bool StartField(const std::string& field) {
    field_ = field;
    bool repeated = false;
    if (name_ == kMetadataKey) {
      slot_ = Slot::kMetadataValue;
      repeated = header_.metadata.count(field) > 0;
    } else if (field == "dtype") {
      slot_ = Slot::kDType;
      repeated = dtype_.has_value();
    } else if (field == "shape" || field == "data_offsets") {
      slot_ = Slot::kNumbers;
      std::optional<Dims>& list = field == "shape" ? shape_ : offsets_;
      repeated = list.has_value();
      numbers_ = &list.emplace();
    } else {
      slot_ = Slot::kIgnored;
    }
    return !repeated || Fail("duplicate key ", Quote(field));
  }

  bool AddTensor() {
    if (!name_ || !dtype_) return Fail("\"dtype\" is missing");
    if (!shape_) return Fail("\"shape\" is missing");
    if (!offsets_) return Fail("\"data_offsets\" is missing");
    const absl::StatusOr<DType> dtype = ParseDType(*dtype_);
    if (!dtype.ok() || *dtype == DType::kC128) {
      return Fail("unknown dtype ", Quote(*dtype_));
    }
    absl::StatusOr<Shape> shape = Shape::Create(*shape_);
    const absl::StatusOr<int64_t> bytes =
        shape.ok() ? ByteSize(*dtype, *shape) : shape.status();
    if (absl::IsResourceExhausted(bytes.status())) {
      status_ = bytes.status();
      return false;
    }
    if (!bytes.ok()) return Fail(bytes.status().message());
    const Dims& range = *offsets_;
    if (range.size() != 2 || range[0] > range[1]) {
      return Fail("\"data_offsets\" is ", DimsToString(range),
                  "; expected a begin and an end, in that order");
    }
    if (range[1] - range[0] != *bytes) {
      return Fail("its byte range ", DimsToString(range), " has ",
                  range[1] - range[0], " bytes, but ", DTypeName(*dtype),
                  " of shape ", shape->ToString(), " needs ", *bytes);
    }
    header_.tensors.push_back(
        {*name_, *dtype, *std::move(shape), range[0], range[1]});
    slot_ = Slot::kIgnored;
    return true;
  }

  absl::string_view json_;
  SafetensorsHeader header_;
  absl::Status status_;
  std::set<std::string> names_;
  int depth_ = 0;
  Slot slot_ = Slot::kHeader;

  // The latest entry.
  std::optional<std::string> name_;
  std::string field_;
  std::optional<std::string> dtype_;
  std::optional<Dims> shape_;
  std::optional<Dims> offsets_;
  Dims* numbers_ = nullptr;
};

// Sorts the tensors by their byte ranges, which must tile the data.
absl::Status CheckRanges(std::vector<SafetensorsEntry>& tensors,
                         int64_t data_size) {
  std::sort(tensors.begin(), tensors.end(),
            [](const SafetensorsEntry& a, const SafetensorsEntry& b) {
              return std::tie(a.begin, a.end, a.name) <
                     std::tie(b.begin, b.end, b.name);
            });
  const auto describe = [](const SafetensorsEntry& tensor) {
    return absl::StrCat("tensor ", Quote(tensor.name), " at bytes [",
                        tensor.begin, ", ", tensor.end, ")");
  };
  int64_t end = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const SafetensorsEntry& tensor = tensors[i];
    if (tensor.begin < end) {
      return Damaged(describe(tensor), " overlaps ", describe(tensors[i - 1]));
    }
    if (tensor.begin > end) {
      return Damaged("there is a hole of ", tensor.begin - end,
                     " bytes before ", describe(tensor));
    }
    if (tensor.end > data_size) {
      return Damaged("the file is truncated: it has ", data_size,
                     " bytes of data out of ", tensors.back().end,
                     ", which cuts off ", describe(tensor));
    }
    end = tensor.end;
  }
  if (end < data_size) {
    return Damaged("there are ", data_size - end, " trailing bytes after ",
                   tensors.empty() ? "the header" : describe(tensors.back()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int64_t> ParseSafetensorsLength(absl::string_view start,
                                               int64_t file_size) {
  absl::Status error;
  if (start.size() < kSafetensorsLengthBytes) {
    error = Damaged("the file is ", start.empty() ? "empty" : "truncated",
                    ": it has ", file_size,
                    " bytes, and the header's length alone takes 8");
  } else {
    uint64_t length = 0;
    for (size_t i = kSafetensorsLengthBytes; i-- > 0;) {
      length = length << 8U | static_cast<uint8_t>(start[i]);
    }
    const int64_t rest = file_size - kSafetensorsLengthBytes;
    if (length > kMaxSafetensorsJsonBytes) {
      error = Damaged("the header claims ", length,
                      " bytes, over the limit of ", kMaxSafetensorsJsonBytes,
                      "; this may not be a safetensors file");
    } else if (static_cast<int64_t>(length) > rest) {
      error = Damaged("the file is truncated: the header claims ", length,
                      " bytes, but only ", rest, " follow");
    } else {
      return static_cast<int64_t>(length);
    }
  }
  const char* const other = OtherFormat(start);
  return other == nullptr ? error
                          : Invalid("this is not safetensors but ", other);
}

absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(absl::string_view json,
                                                         int64_t data_size) {
  // The JSON parser would take a NUL for the end, and ignore the rest.
  if (const size_t at = json.find('\0'); at != absl::string_view::npos) {
    return Damaged("the header has a NUL at its byte ", at,
                   "; only spaces may pad it");
  }
  HeaderBuilder builder(json);
  nlohmann::json::sax_parse(JsonInput(json), JsonInput::End(), &builder);
  SHARDKIT_ASSIGN_OR_RETURN(SafetensorsHeader header,
                            std::move(builder).Finish());
  SHARDKIT_RETURN_IF_ERROR(CheckRanges(header.tensors, data_size));
  return header;
}

}  // namespace shardkit::internal
