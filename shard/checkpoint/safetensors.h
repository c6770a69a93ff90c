#ifndef SHARDKIT_SHARD_CHECKPOINT_SAFETENSORS_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAFETENSORS_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/spec/tensor_dict.h"

namespace shardkit {

// Single files exactly as they are, with no process group. One rank's file
// gives its shards and the format's own metadata, unverified: for models, use
// checkpoint.h. Any thread may call these.

struct SafetensorsFile {
  TensorDict tensors;
  std::map<std::string, std::string> metadata;  // The "__metadata__" entry.
};

// Reads a whole file into new, contiguous and aligned tensors. The file is not
// mapped, so changing it afterwards, or meanwhile, cannot crash the process.
//
// Every error names the file, and the tensor if one is at fault:
//  - NotFound, PermissionDenied and the like if it cannot be opened or read.
//  - InvalidArgument if it is something else: a directory, a pipe, a Git LFS
//    pointer, a GGUF file, or one of PyTorch's, which Checkpoint::Open reads.
//  - DataLoss if it is damaged: cut short, with bytes that no tensor or two
//    tensors claim, a repeated name, a shape that contradicts its byte range,
//    or a header that is malformed, over 100,000,000 bytes or over 64 levels
//    deep. The format has no checksum, so a changed element goes unnoticed.
//  - ResourceExhausted if memory runs out.
absl::StatusOr<SafetensorsFile> ReadSafetensors(const std::string& path);

// Writes tensors of any strides, on any device. Tensors that share memory are
// each written in full, and equal arguments give equal bytes. Safetensors 0.7
// refuses any file that has a tensor of F8_E4M3FNUZ or F8_E5M2FNUZ.
//
// The write is atomic and durable: whatever happens, `path` holds its old
// contents or all of the new. A symbolic link at `path` is replaced, not
// followed. A killed process may leave a "shardkit-*.tmp" file beside it, which
// the next write to `path` removes, unless it writes fewer bytes than a listing
// of a very large directory would read.
//
// On a file system with no rename, a new file is written at `path` itself, from
// start to end. If the process is killed, no reader opens what it leaves, and
// the next write removes it. To replace a file there is FailedPrecondition.
//
// Returns InvalidArgument for a C128 tensor, which the format lacks, a tensor
// named "__metadata__", text that is not UTF-8, or a `path` that is a
// directory, device or pipe. Returns ResourceExhausted if memory runs out.
absl::Status WriteSafetensors(
    const std::string& path, const TensorDict& tensors,
    const std::map<std::string, std::string>& metadata = {});

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAFETENSORS_H_
