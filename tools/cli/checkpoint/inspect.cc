#include <unistd.h>

#include <cstddef>
#include <string>

#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/catalog/discovery.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/tools/cli/checkpoint/commands.h"
#include "shardkit/tools/cli/checkpoint/listing.h"
#include "shardkit/tools/cli/checkpoint/terminal.h"

namespace shardkit::cli {
namespace {

using internal::Catalog;
using internal::StoredShard;

constexpr char kInspectUsage[] =
    R"(Usage: shardkit inspect PATH [OPTION...]

Lists a checkpoint's tensors and plain values, and checks that the shards cover
each tensor exactly. PATH is a file from safetensors or torch.save, a Hugging
Face directory, PyTorch's distributed checkpoint, or a directory of per-rank
files. The exit status is 1 if the checkpoint is not valid. Warnings go to
standard error.

On a terminal, --fold and --metadata are the default.

  --filter=GLOB  list only names that match, as in '*.mlp.*'; may be repeated
  --fold         give repeated layers one row, as in layers.{0..29}.weight
  --no-fold      give each name a row
  --metadata     also list the files' metadata
  --shards       list each shard under its tensor
  --json         print everything as JSON, with every shard
  --verify       also read all the data, and check any checksums
)";

absl::Status Verify(const Catalog& catalog) {
  ProgressBar bar(catalog.total_bytes);
  internal::ShardReader reader(catalog);
  for (const auto* tensors : {&catalog.tensors, &catalog.hidden}) {
    for (const auto& [name, tensor] : *tensors) {
      for (const StoredShard& shard : tensor.shards) {
        // What a stride of zero repeats is read once.
        Box box = shard.box;
        for (size_t dim = 0; dim < shard.strides.size(); ++dim) {
          if (shard.strides[dim] == 0) box.sizes[dim] = 1;
        }
        SHARDKIT_RETURN_IF_ERROR(reader.ForEachSlab(
            name, box, [&](const Box&, const ConstTensorView& slab) {
              bar.Advance(slab.num_bytes());
              return absl::OkStatus();
            }));
      }
    }
  }
  return absl::OkStatus();
}

int RunInspect(absl::Span<const std::string> args) {
  ListingOptions listing;
  bool json = false;
  bool no_fold = false;
  const auto paths = ParseOptions(args, {{"filter", &listing.filters},
                                         {"fold", &listing.fold},
                                         {"no-fold", &no_fold},
                                         {"metadata", &listing.metadata},
                                         {"shards", &listing.shards},
                                         {"json", &json},
                                         {"verify", &listing.verified}});
  if (!paths.ok()) return UsageError(kInspectCommand, paths.status().message());
  if (paths->size() != 1)
    return UsageError(kInspectCommand, "expected one path");
  if (json && (listing.fold || !listing.filters.empty())) {
    return UsageError(
        kInspectCommand,
        "--json lists everything, so it takes no --filter or --fold");
  }
  if (listing.fold && (no_fold || listing.shards))
    return UsageError(kInspectCommand,
                      "--fold cannot go with --no-fold or --shards");
  // A program that reads the listing gets a row for each tensor.
  if (isatty(STDOUT_FILENO) == 1) {
    listing.fold = !no_fold && !listing.shards;
    listing.metadata = true;
  }

  const absl::StatusOr<Catalog> catalog = internal::OpenCatalog(paths->front());
  if (!catalog.ok()) return Failure(kInspectCommand, catalog.status());
  for (const std::string& warning : catalog->warnings)
    Warn(kInspectCommand, warning);
  const absl::Status status =
      listing.verified ? Verify(*catalog) : absl::OkStatus();
  if (!status.ok()) return Failure(kInspectCommand, status);
  return Print(kInspectCommand,
               json ? ListAsJson(*catalog) : ListAsText(*catalog, listing));
}

}  // namespace

const Command kInspectCommand = {"inspect",
                                 "List and check the tensors of a checkpoint",
                                 kInspectUsage, RunInspect};

}  // namespace shardkit::cli
