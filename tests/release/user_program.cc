// A program written against release 0.1.0 (commit b6b143d). It uses every
// public header, function, option and enum value of that release, and nothing
// newer. It has no test framework, so that it is quick to compile.
//
//   user_program DIRECTORY   runs every check, with its files in DIRECTORY
//   user_program             joins a launcher's job, and describes it

#include <complex>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/time/clock.h"
#include "shardkit/base/rank.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/rendezvous/file_store.h"
#include "shardkit/collectives/rendezvous/job_environment.h"
#include "shardkit/collectives/rendezvous/store.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/device_mesh.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/fsdp.h"
#include "shardkit/shard/gather.h"
#include "shardkit/shard/plan.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/plan/traffic.h"
#include "shardkit/shard/sharded_tensor.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/shard/spec/chunk_sharding_spec.h"
#include "shardkit/shard/spec/enumerable_sharding_spec.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/mesh.h"
#include "shardkit/shard/spec/mesh_placement.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/shard/spec/placement.h"
#include "shardkit/shard/spec/shard_metadata.h"
#include "shardkit/shard/spec/sharding_spec.h"
#include "shardkit/shard/spec/tensor_dict.h"
#include "shardkit/shard/whole_tensor.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tensor/device.h"
#include "shardkit/tensor/dlpack.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/float16.h"
#include "shardkit/tensor/reduce_op.h"
#include "shardkit/tensor/shape.h"
#include "shardkit/tensor/tensor.h"
#include "shardkit/tensor/view_list.h"

