#ifndef SHARDKIT_TOOLS_CLI_CHECKPOINT_FOLDING_H_
#define SHARDKIT_TOOLS_CLI_CHECKPOINT_FOLDING_H_

#include <cstdint>
#include <string>
#include <vector>

namespace shardkit::cli {

// A row of a listing, which stands for one name or for several.
struct ListedRow {
  std::string name;
  std::vector<std::string> cells;  // What else is shown of it.
  int64_t count = 1;
  int64_t bytes = 0;  // Of all that it stands for.
};

// Joins rows that have equal cells, and whose names differ only in numbers
// between dots: "layers.{0..2,5}.experts.{0..63}.w". A row stands for every
// combination of its numbers, and takes the place of the first of its members.
// Only a name's first four numbers fold.
std::vector<ListedRow> FoldRows(std::vector<ListedRow> rows);

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CHECKPOINT_FOLDING_H_
