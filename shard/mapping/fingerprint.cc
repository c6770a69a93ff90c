#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "shardkit/shard/mapping/lowering.h"

namespace shardkit::internal {
namespace {

// Unlike absl::Hash, this is the same in every process.
class Fingerprint {
 public:
  template <typename... Words>
  void Add(Words... words) {
    (Mix(static_cast<uint64_t>(words)), ...);
  }

  template <typename List>
  void AddList(const List& words) {
    Add(words.size());
    for (const auto word : words) Add(word);
  }

  void AddTensor(const std::string& name, const TensorType& type) {
    Add(name.size(), type.dtype);
    for (const unsigned char byte : name) Add(byte);
    AddList(type.shape.dims());
  }

  void AddPieces(absl::Span<const MappedPiece> pieces) {
    Add(pieces.size());
    for (const MappedPiece& piece : pieces) {
      Add(piece.source, piece.axes.size());
      for (const Dims& origin : piece.origin) AddList(origin);
      for (const auto& [size, dim, step] : piece.axes) {
        Add(size, dim[0], dim[1], step[0], step[1]);
      }
      AddList(piece.via);
    }
  }

  uint64_t value() const { return value_; }

 private:
  void Mix(uint64_t word) {
    value_ = (value_ ^ word) * 0x9e3779b97f4a7c15 + 1;
    value_ ^= value_ >> 32;
  }

  uint64_t value_ = 0;
};

}  // namespace

uint64_t FingerprintOf(const LoweredMapping& lowered) {
  Fingerprint hash;
  for (const auto& [name, type] : lowered.sources) hash.AddTensor(name, type);
  for (const auto& [name, tensor] : lowered.results) {
    hash.AddTensor(name, tensor.type);
    hash.AddPieces(tensor.pieces);
    for (const auto& copy : tensor.copies) hash.AddPieces(copy.pieces);
  }
  return hash.value();
}

}  // namespace shardkit::internal