namespace user {
namespace {

using namespace shardkit;  // NOLINT(google-build-using-namespace)

void Check(bool holds, int line = __builtin_LINE()) {
  if (holds) return;
  std::cerr << "user_program.cc:" << line << ": the check failed\n";
  std::_Exit(1);
}

void Ok(const absl::Status& status, int line = __builtin_LINE()) {
  if (!status.ok()) std::cerr << status << "\n";
  Check(status.ok(), line);
}

template <typename T>
T Ok(absl::StatusOr<T> result, int line = __builtin_LINE()) {
  Ok(result.status(), line);
  return *std::move(result);
}

template <typename T>
std::string Printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

template <typename T>
void CheckEquality(const T& value, const T& other,
                   int line = __builtin_LINE()) {
  Check(value == T(value) && value != other, line);
}

// Checks ==, !=, << and ToString.
template <typename T>
void CheckValue(const T& value, const T& other, int line = __builtin_LINE()) {
  CheckEquality(value, other, line);
  Check(Printed(value) == value.ToString(), line);
  Check(value.ToString() != other.ToString(), line);
}

template <typename T>
void CheckHash(const T& value, const T& other, int line = __builtin_LINE()) {
  Check(absl::Hash<T>()(value) != absl::Hash<T>()(other), line);
}

constexpr GlobalRank kFirst(0);
constexpr GlobalRank kSecond(1);
constexpr GroupRank kRoot(0);

Shape ShapeOf(absl::Span<const int64_t> dims) {
  return Ok(Shape::Create(dims));
}
Tensor Floats(const std::vector<float>& values) {
  return Ok(Tensor::FromValues({static_cast<int64_t>(values.size())}, values));
}
Tensor Matrix() { return Ok(Tensor::FromValues<float>({2, 2}, {1, 2, 3, 4})); }
Tensor Blank(absl::Span<const int64_t> shape = {2, 2}) {
  return Ok(Tensor::Zeros(DType::kF32, shape));
}
Tensor Row(int i) { return Ok(Matrix().Narrow(0, i, 1)); }
Tensor Column(int i) { return Ok(Matrix().Narrow(1, i, 1)); }
bool IsMatrix(const ConstTensorView& view) {
  return BitwiseEqual(view, Matrix());
}
bool Holds(const ConstTensorView& view, const std::vector<float>& values) {
  return BitwiseEqual(view, Floats(values));
}
ChunkShardingSpec Chunks(int dim) {
  return Ok(ChunkShardingSpec::OverRanks(dim, {kFirst, kSecond}));
}
MeshShardingSpec OnLine(const MeshPlacement& placement) {
  return Ok(MeshShardingSpec::Create(Ok(Mesh::Create({2})), {placement}));
}
Layout LayoutOf(const MeshPlacement& placement) {
  return Ok(OnLine(placement).BuildLayout(ShapeOf({2, 2})));
}
absl::StatusOr<ShardingSpec> ByChunks(const std::string&, const TensorType&) {
  return Chunks(1);
}
absl::StatusOr<MeshShardingSpec> ByMesh(const std::string&, const TensorType&) {
  return OnLine(Shard(1));
}

absl::StatusOr<int> Doubled(const absl::Status& first,
                            const absl::StatusOr<int>& second) {
  SHARDKIT_RETURN_IF_ERROR(first);
  SHARDKIT_ASSIGN_OR_RETURN(const int value, second);
  return 2 * value;
}

void UseBase() {
  Check(Ok(Doubled(absl::OkStatus(), 2)) == 4);
  Check(absl::IsAborted(Doubled(absl::AbortedError(""), 2).status()));
  Check(!Doubled(absl::OkStatus(), absl::AbortedError("")).ok());
  static_assert(GlobalRank().value() == 0 && kFirst < kSecond);
  static_assert(!std::is_convertible_v<GlobalRank, GroupRank>);
  CheckEquality(kRoot, GroupRank(1));
  CheckHash(kFirst, kSecond);
  Check(Printed(kSecond) == "1");
}

void UseElementTypes() {
  const struct {
    DType dtype;
    const char* name;
    int bits;
  } dtypes[] = {
      {DType::kBool, "BOOL", 8},
      {DType::kU8, "U8", 8},
      {DType::kI8, "I8", 8},
      {DType::kU16, "U16", 16},
      {DType::kI16, "I16", 16},
      {DType::kU32, "U32", 32},
      {DType::kI32, "I32", 32},
      {DType::kU64, "U64", 64},
      {DType::kI64, "I64", 64},
      {DType::kF4, "F4", 4},
      {DType::kF6E2M3, "F6_E2M3", 6},
      {DType::kF6E3M2, "F6_E3M2", 6},
      {DType::kF8E4M3, "F8_E4M3", 8},
      {DType::kF8E5M2, "F8_E5M2", 8},
      {DType::kF8E8M0, "F8_E8M0", 8},
      {DType::kF8E4M3Fnuz, "F8_E4M3FNUZ", 8},
      {DType::kF8E5M2Fnuz, "F8_E5M2FNUZ", 8},
      {DType::kF16, "F16", 16},
      {DType::kBF16, "BF16", 16},
      {DType::kF32, "F32", 32},
      {DType::kF64, "F64", 64},
      {DType::kC64, "C64", 64},
      {DType::kC128, "C128", 128},
  };
  size_t number = 0;
  for (const auto& [dtype, name, bits] : dtypes) {
    Check(static_cast<size_t>(dtype) == number);
    Check(AllDTypes().at(number++) == dtype && BitWidth(dtype) == bits);
    Check(DTypeName(dtype) == name && Printed(dtype) == name);
    Check(Ok(ParseDType(name)) == dtype);
  }
  static_assert(
      DTypeOf<bool>() == DType::kBool &&
      DTypeOf<const int16_t>() == DType::kI16 &&
      DTypeOf<uint64_t>() == DType::kU64 && DTypeOf<Float16>() == DType::kF16 &&
      DTypeOf<BFloat16>() == DType::kBF16 && DTypeOf<double>() == DType::kF64 &&
      DTypeOf<std::complex<float>>() == DType::kC64 &&
      DTypeOf<std::complex<double>>() == DType::kC128);
  Check(Float16(1.5F).bits == 0x3e00 && BFloat16(1.5F).bits == 0x3fc0);
  Check(static_cast<float>(Float16::FromBits(0x3e00)) == 1.5F);
  Check(static_cast<float>(BFloat16::FromBits(0x3fc0)) == 1.5F);
  CheckValue(Float16(1.5F), Float16());
  CheckValue(BFloat16(1.5F), BFloat16());
}

void UseGeometry() {
  const Shape shape = ShapeOf({2, 3});
  static_assert(Shape::kMaxDims == 64);
  Check(shape.ndim() == 2 && shape[1] == 3 && shape.num_elements() == 6);
  Check(DimsToString(shape) == "[2, 3]" && shape.dims() == Dims{2, 3});
  Check(Ok(shape.NormalizeDim(-1)) == 1);
  Check(Ok(ByteSize(DType::kF4, shape)) == 3);
  Check(absl::IsInvalidArgument(Shape::Create({-1}).status()));
  CheckValue(shape, Shape());
  CheckHash(shape, Shape());

  const Box box{{0, 4}, {2, 3}};
  Check(box.offsets[1] == 4 && box.sizes[1] == 3 && box.ndim() == 2);
  Check(!box.empty() && box.num_elements() == 6);
  Check(box.ToString() == "{offsets [0, 4], sizes [2, 3]}");
  CheckValue(box, Box::Whole(shape));
  CheckHash(box, Box::Whole(shape));

  constexpr Device kGpu = Device::Cuda(1);
  Check(Ok(Device::Parse("cuda:1")) == kGpu && kGpu.type() == "cuda");
  Check(kGpu.is_cuda() && Device().is_cpu() && Device::Cuda().index() == -1);
  CheckValue(kGpu, Device());
  CheckHash(kGpu, Device());
}

// `matrix` holds what Matrix() does.
template <typename View>
void UseTensorMethods(const View& matrix) {
  Check(View().shape() == ShapeOf({0}) && View().dtype() == DType::kF32);
  Check(matrix.device() == Device() && matrix.strides() == Dims{2, 1});
  Check(matrix.ndim() == 2 && matrix.num_elements() == 4);
  Check(matrix.num_bytes() == 16 && matrix.is_contiguous());
  Check(matrix.ToString() == "F32[2, 2] {{1, 2}, {3, 4}}");
  Check(Printed(matrix) == matrix.ToString());
  Check(Ok<View>(matrix.Narrow(0, 1, 1)).data() == matrix.data() + 8);
  Check(BitwiseEqual(Ok<View>(matrix.Slice({{0, 1}, {2, 1}})), Column(1)));
  Check(BitwiseEqual(Ok<std::vector<View>>(matrix.Chunk(0, 3))[1], Row(1)));
  Check(Ok<View>(matrix.Transpose(0, 1)).strides() == Dims{1, 2});
  Check(Ok<View>(matrix.Permute({1, 0})).strides() == Dims{1, 2});
  Check(Holds(Ok<View>(matrix.Reshape({-1})), {1, 2, 3, 4}));
  Check(Ok(matrix.template Values<float>())[3] == 4);
  Check(Ok(matrix.template At<float>({1, 0})) == 3);
}

void UseTensors() {
  std::vector<float> data = {1, 2, 3, 4};
  const TensorView view = Ok(TensorView::Of(data, {2, 2}));
  UseTensorMethods(Matrix());
  UseTensorMethods(view);
  UseTensorMethods<ConstTensorView>(view);
  Check(Ok(TensorView::Of(data)).ndim() == 1);
  Check(IsMatrix(Ok(TensorView::Create(data.data(), DType::kF32, {2, 2}))));
  Check(Holds(
      Ok(ConstTensorView::Create(data.data(), DType::kF32, {2}, {2}, Device())),
      {1, 3}));

  const TensorType type{DType::kF32, ShapeOf({2, 3})};
  Check(type.ToString() == "F32[2, 3]" && type.dtype == TensorType().dtype);
  CheckValue(type, TensorType());
  Check(Ok(Tensor::EmptyMany({type, type}))[1].shape() == type.shape);
  Check(Ok(Tensor::Empty(DType::kU8, {3}, Device())).num_bytes() == 3);
  Check(Holds(Ok(Tensor::Zeros(DType::kF32, {2}, Device())), {0, 0}));
  Check(Ok(Column(0).Contiguous()).is_contiguous());
  bool deleted = false;
  Check(IsMatrix(Tensor::Borrow(view)));
  Check(IsMatrix(Tensor::Borrow(view, [&] { deleted = true; })));
  Check(deleted);

  const Tensor copy = Ok(Clone(view));
  Check(IsMatrix(copy) && IsMatrix(Ok(Clone(view, Device()))));
  Ok(Fill(view, Floats({7})));
  Check(data[2] == 7);
  Ok(FillZero(view));
  Check(data[2] == 0);
  Ok(Copy(copy, view));
  Check(IsMatrix(view));

  // Both kinds of list are vectors, and have the methods of one.
  TensorViews views = std::vector<Tensor>{copy};
  views.push_back(view);
  const ConstTensorViews read_only = views;
  const std::vector<ConstTensorView>& as_vector = read_only;
  Check(as_vector.size() == 2 && IsMatrix(read_only[1]));

  DLManagedTensor* const managed = Ok(ToDLPack(copy));
  Check(Ok(ViewFromDLPack(managed->dl_tensor)).data() == copy.data());
  Check(IsMatrix(Ok(FromDLPack(managed))));
  Check(absl::IsInvalidArgument(FromDLPack(nullptr).status()));
}

// Last, since a process that has used CUDA cannot start local ranks that do.
void UseCuda() {
  const absl::StatusOr<int> count = CudaDeviceCount();
  Check(count.ok() || absl::IsUnimplemented(count.status()) ||
        absl::IsFailedPrecondition(count.status()));
  Check(SetCudaDevice(0).ok() == count.ok());
  const CudaStreamScope scope(Device::Cuda(0), nullptr);
  const absl::StatusOr<Tensor> pinned = Tensor::EmptyPinned(DType::kU8, {1});
  Check(count.ok() ? IsPinned(Ok(pinned).data()) : !pinned.ok());
  Check(!IsPinned(&scope));
}

void UseShardingSpecs() {
  const Placement placement = Ok(Placement::Parse("rank:1/cuda:0"));
  Check(placement == Placement(kSecond, Device::Cuda(0)));
  Check(placement.rank() == kSecond && placement.device().is_cuda());
  Check(Ok(Placement::Parse("trainer/cpu")).worker() == "trainer");
  CheckValue(placement, Placement(kFirst));

  const Shape shape = ShapeOf({5, 2});
  const TensorProperties properties{DType::kF16, true, false};
  Check(properties.dtype == DType::kF16 && properties.requires_grad &&
        !properties.pin_memory);
  CheckValue(properties, TensorProperties());
  const ChunkShardingSpec rows = Chunks(0);
  const ShardedTensorMetadata metadata = Ok(rows.BuildMetadata(shape));
  const ShardMetadata shard =
      Ok(ShardMetadata::Create({3, 0}, {2, 2}, Placement(kSecond)));
  Check(shard.box() == Box{{3, 0}, {2, 2}} && shard.offsets()[0] == 3);
  Check(shard.sizes()[0] == 2 && shard.placement().rank() == kSecond);
  Check(shard.ToString() == "[2, 2] at [3, 0] on rank:1/cpu");
  CheckValue(shard, metadata.shards[0]);
  Check(metadata ==
        ShardedTensorMetadata{shape, {}, {metadata.shards[0], shard}});
  Check(metadata.shape == shape && metadata.properties == TensorProperties());
  Ok(metadata.Validate());
  CheckValue(metadata, Ok(rows.BuildMetadata(shape, properties)));

  Check(rows.dim() == 0 && rows.unit() == 1 && rows.dim_name().empty());
  Check(Ok(ChunkShardingSpec::Create(0, rows.placements())) == rows);
  Check(Ok(ChunkShardingSpec::Parse(0, {"rank:0/cpu", "rank:1/cpu"})) == rows);
  const auto named = Ok(ChunkShardingSpec::Create("row", rows.placements()));
  Check(Ok(named.Resolve({"row", "column"})) == rows);
  CheckValue(rows, Ok(rows.WithUnit(2)));

  const auto listed = Ok(EnumerableShardingSpec::Create(metadata.shards));
  Check(listed.shards() == metadata.shards);
  Check(Ok(listed.BuildMetadata(shape)) == metadata);
  Check(Ok(listed.BuildMetadata(shape, properties)).properties == properties);
  CheckValue(listed, Ok(EnumerableShardingSpec::FromMetadata(
                         Ok(Chunks(1).BuildMetadata(shape)))));

  const ShardingSpec spec = Ok(InferShardingSpec(metadata));
  Check(std::get<ChunkShardingSpec>(spec) == rows);
  Check(Ok(BuildMetadata(listed, shape)) == metadata);
  Check(Ok(BuildMetadata(named, shape, {}, {"row", "column"})) == metadata);
  Check(ToString(spec) == rows.ToString() && Printed(spec) == ToString(spec));

  const Layout layout = Ok(Layout::FromMetadata(metadata));
  Check(layout.shape() == shape);
  Check(layout.LocalShapes(kSecond) == std::vector{ShapeOf({2, 2})});
  Check(Layout::Whole(shape, kFirst).LocalShapes(kSecond).empty());
  CheckValue(layout, Ok(Layout::Replicated(shape, {kFirst, kSecond})));
}

void UseMeshSpecs() {
  static_assert(Mesh::kMaxSize == 1 << 20);
  const Mesh mesh = Ok(Mesh::Create({2, 2}, {"a", "b"}));
  const GlobalRank last(3);
  Check(mesh.ndim() == 2 && mesh.size() == 4 && mesh.shape() == Dims{2, 2});
  Check(mesh.ranks()[3] == last && mesh.names()[1] == "b");
  Check(mesh.On(Device::Cuda()).device().is_cuda() && Ok(mesh.DimOf("b")) == 1);
  Check(mesh.CoordinateOf(last) == Dims{1, 1});
  const Mesh line = Ok(Mesh::Create({2}, {"a"}, {kSecond, last}));
  Check(Ok(mesh.Slice({"a"}, last)) == line && Ok(mesh.Line(0, last)) == line);
  Check(Ok(mesh.Flatten()).names()[0] == "a_b");
  Check(Ok(mesh.Flatten("all")).names()[0] == "all");
  CheckValue(mesh, line);

  const Shard fused(0, 2, {4, Section(2, 1)}, true);
  Check(fused.dim == 0 && fused.unit == 2 && fused.replicate_units);
  Check(fused.sections[0].size == 4 && fused.sections[0].unit == 1);
  const StridedShard strided(0, 2);
  Check(strided.dim == 0 && strided.split_factor == 2);
  Check(Partial().op == ReduceOp::kSum);
  CheckValue(fused, Shard(0));
  CheckValue(fused.sections[0], fused.sections[1]);
  CheckValue(strided, StridedShard(0, 3));
  CheckValue(Partial(ReduceOp::kMax), Partial());
  Check(Replicate() == Replicate() && !(Replicate() != Replicate()));
  Check(ToString(MeshPlacement(Replicate())) == Replicate().ToString());

  static_assert(MeshShardingSpec::kMaxPieces == 1 << 20);
  const Shape shape = ShapeOf({5, 3});
  const auto spec = Ok(MeshShardingSpec::Create(mesh, {Shard(0), Shard(-1)}));
  Check(spec.mesh() == mesh && std::get<Shard>(spec.placements()[1]).dim == -1);
  CheckValue(spec, Ok(spec.Normalize(shape)));
  Check(Ok(spec.LocalShape(shape, last)) == ShapeOf({2, 1}));
  Check(Ok(spec.LocalOffsets(shape, last)) == Dims{3, 2});
  Check(Ok(spec.BuildLayout(shape)).LocalShapes(last)[0] == ShapeOf({2, 1}));
  Check(Ok(OnLine(fused).LocalShape(ShapeOf({6}), kSecond)) == ShapeOf({4}));
}

// A store as a user wrote it, with just the methods that the release required.
class UsersStore final : public Store {
 public:
  explicit UsersStore(std::unique_ptr<Store> inner)
      : inner_(std::move(inner)) {}

