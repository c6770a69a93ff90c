#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {
namespace {

// A larger array shows only the ends of each dimension.
constexpr int64_t kMaxUnabridged = 64;
constexpr int64_t kShownAtEachEnd = 3;
// Bounds the output of an array with many short dimensions.
constexpr size_t kMaxCharacters = 4096;

template <typename T>
T Load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

template <typename T>
std::string FormatComplex(const std::byte* element) {
  return absl::StrCat("(", Load<T>(element), ", ", Load<T>(element + sizeof(T)),
                      ")");
}

std::string FormatElement(DType dtype, const std::byte* element) {
  switch (dtype) {
    case DType::kBool:
      return *element != std::byte{0} ? "true" : "false";
    case DType::kU8:
      return absl::StrCat(int{Load<uint8_t>(element)});
    case DType::kI8:
      return absl::StrCat(int{Load<int8_t>(element)});
    case DType::kU16:
      return absl::StrCat(Load<uint16_t>(element));
    case DType::kI16:
      return absl::StrCat(Load<int16_t>(element));
    case DType::kU32:
      return absl::StrCat(Load<uint32_t>(element));
    case DType::kI32:
      return absl::StrCat(Load<int32_t>(element));
    case DType::kU64:
      return absl::StrCat(Load<uint64_t>(element));
    case DType::kI64:
      return absl::StrCat(Load<int64_t>(element));
    case DType::kF16:
      return Float16::FromBits(Load<uint16_t>(element)).ToString();
    case DType::kBF16:
      return BFloat16::FromBits(Load<uint16_t>(element)).ToString();
    case DType::kF32:
      return absl::StrCat(Load<float>(element));
    case DType::kF64:
      return absl::StrCat(Load<double>(element));
    case DType::kC64:
      return FormatComplex<float>(element);
    case DType::kC128:
      return FormatComplex<double>(element);
    default:
      return absl::StrCat("0x",
                          absl::Hex(Load<uint8_t>(element), absl::kZeroPad2));
  }
}

// The bits of the packed element at `offset`. The first element of a byte is in
// its low bits.
std::string FormatPacked(const std::byte* data, int64_t offset, int bits) {
  const std::byte* first = data + ElementsToBytes(offset, bits);
  const int shift = static_cast<int>(offset % 8) * bits % 8;
  auto word = std::to_integer<unsigned>(first[0]);
  if (shift + bits > 8) word |= std::to_integer<unsigned>(first[1]) << 8;
  return absl::StrCat("0x", absl::Hex((word >> shift) & ((1U << bits) - 1)));
}

void Append(const StridedArray& array, int dim, int64_t offset,
            std::string& out) {
  if (dim == array.ndim()) {
    const int bits = BitWidth(array.dtype());
    out += bits < 8 ? FormatPacked(array.data(), offset, bits)
                    : FormatElement(array.dtype(),
                                    array.data() + offset * (bits / 8));
    return;
  }
  const int64_t size = array.shape()[dim];
  const bool abridge =
      array.num_elements() > kMaxUnabridged && size > 2 * kShownAtEachEnd;
  out += "{";
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) out += ", ";
    if (out.size() > kMaxCharacters) {
      out += "...";
      break;
    }
    if (abridge && i == kShownAtEachEnd) {
      out += "..., ";
      i = size - kShownAtEachEnd;
    }
    Append(array, dim + 1, offset + i * array.strides()[dim], out);
  }
  out += "}";
}

}  // namespace

std::string StridedArray::ToString() const {
  std::string out = absl::StrCat(DTypeName(dtype_), shape_.ToString(), " ");
  if (!device_.is_cpu()) return absl::StrCat(out, "on ", device_.ToString());
  if (num_elements() == 0) return out + "{}";
  Append(*this, 0, 0, out);
  return out;
}

std::ostream& operator<<(std::ostream& out, const StridedArray& array) {
  return out << array.ToString();
}

}  // namespace shardkit::internal
