#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_PICKLE_OPCODES_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_PICKLE_OPCODES_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace shardkit::internal {

// The opcodes of a pickle that are read, under Python's names.
enum class Opcode : uint8_t {
  kProto = 0x80,
  kFrame = 0x95,
  kStop = 0x2e,
  kMark = 0x28,
  kPop = 0x30,
  kPopMark = 0x31,
  kBinPut = 0x71,
  kLongBinPut = 0x72,
  kMemoize = 0x94,
  kBinGet = 0x68,
  kLongBinGet = 0x6a,

  kNone = 0x4e,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kInt = 0x49,
  kBinInt1 = 0x4b,
  kBinInt2 = 0x4d,
  kBinInt = 0x4a,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kBinFloat = 0x47,
  kShortBinString = 0x55,
  kBinString = 0x54,
  kShortBinUnicode = 0x8c,
  kBinUnicode = 0x58,
  kBinUnicode8 = 0x8d,
  kShortBinBytes = 0x43,
  kBinBytes = 0x42,
  kBinBytes8 = 0x8e,
  kByteArray8 = 0x96,

  kEmptyTuple = 0x29,
  kEmptyList = 0x5d,
  kEmptyDict = 0x7d,
  kEmptySet = 0x8f,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kTuple = 0x74,
  kFrozenSet = 0x91,
  kAppend = 0x61,
  kAppends = 0x65,
  kSetItem = 0x73,
  kSetItems = 0x75,
  kAddItems = 0x90,

  kGlobal = 0x63,
  kStackGlobal = 0x93,
  kReduce = 0x52,
  kNewObj = 0x81,
  kNewObjEx = 0x92,
  kBuild = 0x62,
  kBinPersId = 0x51,
};

// The rest: those of protocols 0 and 1, extension codes and outside buffers.
inline constexpr absl::string_view kOtherOpcodes =
    "2FLPSVdgilop\x82\x83\x84\x97\x98";

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_PICKLE_OPCODES_H_
