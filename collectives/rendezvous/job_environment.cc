#include "shardkit/collectives/rendezvous/job_environment.h"

#include <climits>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/environment.h"

namespace shardkit {
namespace {

bool IsSet(const char* name) { return std::getenv(name) != nullptr; }

std::string ValueOf(const char* name) {
  return internal::EnvironmentVariable(name);
}

const char* FirstSet(const char* name, const char* fallback) {
  return IsSet(name) || !IsSet(fallback) ? name : fallback;
}

std::optional<int> IntegerOf(const char* name) {
  int value = 0;
  if (!absl::SimpleAtoi(ValueOf(name), &value)) return std::nullopt;
  return value;
}

bool AreEqualIntegers(const char* a, const char* b) {
  return IntegerOf(a).has_value() && IntegerOf(a) == IntegerOf(b);
}

struct Launcher {
  const char* rank_variable;
  const char* size_variable;
  const char* local_rank_variable;
  bool may_be_torchrun = false;
  bool all_on_this_host = false;
  std::string job_id;
};

Launcher Torchrun() {
  return {"RANK", "WORLD_SIZE", "LOCAL_RANK", true, false, ""};
}

Launcher OpenMpi() {
  return {
      "OMPI_COMM_WORLD_RANK",
      "OMPI_COMM_WORLD_SIZE",
      "OMPI_COMM_WORLD_LOCAL_RANK",
      false,
      AreEqualIntegers("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
      ValueOf(FirstSet("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"))};
}

// Gives nullopt unless srun started this process. The shells of sbatch and
// salloc have Slurm's variables too, but their step number is missing, negative
// or too large for an int.
std::optional<Launcher> Srun() {
  const int step =
      IntegerOf(FirstSet("SLURM_STEP_ID", "SLURM_STEPID")).value_or(-1);
  if (step < 0) return std::nullopt;
  const std::string job = ValueOf("SLURM_JOB_ID");
  return Launcher{"SLURM_PROCID",
                  FirstSet("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
                  "SLURM_LOCALID",
                  false,
                  IntegerOf("SLURM_STEP_NUM_NODES") == 1,
                  job.empty() ? "" : absl::StrCat(job, ".", step)};
}

Launcher Pmi() {
  Launcher pmi = {"PMI_RANK",
                  "PMI_SIZE",
                  "MPI_LOCALRANKID",
                  false,
                  AreEqualIntegers("MPI_LOCALNRANKS", "PMI_SIZE"),
                  ValueOf("PMI_JOBID")};
  // `srun --mpi=pmi2` sets PMI's variables, but describes hosts in its own.
  const std::optional<Launcher> srun = Srun();
  if (srun.has_value() && !IsSet("MPI_LOCALNRANKS") &&
      AreEqualIntegers(srun->size_variable, "PMI_SIZE")) {
    pmi.all_on_this_host = srun->all_on_this_host;
    pmi.local_rank_variable = srun->local_rank_variable;
    pmi.job_id = srun->job_id;
  }
  return pmi;
}

std::optional<Launcher> FindLauncher() {
  if (IsSet("RANK")) return Torchrun();
  for (const Launcher& launcher : {OpenMpi(), Pmi()}) {
    if (IsSet(launcher.rank_variable) || IsSet(launcher.size_variable)) {
      return launcher;
    }
  }
  if (std::optional<Launcher> srun = Srun()) return srun;
  if (IsSet("WORLD_SIZE") || IsSet("MASTER_ADDR") || IsSet("MASTER_PORT")) {
    return Torchrun();
  }
  return std::nullopt;
}

// Derives a port from a job's id, below those that Linux gives to outgoing
// connections. The hash is FNV-1a, since absl::Hash differs from one process to
// the next.
int PortOfJob(const std::string& job_id) {
  uint32_t hash = 2166136261U;
  for (const char c : job_id) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  }
  return 20000 + static_cast<int>(hash % 9000);
}

// Reads required variables, and collects what is wrong with them.
class VariableReader {
 public:
  std::string Text(const char* name) {
    std::string value = ValueOf(name);
    if (value.empty()) {
      problems_.push_back(
          absl::StrCat(name, IsSet(name) ? " is empty" : " is not set"));
    }
    return value;
  }

  std::optional<int> Integer(const char* name, int min, int max) {
    const std::string text = Text(name);
    if (text.empty()) return std::nullopt;
    const std::optional<int> value = IntegerOf(name);
    if (value.has_value() && *value >= min && *value <= max) return value;
    problems_.push_back(absl::StrCat(
        name, " is '", text, "', not an integer from ", min, " to ", max));
    return std::nullopt;
  }

  // Batch scripts often export WORLD_SIZE and leave the ranks to srun or
  // mpirun.
  void CheckWorldSizeAgainst(const char* size_variable) {
    if (!IsSet("WORLD_SIZE") || !IntegerOf(size_variable).has_value() ||
        AreEqualIntegers("WORLD_SIZE", size_variable)) {
      return;
    }
    problems_.push_back(absl::StrCat(
        "RANK is not set, and WORLD_SIZE is '", ValueOf("WORLD_SIZE"), "' but ",
        size_variable, " is ", ValueOf(size_variable)));
  }

  const std::vector<std::string>& problems() const { return problems_; }

 private:
  std::vector<std::string> problems_;
};

}  // namespace

absl::StatusOr<std::optional<JobEnvironment>> ReadJobEnvironment() try {
  const std::optional<Launcher> launcher = FindLauncher();
  if (!launcher.has_value()) return std::nullopt;

  VariableReader reader;
  JobEnvironment job;
  job.world_size =
      reader.Integer(launcher->size_variable, 1, INT_MAX).value_or(INT_MAX);
  job.rank =
      GlobalRank(reader.Integer(launcher->rank_variable, 0, job.world_size - 1)
                     .value_or(0));
  reader.CheckWorldSizeAgainst(launcher->size_variable);
  if (IsSet(launcher->local_rank_variable)) {
    job.local_rank = reader.Integer(launcher->local_rank_variable, 0, INT_MAX);
  }

  const bool local = launcher->all_on_this_host;
  job.master_addr =
      local && !IsSet("MASTER_ADDR") ? "127.0.0.1" : reader.Text("MASTER_ADDR");
  job.master_port =
      local && !IsSet("MASTER_PORT") && !launcher->job_id.empty()
          ? PortOfJob(launcher->job_id)
          : reader.Integer("MASTER_PORT", 1, UINT16_MAX).value_or(0);

  if (launcher->may_be_torchrun) {
    job.launcher_serves_store =
        ValueOf("TORCHELASTIC_USE_AGENT_STORE") == "True";
    if (IsSet("TORCHELASTIC_RESTART_COUNT")) {
      job.restart_count =
          reader.Integer("TORCHELASTIC_RESTART_COUNT", 0, INT_MAX).value_or(0);
    }
  }

  if (reader.problems().empty()) return job;
  return internal::Invalid(
      "the launcher's environment is incomplete or malformed: ",
      absl::StrJoin(reader.problems(), "; "), ". A job needs ",
      launcher->rank_variable, ", ", launcher->size_variable,
      ", MASTER_ADDR (the host of rank 0) and MASTER_PORT (a free port there)");
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

}  // namespace shardkit
