// The `shardkit` command: finds the subcommand and runs it.

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <new>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/tools/cli/calls/calls.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/command.h"
#include "shardkit/tools/cli/launch/launch.h"

namespace shardkit::cli {
namespace {

constexpr char kVersion[] = "0.1.0";

constexpr const Command* kCommands[] = {
    &kLaunchCommand,  &kInspectCommand, &kConvertCommand,
    &kCompareCommand, &kPlanCommand,    &kCallsCommand,
};

void PrintUsage(std::ostream& out) {
  out << "Usage: shardkit COMMAND [ARGUMENT...]\n"
         "       shardkit --help | --version\n\nCommands:\n";
  for (const Command* command : kCommands) {
    out << "  " << std::left << std::setw(10) << command->name
        << command->summary << "\n";
  }
  out << "\n'shardkit help COMMAND' describes a command.\n";
}

bool AsksForHelp(const Command& command, absl::Span<const std::string> args) {
  return std::any_of(args.begin(), std::find(args.begin(), args.end(), "--"),
                     IsHelp) &&
         (command.passes_help_on == nullptr || !command.passes_help_on(args));
}

int Main(absl::Span<const std::string> args) {
  if (args.empty()) {
    PrintUsage(std::cerr);
    return kExitUsage;
  }
  if (args[0] == "help" && args.size() > 1 && args[1] != "help")
    return Main({args[1], "--help"});
  if (IsHelp(args[0]) || args[0] == "help") {
    PrintUsage(std::cout);
    return kExitSuccess;
  }
  if (args[0] == "--version") {
    std::cout << "shardkit " << kVersion << "\n";
    return kExitSuccess;
  }
  for (const Command* command : kCommands) {
    if (command->name != args[0]) continue;
    args.remove_prefix(1);
    if (AsksForHelp(*command, args)) {
      std::cout << command->usage;
      return kExitSuccess;
    }
    try {
      return command->run(args);
    } catch (const std::bad_alloc&) {
      std::cerr << "shardkit " << command->name << ": out of memory\n";
      return kExitFailure;
    }
  }
  std::vector<std::string> known = {"help", "--help", "--version"};
  for (const Command* command : kCommands) known.emplace_back(command->name);
  std::cerr << "shardkit: unknown command '" << internal::Escape(args[0]) << "'"
            << Suggestion(args[0], known) << "\n";
  PrintUsage(std::cerr);
  return kExitUsage;
}

}  // namespace
}  // namespace shardkit::cli

int main(int argc, char** argv) {
  // `bazel run` starts us elsewhere, but paths are relative to the user's
  // shell.
  const char* directory = std::getenv("BUILD_WORKING_DIRECTORY");
  if (directory != nullptr && chdir(directory) != 0) {
    std::perror(directory);
    return shardkit::cli::kExitFailure;
  }
  return shardkit::cli::Main(std::vector<std::string>(argv + 1, argv + argc));
}
