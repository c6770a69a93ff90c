#ifndef SHARDKIT_BASE_REUSABLE_LIST_H_
#define SHARDKIT_BASE_REUSABLE_LIST_H_

#include <cstddef>
#include <vector>

namespace shardkit::internal {

// A list that keeps its elements when it is cleared, so that filling it again
// reuses their memory as well as its own. T has a Clear() that empties it.
template <typename T>
class ReusableList {
 public:
  // Appends an empty element. References to the others become invalid.
  T& Add() {
    if (size_ == items_.size()) {
      items_.emplace_back();
    } else {
      items_[size_].Clear();
    }
    return items_[size_++];
  }

  void Clear() { size_ = 0; }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](size_t index) { return items_[index]; }
  const T& operator[](size_t index) const { return items_[index]; }
  T* begin() { return items_.data(); }
  T* end() { return begin() + size_; }
  const T* begin() const { return items_.data(); }
  const T* end() const { return begin() + size_; }

 private:
  std::vector<T> items_;
  size_t size_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_REUSABLE_LIST_H_
