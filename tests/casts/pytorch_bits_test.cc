// casts.safetensors has the results of Tensor.to in PyTorch 2.14.1, and
// `python generate.py FILE` writes it again. "from.SRC" holds inputs, and
// "SRC.DST" their results.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/tensor/kernels/cast.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit::internal {
namespace {

// PyTorch's NaNs differ between its own code paths, so any NaN will do.
void ExpectPyTorchsBits(const Tensor& actual, const Tensor& expected) {
  const int bytes = BitWidth(expected.dtype()) / 8;
  ASSERT_GE(expected.num_elements(), 256);
  for (int64_t i = 0; i < expected.num_elements(); ++i) {
    uint64_t ours = 0, theirs = 0;
    std::memcpy(&ours, actual.data() + i * bytes, bytes);
    std::memcpy(&theirs, expected.data() + i * bytes, bytes);
    if (std::isnan(ValueOfBits(expected.dtype(), theirs))) {
      ASSERT_TRUE(std::isnan(ValueOfBits(expected.dtype(), ours))) << i;
    } else {
      ASSERT_EQ(ours, theirs) << "at " << i;
    }
  }
}

TEST(PyTorchBitsTest, EveryPairOnEveryInstructionSet) {
  ASSERT_OK_AND_ASSIGN(const SafetensorsFile file,
                       ReadSafetensors("tests/casts/casts.safetensors"));
  for (const DType from : kCastDTypes) {
    const Tensor& in = file.tensors.at(absl::StrCat("from.", DTypeName(from)));
    for (const DType to : kCastDTypes) {
      if (from == to) continue;
      const std::string name =
          absl::StrCat(DTypeName(from), ".", DTypeName(to));
      SCOPED_TRACE(name);
      ExpectPyTorchsBits(ReferenceCast(in, to), file.tensors.at(name));
      for (const InstructionSet set : AvailableInstructionSets()) {
        SCOPED_TRACE(std::string(InstructionSetName(set)));
        const Tensor out = Tensor::Zeros(to, in.shape()).value();
        CastElements(from, in.data(), to, out.data(), in.num_elements(), set);
        ExpectPyTorchsBits(out, file.tensors.at(name));
      }
    }
  }
}

}  // namespace
}  // namespace shardkit::internal
