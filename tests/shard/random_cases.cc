#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/tests/shard/reference.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit::reference {
namespace {

class Generator {
 public:
  Generator(uint64_t seed, std::vector<int> ranks, bool large)
      : random_(seed), ranks_(std::move(ranks)), large_(large) {}

  Case Next(std::string name) {
    DrawType();
    Side from = DrawSide();
    Side to;
    if (from.mesh && OneIn(3)) {
      to.mesh = Vary(*from.mesh);
    } else {
      to = DrawSide();
    }
    return {std::move(name), dtype_,        shape_,
            std::move(from), std::move(to), random_()};
  }

  Side SideFor(const Shape& shape) {
    shape_ = shape;
    return DrawSide();
  }

 private:
  int Below(int64_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int chances) { return Below(chances) == 0; }
  int AnyRank() { return ranks_[Below(ranks_.size())]; }
  int AnyDim() { return Below(2 * shape_.ndim()) - shape_.ndim(); }

  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Below(choices.size())];
  }

  void DrawType() {
    reduces_ = OneIn(2);
    do {
      dtype_ = reduces_ ? OneOf<DType>({DType::kI32, DType::kI64, DType::kF16,
                                        DType::kBF16, DType::kF32, DType::kF64})
                        : AllDTypes()[Below(AllDTypes().size())];
    } while (BitWidth(dtype_) < 8);
    Ints dims(OneIn(12) ? 0 : 1 + Below(3));
    for (int64_t& size : dims) size = OneIn(25) ? 0 : 1 + Below(13);
    if (large_) dims = {150 + Below(200), 200 + Below(100)};
    shape_ = ShapeOf(dims);
  }

  Side DrawSide() {
    Side side;
    const int kind = Below(reduces_ ? 8 : 4);
    if (kind == 0 && shape_.ndim() > 0) {
      std::vector<int> owners(1 + Below(ranks_.size() + 2));
      for (int& owner : owners) owner = AnyRank();
      const int64_t unit = OneIn(3) ? 2 + Below(3) : 1;
      side.shards = std::get<ChunkShardingSpec>(Chunks(AnyDim(), owners))
                        .WithUnit(unit)
                        .value();
    } else if (kind <= 1) {
      side.shards = DrawBoxes();
    } else {
      side.mesh = DrawMesh();
    }
    return side;
  }

  // Cuts boxes in two, now and then leaving an empty one.
  ShardingSpec DrawBoxes() {
    std::vector<Box> boxes = {Box::Whole(shape_)};
    for (int cuts = shape_.ndim() == 0 ? 0 : Below(OneIn(5) ? 60 : 8); cuts > 0;
         --cuts) {
      Box& box = boxes[Below(boxes.size())];
      const int dim = Below(shape_.ndim());
      Box rest = box;
      box.sizes[dim] = Below(box.sizes[dim] + 1);
      rest.offsets[dim] += box.sizes[dim];
      rest.sizes[dim] -= box.sizes[dim];
      boxes.push_back(std::move(rest));
    }
    std::vector<ShardMetadata> shards;
    shards.reserve(boxes.size());
    for (const Box& box : boxes) {
      shards.push_back(ShardAt(box.offsets, box.sizes, AnyRank()));
    }
    return Listed(std::move(shards));
  }

  MeshShardingSpec DrawMesh() {
    Ints sizes(1 + Below(3));
    auto room = static_cast<int64_t>(ranks_.size());
    int64_t count = 1;
    for (int64_t& size : sizes) {
      const int64_t most = &size == &sizes.back() ? room : (room + 1) / 2;
      size = OneIn(2) ? most : 1 + Below(most);
      room /= size;
      count *= size;
    }
    std::vector<int> members = ranks_;
    std::shuffle(members.begin(), members.end(), random_);
    members.resize(count);
    const ReduceOp op = DrawOp();
    std::vector<MeshPlacement> placements;
    while (placements.size() < sizes.size()) {
      placements.push_back(DrawPlacement(op, placements.empty()));
    }
    return OnMesh(sizes, std::move(placements), members);
  }

  // The same mesh with some of the same placements, Partial ones included.
  MeshShardingSpec Vary(const MeshShardingSpec& spec) {
    std::vector<MeshPlacement> placements = spec.placements();
    ReduceOp op = DrawOp();
    for (const MeshPlacement& placement : placements) {
      if (const auto* old = std::get_if<Partial>(&placement)) op = old->op;
    }
    for (size_t m = 0; m < placements.size(); ++m) {
      if (OneIn(2)) placements[m] = DrawPlacement(op, m == 0);
    }
    return MeshShardingSpec::Create(spec.mesh(), std::move(placements)).value();
  }

  bool IsInteger() const {
    return dtype_ == DType::kI32 || dtype_ == DType::kI64;
  }

  ReduceOp DrawOp() {
    if (OneIn(2)) {
      return IsInteger() ? OneOf<ReduceOp>({ReduceOp::kBitAnd, ReduceOp::kBitOr,
                                            ReduceOp::kBitXor, ReduceOp::kSum})
                         : ReduceOp::kSum;
    }
    // Only so many factors of 2 fit in an F16.
    const ReduceOp product =
        ranks_.size() <= 12 ? ReduceOp::kProduct : ReduceOp::kSum;
    return OneOf<ReduceOp>({product, ReduceOp::kMin, ReduceOp::kMax});
  }

  // Only the `first` placement is sure of the extent that sections must fill.
  MeshPlacement DrawPlacement(ReduceOp op, bool first) {
    if (reduces_ && OneIn(2)) {
      const bool adds = op == ReduceOp::kSum || op == ReduceOp::kAvg;
      if (!adds || IsInteger()) return Partial(op);
      return Partial(OneIn(2) ? ReduceOp::kSum : ReduceOp::kAvg);
    }
    if (shape_.ndim() == 0 || OneIn(3)) return Replicate();
    const int dim = AnyDim();
    if (OneIn(4)) return StridedShard(dim, 1 + Below(4));
    Shard shard(dim);
    if (OneIn(3)) shard.unit = 2 + Below(large_ ? 200 : 5);
    shard.replicate_units = OneIn(3);
    if (first && OneIn(3)) {
      int64_t rest = shape_[shape_.NormalizeDim(dim).value()];
      for (int more = Below(3); more >= 0; --more) {
        const int64_t size = more == 0 ? rest : Below(rest + 1);
        shard.sections.emplace_back(size, 1 + Below(3));
        rest -= size;
      }
    }
    return shard;
  }

  std::mt19937_64 random_;
  const std::vector<int> ranks_;
  const bool large_;
  bool reduces_ = false;
  DType dtype_ = DType::kF32;
  Shape shape_;
};

}  // namespace

std::vector<Case> RandomCases(uint64_t seed, int count,
                              const std::vector<int>& ranks, bool large) {
  Generator generator(seed, ranks, large);
  std::vector<Case> cases;
  cases.reserve(count);
  for (int i = 0; i < count; ++i) {
    cases.push_back(generator.Next(
        absl::StrCat("seed ", seed, " case ", absl::Dec(i, absl::kZeroPad4))));
  }
  return cases;
}

Side RandomSide(uint64_t seed, const Shape& shape,
                const std::vector<int>& ranks) {
  return Generator(seed, ranks, /*large=*/false).SideFor(shape);
}

}  // namespace shardkit::reference
