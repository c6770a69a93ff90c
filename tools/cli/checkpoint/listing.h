#ifndef SHARDKIT_TOOLS_CLI_CHECKPOINT_LISTING_H_
#define SHARDKIT_TOOLS_CLI_CHECKPOINT_LISTING_H_

// What `inspect` prints of a checkpoint.

#include <string>
#include <vector>

#include "shardkit/shard/checkpoint/catalog/catalog.h"

namespace shardkit::cli {

struct ListingOptions {
  std::vector<std::string> filters;  // Globs. With none, every name is listed.
  bool fold = false;                 // Not together with `shards`.
  bool shards = false;
  bool metadata = false;
  bool verified = false;  // Whether the data has been checked.
};

std::string ListAsText(const internal::Catalog& catalog,
                       const ListingOptions& options);

// Leaves nothing out.
std::string ListAsJson(const internal::Catalog& catalog);

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CHECKPOINT_LISTING_H_
