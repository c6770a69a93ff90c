#include "shardkit/shard/checkpoint/write/file_copier.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <map>

#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/read/block_reader.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kMaxFilesAtOnce = 256;

// What the open files' buffers take in all.
constexpr int64_t kCopierBufferBytes = 16 << 20;

// An open file also holds an unfinished block, until its checksum is taken.
constexpr int64_t kUnfinishedBlockBytes = 128 << 20;

int64_t FilesAtOnce(int64_t block_bytes) {
  int64_t files =
      std::min(kMaxFilesAtOnce,
               kUnfinishedBlockBytes / std::max<int64_t>(block_bytes, 1));
  // Each takes two descriptors. At least half are left to the rest of the
  // program, and always enough for the input's files and a few more.
  constexpr int64_t kLeftAlone = BlockReader::kMaxOpenFiles + 16;
  if (rlimit limit = {}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    const auto pairs = static_cast<int64_t>(limit.rlim_cur / 2);
    files = std::min({files, pairs / 2, pairs - kLeftAlone / 2});
  }
  return std::max<int64_t>(files, 1);
}

}  // namespace

absl::Status FileCopier::Queue(std::string path, FilePlan plan,
                               Manifest::File& written) {
  const int64_t limit = FilesAtOnce(plan.block_bytes);
  queue_.push_back({std::move(path), std::move(plan), &written});
  return static_cast<int64_t>(queue_.size()) < limit ? absl::OkStatus()
                                                     : Flush();
}

absl::Status FileCopier::Flush() {
  const std::vector<QueuedFile> files = std::exchange(queue_, {});
  std::vector<FileWriter> writers;
  writers.reserve(files.size());
  // The files that have each tensor, in the order in which all files store
  // them.
  std::map<SafetensorsEntry, std::vector<size_t>, StoredBefore> files_of;
  for (size_t i = 0; i < files.size(); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(
        FileWriter writer,
        FileWriter::Create(
            files[i].path, files[i].plan,
            kCopierBufferBytes / static_cast<int64_t>(files.size())));
    for (const SafetensorsEntry& entry : writer.entries()) {
      files_of[entry].push_back(i);
    }
    writers.push_back(std::move(writer));
  }

  const auto pass = [&](bool writes) -> absl::Status {
    for (const auto& tensor : files_of) {
      const std::string& name = tensor.first.name;
      const std::vector<size_t>& holders = tensor.second;
      std::vector<Box> boxes;
      boxes.reserve(holders.size());
      for (const size_t i : holders) {
        boxes.push_back(files[i].plan.shards.at(name).box);
      }
      SHARDKIT_RETURN_IF_ERROR(reader_->ForEachSlab(
          name, boxes,
          [&](size_t box, const Box&, const ConstTensorView& data) {
            SHARDKIT_RETURN_IF_ERROR(writers[holders[box]].Append(data));
            if (writes && progress_) progress_(data.num_bytes());
            return absl::OkStatus();
          },
          {reader_->SlabBytesOf(name)}));
      for (const size_t i : holders) writers[i].EndShard();
    }
    return absl::OkStatus();
  };
  if (!files.empty() && files.front().plan.hash_first) {
    SHARDKIT_RETURN_IF_ERROR(pass(/*writes=*/false));
    for (FileWriter& writer : writers)
      SHARDKIT_RETURN_IF_ERROR(writer.EndHashing());
  }
  SHARDKIT_RETURN_IF_ERROR(pass(/*writes=*/true));

  for (size_t i = 0; i < files.size(); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(*files[i].written, writers[i].Commit());
  }
  return absl::OkStatus();
}

absl::StatusOr<Manifest::File> FileCopier::Write(std::string path,
                                                 FilePlan plan) {
  Manifest::File written;
  SHARDKIT_RETURN_IF_ERROR(Queue(std::move(path), std::move(plan), written));
  SHARDKIT_RETURN_IF_ERROR(Flush());
  return written;
}

}  // namespace shardkit::internal
