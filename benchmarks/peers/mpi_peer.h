#ifndef SHARDKIT_BENCHMARKS_PEERS_MPI_PEER_H_
#define SHARDKIT_BENCHMARKS_PEERS_MPI_PEER_H_

#include <functional>

namespace shardkit::benchmarks {

// MPI's calls on MPI_COMM_WORLD. Each MPI has a header and binary interface of
// its own, so mpi_peer.cc is compiled for each into a shared object, which the
// benchmark loads. Counts are in elements, and an error ends the job.
class MpiPeer {
 public:
  // Finalises MPI.
  virtual ~MpiPeer() = default;

  // What the harness needs.
  virtual void Max(double* values, int count) = 0;
  // Memory that all ranks share, until the end. Call it at most once.
  virtual void* Shared(int bytes) = 0;

  // What is timed. `piece` is the count for one rank, and the root is rank 0.
  virtual void Barrier() = 0;
  virtual void AllReduce(float* values, int count) = 0;
  virtual void Broadcast(float* values, int count, int root) = 0;
  virtual void AllGather(const float* in, float* out, int piece) = 0;
  virtual void AllToAll(const float* in, float* out, int piece) = 0;
  virtual void ReduceScatter(const float* in, float* out, int piece) = 0;
  virtual void Scatter(const float* in, float* out, int piece) = 0;
  virtual void Gather(const float* in, float* out, int piece) = 0;
  virtual void Send(const float* in, int count, int to) = 0;
  virtual void Receive(float* out, int count, int from) = 0;

  // Moves an n by n matrix from rows to columns, with a vector datatype. The
  // result is valid until this is called again.
  virtual std::function<void()> PrepareReshard(const float* in, float* out,
                                               int n) = 0;

  // MPI has no BF16, so this reduces 16-bit elements with the caller's loop.
  using AddHalves = void (*)(const void* addends, void* sums, int count);
  virtual std::function<void()> PrepareAllReduce(void* values, int count,
                                                 AddHalves add) = 0;
};

// Initialises MPI. The caller owns the result.
extern "C" MpiPeer* ShardkitNewMpiPeer();

}  // namespace shardkit::benchmarks

#endif  // SHARDKIT_BENCHMARKS_PEERS_MPI_PEER_H_
