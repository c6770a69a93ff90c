#include "shardkit/benchmarks/support/bare_gloo.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/time/clock.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/file_store.h"
#include "shardkit/collectives/transport/gloo/link_skeleton.h"

namespace shardkit::benchmarks {

absl::StatusOr<std::shared_ptr<gloo::Context>> ConnectBareGloo(
    const ProcessGroup& group) {
  const bool is_root = group.rank() == GroupRank(0);
  std::string directory =
      std::filesystem::temp_directory_path() / "gloo-XXXXXX";
  if (is_root && mkdtemp(directory.data()) == nullptr) {
    return absl::ErrnoToStatus(errno, directory);
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      auto name, TensorView::Create(directory.data(), DType::kU8,
                                    {static_cast<int64_t>(directory.size())}));
  SHARDKIT_RETURN_IF_ERROR(group.Broadcast(name, GroupRank(0)));
  SHARDKIT_ASSIGN_OR_RETURN(const auto store, OpenFileStore(directory));
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto board,
      internal::LinkSkeleton(*store, "bare/gloo", group.rank().value(),
                             group.size(), "127.0.0.1",
                             absl::Now() + absl::Minutes(10)));
  SHARDKIT_RETURN_IF_ERROR(group.Barrier());
  if (is_root) std::filesystem::remove_all(directory);
  if (board->num_links() + 1 < group.size()) {
    return absl::UnimplementedError(
        "the bare Gloo benchmarks take at most 15 ranks");
  }
  return board->pairs();
}

}  // namespace shardkit::benchmarks
