#include "shardkit/tensor/dlpack.h"

#include <cstdint>
#include <limits>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using ::testing::ElementsAre;

// Plays another library that exports a 2 by 3 matrix.
class DLPackTest : public testing::Test {
 protected:
  // Imports a changed copy of the tensor, which must stay the caller's.
  template <typename Change>
  void ExpectRefused(const std::string& text, Change change) {
    DLManagedTensor changed = managed_;
    change(changed.dl_tensor);
    EXPECT_THAT(FromDLPack(&changed), IsInvalid(text));
    EXPECT_EQ(deletions_, 0);
  }

  float data_[7] = {0, 1, 2, 3, 4, 5, 6};
  int64_t shape_[2] = {2, 3};
  int deletions_ = 0;
  DLManagedTensor managed_ = {
      {data_, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape_, nullptr, 0},
      &deletions_,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  DLTensor& dl_ = managed_.dl_tensor;
};

TEST_F(DLPackTest, ImportOwnsTheTensor) {
  dl_.byte_offset = sizeof(float);
  Tensor row = FromDLPack(&managed_).value().Narrow(0, 1, 1).value();
  EXPECT_EQ(row.ToString(), "F32[1, 3] {{4, 5, 6}}");
  EXPECT_EQ(deletions_, 0);
  row = Tensor();
  EXPECT_EQ(deletions_, 1);
}

TEST_F(DLPackTest, ImportsStridesScalarsAndNoDeleter) {
  managed_.deleter = nullptr;
  int64_t strides[] = {-3, 2};
  shape_[0] = 1;
  dl_.strides = strides;
  EXPECT_EQ(FromDLPack(&managed_).value().ToString(), "F32[1, 3] {{0, 2, 4}}");
  dl_.ndim = 0;
  dl_.shape = dl_.strides = nullptr;
  EXPECT_EQ(FromDLPack(&managed_).value().ToString(), "F32[] 0");
}

TEST_F(DLPackTest, ARefusedTensorStaysTheCallers) {
  int64_t backwards[] = {3, -1};
  ExpectRefused("negative stride", [&](DLTensor& t) { t.strides = backwards; });
  ExpectRefused("4 lanes", [](DLTensor& t) { t.dtype.lanes = 4; });
  ExpectRefused("code 2 with 24 bits", [](DLTensor& t) { t.dtype.bits = 24; });
  ExpectRefused("code 3", [](DLTensor& t) { t.dtype.code = kDLOpaqueHandle; });
  ExpectRefused("device type 7",
                [](DLTensor& t) { t.device = {kDLVulkan, 0}; });
  ExpectRefused("cuda:-1", [](DLTensor& t) { t.device = {kDLCUDA, -1}; });
  ExpectRefused("-1 dimensions", [](DLTensor& t) { t.ndim = -1; });
  ExpectRefused("shape is null", [](DLTensor& t) { t.shape = nullptr; });
  ExpectRefused("data is null", [](DLTensor& t) { t.data = nullptr; });
  ExpectRefused("byte offset", [](DLTensor& t) {
    t.byte_offset = std::numeric_limits<uint64_t>::max();
  });
  EXPECT_THAT(FromDLPack(nullptr), IsInvalid("null"));
}

TEST_F(DLPackTest, ExportKeepsTheDataAlive) {
  DLManagedTensor* const exported =
      ToDLPack(FromDLPack(&managed_).value().Transpose(0, 1).value()).value();
  const DLTensor& out = exported->dl_tensor;
  EXPECT_EQ(out.data, data_);
  EXPECT_EQ(out.device.device_type, kDLCPU);
  EXPECT_EQ(out.dtype.code, kDLFloat);
  EXPECT_THAT(absl::MakeSpan(out.shape, out.ndim), ElementsAre(3, 2));
  EXPECT_THAT(absl::MakeSpan(out.strides, out.ndim), ElementsAre(1, 3));
  EXPECT_EQ(deletions_, 0);
  exported->deleter(exported);
  EXPECT_EQ(deletions_, 1);
}

TEST_F(DLPackTest, EveryDTypeRoundTrips) {
  for (DType dtype : AllDTypes()) {
    for (int64_t rows : {0, 2}) {
      const Tensor tensor = Tensor::Zeros(dtype, {rows, 4}).value();
      ASSERT_OK_AND_ASSIGN(const Tensor back,
                           FromDLPack(ToDLPack(tensor).value()));
      EXPECT_EQ(back.dtype(), dtype);
      EXPECT_EQ(back.shape(), tensor.shape());
      EXPECT_EQ(back.data(), rows > 0 ? tensor.data() : nullptr);
    }
  }
}

TEST_F(DLPackTest, MapsDevices) {
  const auto export_on = [&](const char* device) {
    return ToDLPack(
        Tensor::Borrow(TensorView::Create(data_, DType::kF32, {7}, {},
                                          Device::Parse(device).value())
                           .value()));
  };
  for (const char* device : {"cpu", "cuda:3", "hip:1"}) {
    EXPECT_EQ(FromDLPack(export_on(device).value()).value().device().ToString(),
              device);
  }
  EXPECT_THAT(export_on("cuda"), IsInvalid("with an index"));
  EXPECT_THAT(export_on("meta"), IsInvalid("on meta"));
  dl_.device = {kDLCUDAHost, 0};
  EXPECT_EQ(ViewFromDLPack(dl_).value().device(), Device());
}

TEST_F(DLPackTest, ImportsPairsOfF4AsALastDimensionTwiceAsLong) {
  dl_.dtype = {17, 4, 2};
  const auto imported = [&] {
    const TensorView view = ViewFromDLPack(dl_).value();
    EXPECT_EQ(view.dtype(), DType::kF4);
    return view.shape().ToString() + DimsToString(view.strides());
  };
  EXPECT_EQ(imported(), "[2, 6][6, 1]");
  int64_t strides[] = {5, 1};
  dl_.strides = strides;
  EXPECT_EQ(imported(), "[2, 6][10, 1]");
  strides[1] = 2;
  ExpectRefused("expected 1 for the last", [](DLTensor&) {});
  shape_[1] = 1;
  EXPECT_EQ(imported(), "[2, 2][10, 1]");
  strides[0] = std::numeric_limits<int64_t>::max();
  ExpectRefused("overflows", [](DLTensor&) {});
  ExpectRefused("4 lanes", [](DLTensor& t) { t.dtype.lanes = 4; });
  ExpectRefused("2 lanes", [](DLTensor& t) { t.dtype = {kDLFloat, 32, 2}; });
  dl_.ndim = 0;
  EXPECT_EQ(imported(), "[2][1]");
}

// DLManagedTensorVersioned as DLPack 1.x lays it out, for any installed header.
struct DLPackOne {
  DLManagedTensorVersioned* get() {
    return reinterpret_cast<DLManagedTensorVersioned*>(this);
  }
  static DLPackOne* Of(DLManagedTensorVersioned* managed) {
    return reinterpret_cast<DLPackOne*>(managed);
  }

