#include "shardkit/shard/checkpoint/saving/own_files.h"

#include <cstddef>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::internal {
namespace {

absl::Status AboutFile(const std::string& name, const absl::Status& status) {
  return status.ok() ? status : Annotate(status, "file ", Quote(name));
}

}  // namespace

void OwnFiles::Add(const std::string& name, FilePlan plan, bool gathered) {
  File& file = files_[name];
  file.plan = std::move(plan);
  file.gathered = gathered;
}

void OwnFiles::SetDirectory(std::string directory, bool hash_first) {
  directory_ = std::move(directory);
  for (auto& [name, file] : files_) file.plan.hash_first = hash_first;
}

absl::Status OwnFiles::Begin(const std::string& name, File& file) {
  if (file.writer) return absl::OkStatus();
  SHARDKIT_ASSIGN_OR_RETURN(FileWriter writer,
                            FileWriter::Create(directory_ + name, file.plan));
  file.writer.emplace(std::move(writer));
  if (file.gathered || !file.plan.hash_first) return absl::OkStatus();
  SHARDKIT_RETURN_IF_ERROR(AppendHeld(file));
  return file.writer->EndHashing();
}

absl::Status OwnFiles::AppendHeld(File& file) const {
  return AppendShards(*file.writer, file.plan,
                      [&](const std::string& name, const Box& box, Sink sink) {
                        return source_.ReadHeldBox(name, box, sink);
                      });
}

absl::Status OwnFiles::Finish(const std::string& name, File& file) {
  SHARDKIT_ASSIGN_OR_RETURN(written_[name], file.writer->Commit());
  file.writer.reset();
  return absl::OkStatus();
}

absl::Status OwnFiles::Append(const GatherRounds::Turn& turn,
                              absl::Span<const TensorView> slabs,
                              bool hashing) {
  const std::string& name = *turn.file;
  const auto append = [&]() -> absl::Status {
    File& file = files_.at(name);
    SHARDKIT_RETURN_IF_ERROR(Begin(name, file));
    for (size_t i = 0; i < turn.slabs.size(); ++i) {
      SHARDKIT_RETURN_IF_ERROR(file.writer->Append(slabs[i]));
      if (turn.slabs[i].ends_shard) file.writer->EndShard();
    }
    if (!turn.ends_file) return absl::OkStatus();
    return hashing ? file.writer->EndHashing() : Finish(name, file);
  };
  return AboutFile(name, append());
}

absl::Status OwnFiles::BeginHeld() {
  int begun = 0;
  for (auto& [name, file] : files_) {
    if (file.gathered || ++begun > SavePlan::kMaxFilesPerRank) continue;
    SHARDKIT_RETURN_IF_ERROR(AboutFile(name, Begin(name, file)));
  }
  return absl::OkStatus();
}

absl::Status OwnFiles::WriteHeld() {
  const auto write = [&](const std::string& name, File& file) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(Begin(name, file));
    SHARDKIT_RETURN_IF_ERROR(AppendHeld(file));
    return Finish(name, file);
  };
  // Backwards, so that a file which BeginHeld has made is the last to be whole.
  for (auto file = files_.rbegin(); file != files_.rend(); ++file) {
    if (file->second.gathered) continue;
    SHARDKIT_RETURN_IF_ERROR(
        AboutFile(file->first, write(file->first, file->second)));
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
