// What a rank learns from its surroundings: its job and its address.

#include <cstdlib>
#include <map>
#include <optional>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/rendezvous/address.h"
#include "shardkit/collectives/rendezvous/job_environment.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using internal::IsLoopback;
using internal::ResolveLocalAddress;
using ::testing::AllOf;
using ::testing::FieldsAre;
using ::testing::Ge;
using ::testing::Lt;

using Variables = std::map<std::string, std::string>;

// Where both have a variable, `changes` wins.
Variables With(const Variables& base, Variables changes) {
  changes.insert(base.begin(), base.end());
  return changes;
}

// Bazel keeps the variables of any real launcher from a test.
absl::StatusOr<std::optional<JobEnvironment>> Read(const Variables& variables) {
  for (const auto& [name, value] : variables) {
    setenv(name.c_str(), value.c_str(), /*replace=*/1);
  }
  auto result = ReadJobEnvironment();
  for (const auto& variable : variables) unsetenv(variable.first.c_str());
  return result;
}

JobEnvironment Job(const Variables& variables) {
  return Read(variables).value().value();
}

Variables Master() { return {{"MASTER_ADDR", "n0"}, {"MASTER_PORT", "2950"}}; }

Variables ByHand() {
  return With(Master(), {{"RANK", "1"}, {"WORLD_SIZE", "2"}});
}

