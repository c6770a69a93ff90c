#include "shardkit/tools/cli/launch/processes.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/descriptor.h"

namespace shardkit::cli {
namespace {

using internal::Descriptor;

// Appends `strings` and the null that ends the list.
void EndList(const std::vector<std::string>& strings,
             std::vector<char*>& list) {
  for (const std::string& text : strings) {
    list.push_back(const_cast<char*>(text.c_str()));
  }
  list.push_back(nullptr);
}

// Runs in the child of a process with threads, so it must not allocate.
// Returns only on failure.
void Execute(const SpawnRequest& program, pid_t parent, char** argv,
             char** variables) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) return;
  const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (setsid() < 0 || nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
      dup2(program.out, STDOUT_FILENO) < 0 ||
      dup2(program.error, STDERR_FILENO) < 0) {
    return;
  }
  sigprocmask(SIG_SETMASK, &program.blocked, nullptr);
  execvpe(argv[0], argv, variables);
}

pid_t ParentOf(const std::filesystem::path& process) {
  std::string line;
  std::getline(std::ifstream(process / "stat"), line, '\0');
  // "PID (NAME) STATE PARENT ...", where the name may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  pid_t parent = 0;
  fields >> state >> parent;
  return parent;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const SpawnRequest& program) {
  std::vector<char*> argv;
  EndList(program.argv, argv);
  std::vector<char*> variables;
  for (char** own = environ; *own != nullptr; ++own) variables.push_back(*own);
  EndList(program.variables, variables);

  const std::string context = absl::StrCat("cannot run ", program.argv[0]);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, context);
  const Descriptor outcome(ends[0]);
  Descriptor report(ends[1]);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return absl::ErrnoToStatus(errno, context);
  if (child == 0) {
    Execute(program, parent, argv.data(), variables.data());
    const int error = errno;
    _exit(write(report.get(), &error, sizeof(error)) < 0 ? 126 : 127);
  }
  report.Reset();
  int error = 0;
  if (read(outcome.get(), &error, sizeof(error)) <= 0) return child;
  waitpid(child, nullptr, 0);
  return absl::ErrnoToStatus(error, context);
}

std::set<pid_t> ListChildren() {
  std::set<pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator it("/proc", error), end;
       !error && it != end; it.increment(error)) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(it->path().filename().string(), &pid) &&
        ParentOf(it->path()) == getpid()) {
      children.insert(pid);
    }
  }
  return children;
}

void KillChildren(std::set<pid_t> spared) {
  std::vector<pid_t> killed;
  do {
    killed.clear();
    for (const pid_t child : ListChildren()) {
      if (spared.count(child) != 0) continue;
      // One that has become another user is beyond our reach.
      if (kill(child, SIGKILL) == 0) killed.push_back(child);
    }
    for (const pid_t child : killed) {
      if (waitpid(child, nullptr, 0) < 0) spared.insert(child);
    }
  } while (!killed.empty());
}

}  // namespace shardkit::cli
