#include "shardkit/shard/spec/shard_metadata.h"

#include <cstddef>
#include <cstdint>
#include <limits>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/box_index.h"
#include "shardkit/shard/spec/join_strings.h"

namespace shardkit {

absl::StatusOr<ShardMetadata> ShardMetadata::Create(
    absl::Span<const int64_t> offsets, absl::Span<const int64_t> sizes,
    Placement placement) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ShardMetadata> {
    const auto refuse = [&](absl::string_view cause) {
      return internal::Invalid("shard with offsets ", DimsToString(offsets),
                               " and sizes ", DimsToString(sizes), ": ", cause);
    };
    if (offsets.size() != sizes.size()) {
      return refuse(
          "the lists differ in length; each needs one entry per "
          "dimension");
    }
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (offsets[dim] < 0 || sizes[dim] < 0) {
        return refuse(absl::StrCat("an entry is negative in dimension ", dim));
      }
      if (sizes[dim] > std::numeric_limits<int64_t>::max() - offsets[dim]) {
        return refuse(
            absl::StrCat("offset + size overflows 64 bits in dimension ", dim));
      }
    }
    if (const absl::StatusOr<Shape> shape = Shape::Create(sizes); !shape.ok()) {
      if (!absl::IsInvalidArgument(shape.status())) return shape.status();
      return refuse(shape.status().message());
    }
    SHARDKIT_RETURN_IF_ERROR(internal::CheckPlacement(placement));
    return ShardMetadata(Box{Dims(offsets.begin(), offsets.end()),
                             Dims(sizes.begin(), sizes.end())},
                         std::move(placement));
  });
}

std::string ShardMetadata::ToString() const {
  return absl::StrCat(DimsToString(sizes()), " at ", DimsToString(offsets()),
                      " on ", placement_.ToString());
}

std::string TensorProperties::ToString() const {
  return absl::StrCat(DTypeName(dtype), requires_grad ? ", requires_grad" : "",
                      pin_memory ? ", pin_memory" : "");
}

absl::Status ShardedTensorMetadata::Validate() const {
  return internal::CatchExceptions([&]() -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckDisjoint(shards));
    return internal::CheckCover(shards, shape, internal::PastEnd::kAllow);
  });
}

std::string ShardedTensorMetadata::ToString() const {
  return absl::StrCat(shape.ToString(), " of ", properties.ToString(), " as {",
                      internal::JoinStrings(shards), "}");
}

bool operator==(const TensorProperties& a, const TensorProperties& b) {
  return a.dtype == b.dtype && a.requires_grad == b.requires_grad &&
         a.pin_memory == b.pin_memory;
}
bool operator!=(const TensorProperties& a, const TensorProperties& b) {
  return !(a == b);
}
bool operator==(const ShardedTensorMetadata& a,
                const ShardedTensorMetadata& b) {
  return a.shape == b.shape && a.properties == b.properties &&
         a.shards == b.shards;
}
bool operator!=(const ShardedTensorMetadata& a,
                const ShardedTensorMetadata& b) {
  return !(a == b);
}

std::ostream& operator<<(std::ostream& out, const ShardMetadata& shard) {
  return out << shard.ToString();
}
std::ostream& operator<<(std::ostream& out,
                         const TensorProperties& properties) {
  return out << properties.ToString();
}
std::ostream& operator<<(std::ostream& out,
                         const ShardedTensorMetadata& metadata) {
  return out << metadata.ToString();
}

namespace internal {
namespace {

std::string Describe(absl::Span<const ShardMetadata> shards, size_t index) {
  return absl::StrCat("shard ", index, " (", shards[index].ToString(), ")");
}

}  // namespace

absl::Status CheckDisjoint(absl::Span<const ShardMetadata> shards) {
  if (shards.empty()) {
    return Invalid("there are no shards; expected at least one");
  }
  std::vector<const Box*> boxes(shards.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    boxes[i] = &shards[i].box();
    if (boxes[i]->ndim() != boxes[0]->ndim()) {
      return Invalid(Describe(shards, 0), " and ", Describe(shards, i),
                     " differ in their number of dimensions");
    }
  }
  if (const auto pair = BoxIndex(std::move(boxes)).FindOverlap()) {
    return Invalid(Describe(shards, pair->first), " and ",
                   Describe(shards, pair->second),
                   " overlap; each element belongs in exactly one shard");
  }
  return absl::OkStatus();
}

absl::Status CheckCover(absl::Span<const ShardMetadata> shards,
                        const Shape& shape, PastEnd past_end) {
  if (shards.front().box().ndim() != shape.ndim()) {
    return Invalid("the shards are ", shards.front().box().ndim(),
                   "-dimensional, but the tensor has shape ", shape.ToString());
  }
  // The boxes are disjoint, so they cover the tensor if they lie inside it and
  // have as many elements. For the same reason the sum cannot overflow.
  int64_t covered = 0;
  const absl::Span<const int64_t> extents = shape.dims();
  for (size_t i = 0; i < shards.size(); ++i) {
    const Box& box = shards[i].box();
    for (size_t dim = 0; dim < extents.size(); ++dim) {
      const int64_t end = box.offsets[dim] + box.sizes[dim];
      if (end > extents[dim] &&
          (box.sizes[dim] > 0 || past_end == PastEnd::kRefuse)) {
        return Invalid(Describe(shards, i), " is out of bounds: it ends at ",
                       end, " in dimension ", dim, " of a tensor of shape ",
                       shape.ToString());
      }
    }
    covered += box.num_elements();
  }
  if (covered != shape.num_elements()) {
    return Invalid("the shards leave a gap: they cover ", covered, " of the ",
                   shape.num_elements(), " elements of a tensor of shape ",
                   shape.ToString());
  }
  return absl::OkStatus();
}

}  // namespace internal
}  // namespace shardkit