Variables OpenMpi() {
  return {{"OMPI_COMM_WORLD_RANK", "2"},
          {"OMPI_COMM_WORLD_SIZE", "3"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"},
          {"PMIX_NAMESPACE", "1234"}};
}

Variables Pmi() { return {{"PMI_RANK", "3"}, {"PMI_SIZE", "5"}}; }

Variables BatchShell() {
  return {{"SLURM_JOB_ID", "77"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}};
}

Variables Srun() {
  return With(BatchShell(), {{"SLURM_STEP_ID", "0"},
                             {"SLURM_PROCID", "4"},
                             {"SLURM_STEP_NUM_TASKS", "5"},
                             {"SLURM_STEP_NUM_NODES", "1"}});
}

TEST(JobEnvironmentTest, TakesTheLocalRankOfTheSameLauncher) {
  const Variables all = With(Master(), {{"LOCAL_RANK", "0"},
                                        {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                                        {"MPI_LOCALRANKID", "2"},
                                        {"SLURM_LOCALID", "3"}});
  int expected = 0;
  for (const Variables& launcher : {ByHand(), OpenMpi(), Pmi(), Srun()}) {
    EXPECT_EQ(Job(With(all, launcher)).local_rank, expected++);
  }
  EXPECT_THAT(Read(With(ByHand(), {{"LOCAL_RANK", "-1"}})),
              IsInvalid("LOCAL_RANK"));
}

TEST(JobEnvironmentTest, NoLauncherIsNoJob) {
  EXPECT_EQ(Read({}).value(), std::nullopt);
  EXPECT_EQ(Read(BatchShell()).value(), std::nullopt);
  EXPECT_EQ(Read(With(BatchShell(), {{"SLURM_STEP_ID", "4294967290"}})).value(),
            std::nullopt);
}

TEST(JobEnvironmentTest, TakesTheInnermostLauncher) {
  Variables all = With(Master(), Srun());
  EXPECT_THAT(Job(all),
              FieldsAre(GlobalRank(4), 5, "n0", 2950, false, 0, std::nullopt));
  all = With(all, Pmi());
  EXPECT_THAT(Job(all),
              FieldsAre(GlobalRank(3), 5, "n0", 2950, false, 0, std::nullopt));
  all = With(all, OpenMpi());
  EXPECT_THAT(Job(all),
              FieldsAre(GlobalRank(2), 3, "n0", 2950, false, 0, std::nullopt));
  all = With(all, ByHand());
  EXPECT_THAT(Job(all),
              FieldsAre(GlobalRank(1), 2, "n0", 2950, false, 0, std::nullopt));
}

TEST(JobEnvironmentTest, ReadsTorchrunsAgent) {
  EXPECT_THAT(Job(With(ByHand(), {{"TORCHELASTIC_USE_AGENT_STORE", "True"},
                                  {"TORCHELASTIC_RESTART_COUNT", "3"}})),
              FieldsAre(GlobalRank(1), 2, "n0", 2950, true, 3, std::nullopt));
  EXPECT_FALSE(Job(With(ByHand(), {{"TORCHELASTIC_USE_AGENT_STORE", "False"}}))
                   .launcher_serves_store);
}

TEST(JobEnvironmentTest, NamesEveryMissingVariable) {
  EXPECT_THAT(Read({{"RANK", "0"}}),
              IsInvalid("WORLD_SIZE is not set; MASTER_ADDR is not set; "
                        "MASTER_PORT is not set"));
  EXPECT_THAT(Read(Master()),
              IsInvalid("WORLD_SIZE is not set; RANK is not set"));
  EXPECT_THAT(Read(With(Master(), {{"PMI_SIZE", "2"}})),
              IsInvalid("PMI_RANK is not set"));
  EXPECT_THAT(Read(With(BatchShell(), {{"WORLD_SIZE", "8"}})),
              IsInvalid(": RANK is not set"));
}

TEST(JobEnvironmentTest, WorldSizeAloneLeavesTheRanksToALauncherThatAgrees) {
  for (const Variables& launcher : {Srun(), OpenMpi(), With(Pmi(), Master())}) {
    const JobEnvironment plain = Job(launcher);
    const std::string size = std::to_string(plain.world_size);
    EXPECT_THAT(Job(With(launcher, {{"WORLD_SIZE", size}})),
                FieldsAre(plain.rank, plain.world_size, plain.master_addr,
                          plain.master_port, false, 0, std::nullopt));
    for (const std::string other : {"8", "", "many"}) {
      EXPECT_THAT(
          Read(With(launcher, {{"WORLD_SIZE", other}})),
          AllOf(IsInvalid(": RANK is not set, and WORLD_SIZE is '" + other),
                IsInvalid(" is " + size)));
    }
  }
}

TEST(JobEnvironmentTest, NamesEveryMalformedVariable) {
  EXPECT_THAT(
      Read({{"RANK", "2"},
            {"WORLD_SIZE", "2"},
            {"MASTER_ADDR", ""},
            {"MASTER_PORT", "65536"},
            {"TORCHELASTIC_RESTART_COUNT", "x"}}),
      AllOf(IsInvalid("RANK is '2', not an integer from 0 to 1"),
            IsInvalid("MASTER_ADDR is empty"),
            IsInvalid("MASTER_PORT is '65536'"), IsInvalid("COUNT is 'x'")));
  for (const std::string size : {"0", "-1", "2x", "1.5", "4294967298"}) {
    EXPECT_THAT(Read(With(ByHand(), {{"WORLD_SIZE", size}})),
                IsInvalid("WORLD_SIZE is '" + size + "'"));
  }
}

TEST(JobEnvironmentTest, OneHostNeedsNoMaster) {
  for (const Variables& variables :
       {OpenMpi(), Srun(), With(Srun(), Pmi()),
        With(Pmi(), {{"MPI_LOCALNRANKS", "5"}, {"PMI_JOBID", "9"}})}) {
    EXPECT_EQ(Job(variables).master_addr, "127.0.0.1");
    EXPECT_THAT(Job(variables).master_port, AllOf(Ge(1024), Lt(32768)));
  }
  const int port = Job(Srun()).master_port;
  EXPECT_EQ(Job(With(Srun(), {{"SLURM_PROCID", "0"}})).master_port, port);
  EXPECT_NE(Job(With(Srun(), {{"SLURM_STEP_ID", "1"}})).master_port, port);
  EXPECT_NE(Job(With(Srun(), {{"SLURM_JOB_ID", "78"}})).master_port, port);
}

TEST(JobEnvironmentTest, GuessesNothingWithoutProof) {
  for (const Variables& variables :
       {With(OpenMpi(), {{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}),
        With(Srun(), {{"SLURM_STEP_NUM_NODES", "2"}}), Pmi(),
        With(With(Srun(), Pmi()), {{"PMI_SIZE", "10"}})}) {
    EXPECT_THAT(Read(variables),
                IsInvalid("MASTER_ADDR is not set; MASTER_PORT is not set"));
  }
  EXPECT_THAT(Read(With(Pmi(), {{"MPI_LOCALNRANKS", "5"}})),
              IsInvalid("malformed: MASTER_PORT is not set"));
}

TEST(AddressTest, ResolvesInterfacesNamesAndNumbers) {
  for (const char* name : {"lo", "lo,eth9", "localhost", "127.0.0.1"}) {
    EXPECT_EQ(ResolveLocalAddress(name).value(), "127.0.0.1") << name;
  }
  EXPECT_EQ(ResolveLocalAddress("127.0.1.1").value(), "127.0.1.1");
}

TEST(AddressTest, RefusesWhatThisHostCannotOffer) {
  EXPECT_THAT(
      ResolveLocalAddress("nosuch0,lo"),
      AllOf(IsInvalid("no interface 'nosuch0'"), IsInvalid("lo (127.0.0.1)")));
  // An empty label makes the resolver refuse without asking any server.
  EXPECT_THAT(ResolveLocalAddress("no..host"), IsInvalid("'no..host'"));
  // Reserved for documentation, and only ever passed to bind().
  EXPECT_THAT(ResolveLocalAddress("203.0.113.9"),
              IsInvalid("not an address of this host"));
  EXPECT_THAT(ResolveLocalAddress("0.0.0.0"), IsInvalid("wildcard"));
  EXPECT_THAT(ResolveLocalAddress("::"), IsInvalid("wildcard"));
}

TEST(AddressTest, KnowsLoopback) {
  for (const char* yes :
       {"127.0.0.1", "127.0.1.1", "::1", "::ffff:127.0.0.9"}) {
    EXPECT_TRUE(IsLoopback(yes)) << yes;
  }
  for (const char* no : {"128.0.0.1", "10.0.0.127", "::2", "::ffff:10.0.0.1",
                         "127.example", "localhost", ""}) {
    EXPECT_FALSE(IsLoopback(no)) << no;
  }
}

}  // namespace
}  // namespace shardkit