  absl::Status Set(absl::string_view key, absl::string_view value,
                   absl::Time deadline) override {
    return inner_->Set(key, value, deadline);
  }
  absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                          absl::string_view value,
                                          absl::Time deadline) override {
    return inner_->SetIfAbsent(key, value, deadline);
  }
  absl::StatusOr<std::optional<std::string>> Get(absl::string_view key,
                                                 absl::Time deadline) override {
    return inner_->Get(key, deadline);
  }

 private:
  std::unique_ptr<Store> inner_;
};

void UseTcpStore() {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  const auto server = Ok(TcpStoreServer::Start("127.0.0.1", 0));
  const auto store = Ok(ConnectTcpStore("127.0.0.1", server->port(), deadline));
  Check(Ok(store->Get("key", deadline)) == std::nullopt);
  Ok(store->Set("key", "first", deadline));
  Check(Ok(store->SetIfAbsent("key", "second", deadline)) == "first");
  Check(store->LocalAddress() == "127.0.0.1");
  Check(!Ok(ReadJobEnvironment()).has_value());
  Check(absl::IsFailedPrecondition(ProcessGroup::FromEnvironment().status()));
}

// The functions from here on run on two ranks.

void UseMembership(const ProcessGroup& group, const std::string& directory) {
  const int me = group.rank().value();
  Check(group.size() == 2 && group.global_rank() == group.ranks()[me]);
  const auto reversed = Ok(group.Subgroup({kSecond, kFirst}));
  Check(reversed && Ok(reversed->ToGlobalRank(kRoot)) == kSecond &&
        Ok(reversed->ToGroupRank(kSecond)) == kRoot);

  // In the order of the release, since users write these in braces.
  const GroupOptions options{absl::Minutes(1),
                             absl::Minutes(2),
                             absl::Minutes(3),
                             "lo",
                             TransportChoice::kTcp,
                             "second",
                             64,
                             1};
  Check(options.setup_timeout < options.arrival_timeout &&
        options.arrival_timeout < options.progress_timeout);
  Check(options.address == "lo" && options.name == "second");
  Check(options.chunk_bytes == 64 && options.window == 1);
  Check(GroupOptions().transport == TransportChoice::kAuto);
  UsersStore store(Ok(OpenFileStore(directory + "/store")));
  Check(store.LocalAddress().empty());
  const ProcessGroup second =
      Ok(ProcessGroup::Create(store, GlobalRank(me), 2, options));
  Ok(second.Broadcast(Matrix(), kRoot));
  const GroupTransports transports = second.transports();
  Check(transports.tcp_peers == 1 && transports.shared_memory_peers == 0);
  Check(!transports.note.empty());
  const GroupCounters counters = second.counters();
  Check(counters.calls == 1 && counters.failed_calls == 0);
  Check((me == 0 ? counters.bytes_sent : counters.bytes_received) == 16);
  Check(counters.time > absl::ZeroDuration());
  Ok(second.status());
  Ok(group.Barrier());
  me == 0 ? second.Abort("enough") : second.Abort();
  Check(absl::IsAborted(second.status()));
}

void UseCollectives(const ProcessGroup& group) {
  const int me = group.rank().value();
  const GroupRank peer(1 - me);
  const std::vector<Tensor> rows = {Row(0), Row(1)};
  const ConstTensorViews from_root = me == 0 ? rows : std::vector<Tensor>();
  Tensor out = me == 0 ? Matrix() : Blank();
  Ok(group.Broadcast(out, kRoot));
  Check(IsMatrix(out));
  Check(BitwiseEqual(Ok(group.Scatter(from_root, kRoot)), Row(me)));
  Check(BitwiseEqual(Ok(group.Scatter(from_root, kRoot, Device())), Row(me)));
  Ok(group.ScatterInto(from_root, out = Blank({1, 2}), kRoot));
  Check(BitwiseEqual(out, Row(me)));

  const auto new_rows = [&] { return Ok((out = Blank()).Chunk(0, 2)); };
  const std::vector<Tensor> gathered = Ok(group.Gather(Row(me), kRoot));
  Check(me == 0 ? BitwiseEqual(gathered[1], Row(1)) : gathered.empty());
  Ok(group.GatherInto(Row(me), me == 0 ? new_rows() : gathered, kRoot));
  Check(IsMatrix(out) == (me == 0));
  Check(BitwiseEqual(Ok(group.AllGather(Row(me)))[1], Row(1)));
  Ok(group.AllGatherInto(Row(me), new_rows()));
  Check(IsMatrix(out));
  Check(BitwiseEqual(Ok(group.AllToAll(rows))[1 - me], Row(me)));
  Ok(group.AllToAllInto({Row(me), Row(me)}, new_rows()));
  Check(IsMatrix(out));

  const std::vector<Tensor> threes = {Floats({3}), Floats({3})};
  Check(Holds(Ok(group.ReduceScatter(threes)), {6}));
  Check(Holds(Ok(group.ReduceScatter(threes, ReduceOp::kProduct)), {9}));
  Ok(group.ReduceScatterInto(threes, out = Blank({1})));
  Ok(group.AllReduce(out));
  Check(Holds(out, {12}));
  Ok(group.ReduceScatterInto(threes, out, ReduceOp::kAvg));
  Check(Holds(out, {3}) && ReduceOpName(ReduceOp::kAvg) == "avg");
  const struct {
    ReduceOp op;
    const char* name;
    int of_3_and_6;
  } ops[] = {
      {ReduceOp::kSum, "sum", 9},     {ReduceOp::kProduct, "product", 18},
      {ReduceOp::kMin, "min", 3},     {ReduceOp::kMax, "max", 6},
      {ReduceOp::kBitAnd, "band", 2}, {ReduceOp::kBitOr, "bor", 7},
      {ReduceOp::kBitXor, "bxor", 5}};
  for (const auto& [op, name, expected] : ops) {
    std::vector<int> value = {3 + 3 * me};
    Ok(group.AllReduce(Ok(TensorView::Of(value)), op));
    Check(value[0] == expected && Printed(op) == name);
  }

  if (me == 0) {
    for (int i = 0; i < 3; ++i) Ok(group.Send(Matrix(), peer));
  } else {
    Check(IsMatrix(Ok(group.Receive(peer))));
    Check(IsMatrix(Ok(group.Receive(peer, Device()))));
    Ok(group.ReceiveInto(out = Blank(), peer));
    Check(IsMatrix(out));
  }
  Check(absl::IsInvalidArgument(group.Broadcast(out, GroupRank(me))));
  Ok(group.Barrier());
}

bool HasOwnRow(const DistributedTensor& tensor) {
  return BitwiseEqual(tensor.local_tensors()[0], Row(tensor.rank().value()));
}
bool HasOwnColumn(const DistributedTensor& tensor) {
  return BitwiseEqual(tensor.local_tensors()[0], Column(tensor.rank().value()));
}

void UseShardedTensors(const ProcessGroup& group) {
  const int me = group.rank().value();
  const Tensor matrix = Matrix();
  const Shape& shape = matrix.shape();
  const WholeTensor whole = me == 0
                                ? WholeTensor(matrix)
                                : WholeTensor(TensorType{DType::kF32, shape});
  Check(whole.type().shape == shape && whole.data().has_value() == (me == 0));
  const ShardedTensor rows = Ok(ShardTensor(group, whole, Chunks(0)));
  Check(HasOwnRow(rows) && rows.shape() == shape &&
        rows.dtype() == DType::kF32);
  Check(rows.layout() == Ok(Layout::FromMetadata(rows.metadata())));
  Check(rows.spec() == ShardingSpec(Chunks(0)));
  const LocalShard& shard = rows.local_shards()[0];
  Check(shard.metadata == rows.metadata().shards[me]);

  const ShardOptions options{std::nullopt, true, {"row", "column"}};
  Check(!options.source && options.requires_grad &&
        options.dim_names.size() == 2);
  const auto named =
      Ok(ChunkShardingSpec::Create("column", Chunks(0).placements()));
  const ShardedTensor columns =
      Ok(ShardTensor(group, TensorView(matrix), named, options));
  Check(HasOwnColumn(columns) && columns.properties().requires_grad);
  Check(HasOwnRow(Ok(Reshard(group, columns, Chunks(0)))));
  const ShardingRule rule = ByChunks;
  const TensorDict model = {{"w", matrix}};
  const ShardedTensorDict dict = Ok(ShardTensors(group, model, rule));
  Check(HasOwnColumn(dict.at("w")));
  Check(HasOwnColumn(Ok(ShardTensors(group, model, rule, options)).at("w")));
  const ShardedTensorDict by_rows = {{"w", rows}};
  Check(HasOwnColumn(Ok(Reshard(group, by_rows, rule)).at("w")));

  const ShardedTensor empty = Ok(ShardedTensor::Empty(group, Chunks(0), shape));
  Ok(ShardInto(group, ConstTensorView(matrix), empty));
  Check(HasOwnRow(empty));
  const ShardedTensor zeros = Ok(ShardedTensor::Zeros(group, Chunks(1), shape));
  Check(BitwiseEqual(zeros.local_tensors()[0], Blank({2, 1})));
  Ok(ReshardInto(group, rows, zeros));
  Check(HasOwnColumn(zeros));
  Ok(ShardInto(group, Blank(), zeros, ShardOptions{GroupRank(1), false, {}}));
  Check(!HasOwnColumn(zeros));
  for (const auto make : {&ShardedTensor::Empty, &ShardedTensor::Zeros}) {
    Check(Ok(make(group, Chunks(0), shape, {DType::kU8})).dtype() ==
          DType::kU8);
  }
  const Shape two = ShapeOf({2});
  Check(Holds(Ok(ShardedTensor::Full(group, Chunks(0), two, Floats({7})))
                  .local_tensors()[0],
              {7}));
  const std::vector<LocalShard> own = {{shard.tensor, shard.metadata}};
  Check(HasOwnRow(Ok(ShardedTensor::FromLocalShards(group, own, shape))));
  Check(HasOwnRow(
      Ok(ShardedTensor::FromLocalShards(group, own, rows.metadata()))));
  Check(Ok(ShardedTensor::FromStackedShards(group, Row(me))).shape() == shape);
  for (const ShardedTensor& trained :
       {Ok(ShardedTensor::Full(group, Chunks(0), two, Floats({7}), true)),
        Ok(ShardedTensor::FromLocalShards(group, own, shape, true)),
        Ok(ShardedTensor::FromStackedShards(group, Row(me), true))}) {
    Check(trained.properties().requires_grad);
  }

  const std::optional<Tensor> at_root = Ok(Gather(group, rows));
  Check(at_root ? me == 0 && IsMatrix(*at_root) : me == 1);
  Check(Ok(Gather(group, rows, GroupRank(1))).has_value() == (me == 1));
  Check(Ok(Gather(group, dict)).empty() == (me == 1));
  Check(Ok(Gather(group, dict, GroupRank(1))).empty() == (me == 0));
  Tensor out = Blank();
  const std::optional<TensorView> into = out;
  Ok(GatherInto(group, rows, me == 0 ? into : std::nullopt));
  Ok(GatherInto(group, rows, me == 1 ? into : std::nullopt, GroupRank(1)));
  Check(IsMatrix(out) && IsMatrix(Ok(AllGather(group, rows))));
  const std::map<std::string, DistributedTensor> mixture = {{"w", rows}};
  Check(IsMatrix(Ok(AllGather(group, DistributedDictView(mixture))).at("w")));
  Ok(AllGatherInto(group, columns, out = Blank()));
  Check(IsMatrix(out));
}

void UseDTensors(const ProcessGroup& group) {
  const int me = group.rank().value();
  const DeviceMesh grid =
      Ok(DeviceMesh::Create(group, {1, 2}, {"a", "b"}, {kSecond, kFirst}));
  Check(grid.global_rank() == group.global_rank());
  Check(grid.coordinate() == Dims{0, 1 - me});
  Check(grid.On(Device::Cuda()).geometry().device().is_cuda());
  Check(Ok(grid.Slice({"a"})).geometry().size() == 1);
  Check(Ok(grid.Flatten()).geometry().ndim() == 1);
  Check(Ok(grid.Flatten("all")).geometry().names()[0] == "all");
  Check(Ok(grid.Group()).size() == 2 && Ok(grid.Group(0)).size() == 1);
  Check(Ok(grid.Group("b")).rank() == GroupRank(1 - me));

  const DeviceMesh mesh = Ok(DeviceMesh::Create(group, {2}));
  const MeshShardingSpec spec = Ok(mesh.Spec({Shard(0)}));
  const DTensor rows = Ok(DistributeTensor(group, Matrix(), spec));
  Check(rows.spec() == spec && BitwiseEqual(rows.local(), Row(me)));
  Check(HasOwnRow(Ok(DistributeTensor(group, Matrix(), spec, ShardOptions()))));
  Check(Ok(DTensor::FromLocal(group, Row(me), spec)).shape() == rows.shape());
  Check(Ok(DTensor::FromLocal(group, Row(me), spec, rows.shape(), true))
            .properties()
            .requires_grad);
  const auto ones =
      Ok(DTensor::FromLocal(group, Floats({1}), OnLine(Partial())));
  Check(Holds(Ok(Redistribute(group, ones, OnLine(Replicate()))).local(), {2}));

  const MeshRule rule = ByMesh;
  const TensorDict model = {{"w", Matrix()}};
  Check(HasOwnColumn(Ok(DistributeTensors(group, model, rule)).at("w")));
  Check(HasOwnColumn(Ok(DistributeTensors(group, model, rule, {})).at("w")));
  Check(HasOwnColumn(
      Ok(Redistribute(group, DTensorDict{{"w", rows}}, rule)).at("w")));
  const ShardedTensor sharded = Ok(ToShardedTensor(group, rows));
  Check(HasOwnRow(sharded) && HasOwnRow(Ok(ToDTensor(group, sharded))));
  Check(HasOwnColumn(Ok(Redistribute(group, sharded, OnLine(Shard(1))))));
  Check(HasOwnColumn(
      Ok(Redistribute(group, ShardedTensorDict{{"w", sharded}}, rule))
          .at("w")));

  Check(Ok(GetRemoteDeviceStr(GlobalRank(5), "cuda", 4)) == "rank:5/cuda:1");
  const ChunkDevices gpus{"cuda", 2};
  Check(gpus.type == "cuda" && gpus.per_node == 2);
  const TensorType type{DType::kF32, rows.shape()};
  Check(Ok(CreateChunkMetadata(type, group.ranks())).shards ==
        Ok(Chunks(0).BuildMetadata(type.shape)).shards);
  Check(Ok(CreateChunkMetadata(type, group.ranks(), gpus))
            .shards[1]
            .placement() == Placement(kSecond, Device::Cuda(1)));
  Check(HasOwnRow(Ok(CreateChunkShardedTensor(group, Matrix()))));
  Check(HasOwnRow(Ok(CreateChunkShardedTensor(group, Matrix(), gpus))));
  Check(HasOwnRow(Ok(CreateChunkShardedTensors(group, model)).at("w")));
  Check(HasOwnRow(Ok(CreateChunkShardedTensors(group, model, gpus)).at("w")));
  Check(HasOwnRow(Ok(CreateChunkDTensor(mesh, Matrix()))));
  Check(IsMatrix(Ok(AllGatherDTensor(mesh, rows))));
  const DTensorDict chunks = Ok(CreateChunkDTensors(mesh, model));
  Check(IsMatrix(Ok(AllGatherDTensors(mesh, chunks)).at("w")));
}

void UsePlans(const ProcessGroup& group) {
  const int me = group.rank().value();
  const Move move{"w", DType::kF32, LayoutOf(Shard(0)), LayoutOf(Shard(1))};
  Check(move.name == "w" && move.dtype == DType::kF32 && move.from != move.to);
  const Traffic traffic = Ok(TrafficOf({move}, kFirst));
  Check(traffic.sent.at(kSecond) == 4 && traffic.received.at(kSecond) == 4);
  Check(traffic.copied == 4 && traffic.total_sent() == 4 &&
        traffic.total_received() == 4);
  const Plan plan = Ok(Plan::Create(group, {move}));
  Check(Ok(plan.traffic(kFirst)).ToString() == traffic.ToString());
  Check(plan.ToString().find("rank 1") != std::string::npos);
  Check(plan.source_types()[0].shape == ShapeOf({1, 2}));
  const Tensor out = Blank(plan.target_types()[0].shape);
  Ok(plan.Run({Row(me)}, {out}));
  Check(BitwiseEqual(out, Column(me)));
}

void UseSaveAndLoad(const ProcessGroup& group, const std::string& path) {
  const DTensor rows = Ok(DistributeTensor(group, Matrix(), OnLine(Shard(0))));
  Ok(SaveCheckpoint(group, path, DTensorDict{{"old", rows}}));
  SaveOptions save;
  save.metadata = {{"step", "7"}};
  Ok(SaveCheckpoint(group, path, DTensorDict{{"v", rows}, {"w", rows}}, save));
  LoadOptions load;
  load.names = std::vector<std::string>{"w"};
  Check(HasOwnColumn(Ok(LoadShardedTensors(group, path, ByChunks)).at("v")));
  Check(Ok(LoadShardedTensors(group, path, ByChunks, load)).size() == 1);
  Check(HasOwnColumn(Ok(LoadDTensors(group, path, ByMesh)).at("v")));
  Check(Ok(LoadDTensors(group, path, ByMesh, load)).size() == 1);
  Ok(FillZero(rows.local()));
  Ok(LoadCheckpointInto(group, path, DTensorDict{{"w", rows}}));
  Check(HasOwnRow(rows));
}

// On one process again, after UseSaveAndLoad.
void UseFiles(const std::string& path) {
  const Checkpoint checkpoint = Ok(Checkpoint::Open(path));
  Check(checkpoint.tensors().at("w").shape == ShapeOf({2, 2}));
  Check(checkpoint.metadata().at("step") == "7");
  Check(Ok(checkpoint.ReadAll()).size() == 2);
  Check(IsMatrix(Ok(checkpoint.Read({"w"})).at("w")));
  Tensor out = Blank();
  Ok(checkpoint.ReadInto({{"w", out}}));
  Check(IsMatrix(out));
  Ok(checkpoint.ReadPartInto("w", {0, 1}, out = Blank({2, 1})));
  Check(BitwiseEqual(out, Column(1)));
  Check(BitwiseEqual(
      Ok(checkpoint.ReadLocal("w", LayoutOf(Shard(0)), kSecond))[0], Row(1)));
  Check(absl::IsNotFound(Checkpoint::Open(path + "/absent").status()));

  const std::string name = path + ".safetensors";
  Ok(WriteSafetensors(name, {{"old", out}}));
  Ok(WriteSafetensors(name, {{"w", Matrix()}}, {{"step", "8"}}));
  const SafetensorsFile file = Ok(ReadSafetensors(name));
  Check(IsMatrix(file.tensors.at("w")) && file.metadata.at("step") == "8");
}

void UseEverything(const std::string& directory) {
  UseBase();
  UseElementTypes();
  UseGeometry();
  UseTensors();
  UseShardingSpecs();
  UseMeshSpecs();
  UseTcpStore();
  LocalRanksOptions options;
  options.group.name = "release";
  options.timeout = absl::Minutes(2);
  options.grace = absl::Seconds(1);
  const auto on_each_rank = [&](const ProcessGroup& group) {
    UseMembership(group, directory);
    UseCollectives(group);
    UseShardedTensors(group);
    UseDTensors(group);
    UsePlans(group);
    UseSaveAndLoad(group, directory + "/checkpoint");
    return absl::OkStatus();
  };
  Ok(RunLocalRanks(2, on_each_rank, options));
  Check(absl::IsNotFound(RunLocalRanks(
      1, [](const ProcessGroup&) { return absl::NotFoundError("no model"); })));
  UseFiles(directory + "/checkpoint");
  UseCuda();
  std::cout << "every check passed\n";
}

void DescribeJob() {
  const JobEnvironment job =
      Ok(ReadJobEnvironment()).value_or(JobEnvironment());
  const ProcessGroup group = Ok(ProcessGroup::FromEnvironment(GroupOptions()));
  Check(group.global_rank() == job.rank && group.size() == job.world_size);
  Ok(group.Barrier());
  std::ostringstream line;
  line << "rank=" << job.rank << " size=" << job.world_size
       << " local=" << job.local_rank.value_or(-1)
       << " served=" << job.launcher_serves_store
       << " restarts=" << job.restart_count
       << " tcp_peers=" << group.transports().tcp_peers
       << " master=" << job.master_addr << ":" << job.master_port << "\n";
  std::cout << line.str();
}

}  // namespace
}  // namespace user

int main(int argc, char** argv) {
  argc > 1 ? user::UseEverything(argv[1]) : user::DescribeJob();
}
