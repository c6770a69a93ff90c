#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_JOB_ENVIRONMENT_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_JOB_ENVIRONMENT_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "shardkit/base/rank.h"

namespace shardkit {

// This process's place in a job, as its launcher describes it.
struct JobEnvironment {
  GlobalRank rank;
  int world_size = 1;

  // Where the job's TCP store is.
  std::string master_addr;
  int master_port = 0;

  // True under torchrun, whose agent serves the store. Otherwise rank 0 must.
  bool launcher_serves_store = false;

  // How often torchrun has restarted this host's ranks after one of them
  // failed. Each host counts for itself, so ranks may differ in this.
  int restart_count = 0;
  // Its number among the ranks of this host, if the launcher gives one. Use it
  // to choose a GPU.
  std::optional<int> local_rank;
};

// Reads the variables of the first of these launchers that has set any:
//
//   torchrun, or by hand   RANK, WORLD_SIZE
//   Open MPI               OMPI_COMM_WORLD_RANK, OMPI_COMM_WORLD_SIZE
//   MPICH and other PMI    PMI_RANK, PMI_SIZE
//   srun                   SLURM_PROCID, SLURM_STEP_NUM_TASKS or SLURM_NTASKS
//
// All need MASTER_ADDR and MASTER_PORT too. Under the last three, if the
// launcher shows that every rank is on this host, MASTER_ADDR defaults to
// 127.0.0.1 and MASTER_PORT to a port derived from the job's id, if it has one.
//
// WORLD_SIZE without RANK, as a batch script may export it, leaves the choice
// to the last three, but must be equal to their size.
//
// Gives nullopt if none of these variables is set. The shell of sbatch or
// salloc is not a launch, though Slurm sets some of them there. Returns
// InvalidArgument, naming every variable that is missing or malformed, if only
// some are set: a broken launch never passes for a job of one rank. Not
// collective; no thread may change the environment meanwhile.
absl::StatusOr<std::optional<JobEnvironment>> ReadJobEnvironment();

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_JOB_ENVIRONMENT_H_