  uint32_t version[2];
  void* context;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor tensor;
};

class VersionedDLPackTest : public DLPackTest {
 protected:
  DLPackOne versioned_ = {{1, 9},
                          &deletions_,
                          [](DLManagedTensorVersioned* self) {
                            ++*static_cast<int*>(DLPackOne::Of(self)->context);
                          },
                          0,
                          dl_};
};

TEST_F(VersionedDLPackTest, ImportOwnsTheTensor) {
  versioned_.flags = 2;  // The producer made a copy, which changes nothing.
  Tensor tensor = FromDLPackVersioned(versioned_.get()).value();
  EXPECT_EQ(tensor.ToString(), "F32[2, 3] {{0, 1, 2}, {3, 4, 5}}");
  EXPECT_EQ(deletions_, 0);
  tensor = Tensor();
  EXPECT_EQ(deletions_, 1);
  versioned_.deleter = nullptr;
  EXPECT_OK(FromDLPackVersioned(versioned_.get()));
}

TEST_F(VersionedDLPackTest, AReadOnlyTensorCanOnlyBeViewed) {
  versioned_.flags = 1;
  EXPECT_THAT(FromDLPackVersioned(versioned_.get()), IsInvalid("read-only"));
  EXPECT_EQ(ViewFromDLPackVersioned(versioned_.get()).value().data(),
            static_cast<void*>(data_));
  EXPECT_EQ(deletions_, 0);
}

TEST_F(VersionedDLPackTest, RefusesOtherVersionsAndPaddedElements) {
  const auto expect_refused = [&](DLManagedTensorVersioned* managed,
                                  const std::string& text) {
    EXPECT_THAT(FromDLPackVersioned(managed), IsInvalid(text));
    EXPECT_THAT(ViewFromDLPackVersioned(managed), IsInvalid(text));
  };
  expect_refused(nullptr, "null");
  versioned_.flags = 4;
  EXPECT_OK(ViewFromDLPackVersioned(versioned_.get()));
  versioned_.tensor.dtype = {17, 4, 1};
  expect_refused(versioned_.get(), "padded");
  versioned_.version[0] = 2;
  expect_refused(versioned_.get(), "version 2.9");
  EXPECT_EQ(deletions_, 0);
}

TEST_F(VersionedDLPackTest, ExportsF4AsPairsWherePyTorchCanTakeIt) {
  const Tensor whole = Tensor::Zeros(DType::kF4, {2, 6}).value();
  DLPackOne* out =
      DLPackOne::Of(ToDLPackVersioned(whole.Narrow(1, 2, 4).value()).value());
  EXPECT_THAT(out->version, ElementsAre(1, 1));
  EXPECT_EQ(out->flags, 0U);
  EXPECT_EQ(out->tensor.dtype.lanes, 2);
  EXPECT_THAT(absl::MakeSpan(out->tensor.shape, 2), ElementsAre(2, 2));
  EXPECT_THAT(absl::MakeSpan(out->tensor.strides, 2), ElementsAre(3, 1));
  out->deleter(out->get());
  out = DLPackOne::Of(ToDLPackVersioned(whole.Reshape({4, 3}).value()).value());
  EXPECT_EQ(out->tensor.dtype.lanes, 1);
  out->deleter(out->get());
}

TEST_F(VersionedDLPackTest, EveryDTypeRoundTrips) {
  for (DType dtype : AllDTypes()) {
    for (const Dims& shape : {Dims{2, 4}, Dims{4, 3}, Dims{0, 4}, Dims{4, 0}}) {
      const Tensor tensor = Tensor::Zeros(dtype, shape).value();
      ASSERT_OK_AND_ASSIGN(
          const Tensor back,
          FromDLPackVersioned(ToDLPackVersioned(tensor).value()));
      EXPECT_EQ(back.ToString(), tensor.ToString());
      EXPECT_TRUE(back.is_contiguous());
    }
  }
}

}  // namespace
}  // namespace shardkit
