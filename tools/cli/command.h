#ifndef SHARDKIT_TOOLS_CLI_COMMAND_H_
#define SHARDKIT_TOOLS_CLI_COMMAND_H_

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace shardkit::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// One of the things that `shardkit NAME ...` can do.
struct Command {
  absl::string_view name;
  // One line for the list of commands.
  absl::string_view summary;
  // What `shardkit NAME --help` prints. Its first line is "Usage: ...".
  absl::string_view usage;
  // Takes the arguments after the name, and returns the exit status.
  int (*run)(absl::Span<const std::string> args);
  // If not null, tells whether a "--help" in those is for another program.
  bool (*passes_help_on)(absl::Span<const std::string> args) = nullptr;
};

inline bool IsHelp(const std::string& arg) {
  return arg == "--help" || arg == "-h";
}

// "--name" sets a bool. The other kinds take "--name=VALUE" or "--name VALUE",
// and a vector collects every occurrence.
struct Option {
  absl::string_view name;  // Without the dashes.
  std::variant<bool*, int*, int64_t*, std::string*, std::vector<std::string>*>
      target;
  // If not 0, "-x VALUE" and "-xVALUE" do too, before the first other
  // argument. That one then ends the options, as for mpirun.
  char letter = 0;
};

// As in "; did you mean 'x'?", for the nearest of `known` to a word that is not
// one of them. It is empty if none is near.
std::string Suggestion(absl::string_view typed,
                       absl::Span<const std::string> known);

// Fills the targets of the options that `args` has, and returns the other
// arguments in order. Nothing after "--" is an option. Returns InvalidArgument
// for an unknown option, or a value that is missing or malformed.
absl::StatusOr<std::vector<std::string>> ParseOptions(
    absl::Span<const std::string> args, absl::Span<const Option> options);

// Each explains on standard error, and returns the exit status to end with.
int UsageError(const Command& command, absl::string_view problem);
int Failure(const Command& command, const absl::Status& error);

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_COMMAND_H_
