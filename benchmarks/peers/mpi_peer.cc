#include "mpi_peer.h"

#include <mpi.h>

#include <functional>

namespace shardkit::benchmarks {
namespace {

// MPI passes no context to an operation.
MpiPeer::AddHalves add_halves = nullptr;

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
void CallAddHalves(void* addends, void* sums, int* count, MPI_Datatype*) {
  add_halves(addends, sums, *count);
}

class LinkedMpi final : public MpiPeer {
 public:
  LinkedMpi() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_size(world_, &ranks_);
    MPI_Op_create(CallAddHalves, /*commute=*/1, &add_halves_);
  }

  ~LinkedMpi() override {
    if (window_ != MPI_WIN_NULL) MPI_Win_free(&window_);
    if (columns_ != MPI_DATATYPE_NULL) MPI_Type_free(&columns_);
    MPI_Op_free(&add_halves_);
    MPI_Finalize();
  }

  void Max(double* values, int count) override {
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_MAX, world_);
  }

  void* Shared(int bytes) override {
    void* memory = nullptr;
    MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, world_,
                            static_cast<void*>(&memory), &window_);
    MPI_Aint size = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, 0, &size, &unit, static_cast<void*>(&memory));
    return memory;
  }

  void Barrier() override { MPI_Barrier(world_); }

  void AllReduce(float* values, int count) override {
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, world_);
  }

  void Broadcast(float* values, int count, int root) override {
    MPI_Bcast(values, count, MPI_FLOAT, root, world_);
  }

  void AllGather(const float* in, float* out, int piece) override {
    MPI_Allgather(in, piece, MPI_FLOAT, out, piece, MPI_FLOAT, world_);
  }

  void AllToAll(const float* in, float* out, int piece) override {
    MPI_Alltoall(in, piece, MPI_FLOAT, out, piece, MPI_FLOAT, world_);
  }

  void ReduceScatter(const float* in, float* out, int piece) override {
    MPI_Reduce_scatter_block(in, out, piece, MPI_FLOAT, MPI_SUM, world_);
  }

  void Scatter(const float* in, float* out, int piece) override {
    MPI_Scatter(in, piece, MPI_FLOAT, out, piece, MPI_FLOAT, 0, world_);
  }

  void Gather(const float* in, float* out, int piece) override {
    MPI_Gather(in, piece, MPI_FLOAT, out, piece, MPI_FLOAT, 0, world_);
  }

  void Send(const float* in, int count, int to) override {
    MPI_Send(in, count, MPI_FLOAT, to, 0, world_);
  }

  void Receive(float* out, int count, int from) override {
    MPI_Recv(out, count, MPI_FLOAT, from, 0, world_, MPI_STATUS_IGNORE);
  }

  std::function<void()> PrepareReshard(const float* in, float* out,
                                       int n) override {
    // One rank's columns of our rows, such that the next rank's follow.
    const int side = n / ranks_;
    MPI_Datatype block = MPI_DATATYPE_NULL;
    MPI_Type_vector(side, side, n, MPI_FLOAT, &block);
    if (columns_ != MPI_DATATYPE_NULL) MPI_Type_free(&columns_);
    MPI_Type_create_resized(block, 0, MPI_Aint{sizeof(float)} * side,
                            &columns_);
    MPI_Type_commit(&columns_);
    MPI_Type_free(&block);
    return [=] {
      MPI_Alltoall(in, 1, columns_, out, side * side, MPI_FLOAT, world_);
    };
  }

  std::function<void()> PrepareAllReduce(void* values, int count,
                                         AddHalves add) override {
    add_halves = add;
    return [=] {
      MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_UINT16_T, add_halves_,
                    world_);
    };
  }

 private:
  MPI_Comm world_ = MPI_COMM_WORLD;
  int ranks_ = 0;
  MPI_Op add_halves_ = MPI_OP_NULL;
  MPI_Datatype columns_ = MPI_DATATYPE_NULL;
  MPI_Win window_ = MPI_WIN_NULL;
};

}  // namespace

MpiPeer* ShardkitNewMpiPeer() { return new LinkedMpi(); }

}  // namespace shardkit::benchmarks
