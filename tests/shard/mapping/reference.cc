#include "shardkit/tests/shard/mapping/reference.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <functional>
#include <iterator>
#include <numeric>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit::reference {
namespace {

struct Element {
  uint64_t bits = 0;
  int source = -1;  // None for padding.
  int64_t index = 0;
};

struct Plain {
  DType dtype;
  Ints shape;
  std::vector<Element> elements;
};

using PlainList = std::vector<Plain>;

int64_t Product(const Ints& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1},
                         std::multiplies<>());
}

const Element& At(const Plain& tensor, const Ints& index) {
  int64_t flat = 0;
  for (size_t d = 0; d < index.size(); ++d) {
    flat = flat * tensor.shape[d] + index[d];
  }
  return tensor.elements.at(flat);
}

template <typename ElementAt>
Plain Tabulate(DType dtype, const Ints& shape, ElementAt element_at) {
  Plain tensor{dtype, shape, {}};
  Ints index(shape.size());
  for (int64_t left = Product(shape); left > 0; --left) {
    tensor.elements.push_back(element_at(index));
    for (size_t d = shape.size(); d-- > 0;) {
      if (++index[d] < shape[d]) break;
      index[d] = 0;
    }
  }
  return tensor;
}

Tensor ToTensor(const Plain& plain) {
  Tensor tensor = Tensor::Empty(plain.dtype, plain.shape).value();
  const size_t size = BitWidth(plain.dtype) / 8;
  for (size_t i = 0; i < plain.elements.size(); ++i) {
    std::memcpy(tensor.data() + i * size, &plain.elements[i].bits, size);
  }
  return tensor;
}

void SetBits(const Tensor& tensor, Plain& plain) {
  plain.dtype = tensor.dtype();
  const size_t size = BitWidth(plain.dtype) / 8;
  for (size_t i = 0; i < plain.elements.size(); ++i) {
    plain.elements[i].bits = 0;
    std::memcpy(&plain.elements[i].bits, tensor.data() + i * size, size);
  }
}

Plain Cast(Plain tensor, DType dtype) {
  if (dtype != tensor.dtype)
    SetBits(ReferenceCast(ToTensor(tensor), dtype), tensor);
  return tensor;
}

Plain Concat(const PlainList& parts, int dim) {
  Ints shape = parts.front().shape;
  shape[dim] = 0;
  for (const Plain& part : parts) shape[dim] += part.shape[dim];
  return Tabulate(parts.front().dtype, shape, [&](Ints index) {
    const Plain* part = parts.data();
    for (; index[dim] >= part->shape[dim]; ++part)
      index[dim] -= part->shape[dim];
    return At(*part, index);
  });
}

// Entries beyond the end are zero.
Plain Window(const Plain& tensor, int dim, int64_t begin, int64_t size) {
  Ints shape = tensor.shape;
  shape[dim] = size;
  return Tabulate(tensor.dtype, shape, [&](Ints index) {
    index[dim] += begin;
    return index[dim] < tensor.shape[dim] ? At(tensor, index) : Element();
  });
}

Plain Permute(const Plain& tensor, const Ints& order) {
  Ints shape;
  for (const int64_t dim : order) shape.push_back(tensor.shape[dim]);
  Ints old(order.size());
  return Tabulate(tensor.dtype, shape, [&](const Ints& index) {
    for (size_t d = 0; d < order.size(); ++d) old[order[d]] = index[d];
    return At(tensor, old);
  });
}

std::string ListOf(const Ints& numbers) {
  return absl::StrCat("[", absl::StrJoin(numbers, ", "), "]");
}

std::string NamesOf(const std::vector<std::string>& names) {
  if (names.empty()) return "[]";
  return absl::StrCat("[\"", absl::StrJoin(names, "\", \""), "\"]");
}

class MappingGenerator {
 public:
  MappingGenerator(uint64_t seed, bool large) : random_(seed), large_(large) {}

  MappingCase Draw(int count) && {
    std::vector<std::string> rules(count);
    for (int i = 0; i < count; ++i) rules[i] = DrawRule(absl::StrCat("r", i));
    AddResult("other", NewSource("other", DrawDType(), DrawShape()));
    case_.json =
        absl::StrCat("{\"rules\": [\n", absl::StrJoin(rules, ",\n"), "]}");
    std::sort(case_.dropped.begin(), case_.dropped.end());
    return std::move(case_);
  }

 private:
  int64_t Below(size_t limit) {
    return static_cast<int64_t>(random_() % limit);
  }
  bool OneIn(int chances) { return Below(chances) == 0; }
  DType DrawFloat() { return kCastDTypes[Below(std::size(kCastDTypes))]; }
  DType DrawDType() {
    return !OneIn(4) ? DrawFloat() : OneIn(2) ? DType::kI64 : DType::kU8;
  }
  static bool IsFloat(DType dtype) {
    return dtype != DType::kI64 && dtype != DType::kU8;
  }

  Ints DrawShape() {
    if (large_) return {12 * (5 + Below(10)), 8 * (10 + Below(15))};
    Ints shape(OneIn(12) ? 0 : 1 + Below(3));
    for (int64_t& size : shape) size = OneIn(40) ? 0 : 1 + Below(12);
    return shape;
  }

  Plain NewSource(const std::string& name, DType dtype, const Ints& shape) {
    Plain tensor{DType::kF64, shape, {}};
    for (int64_t i = 0; i < Product(shape); ++i) {
      const double value =
          std::ldexp(static_cast<double>(random_() >> 11) - 0x1p52,
                     static_cast<int>(Below(12)) - 56);
      Element element{0, static_cast<int>(names_.size()), i};
      std::memcpy(&element.bits, &value, sizeof(value));
      tensor.elements.push_back(element);
    }
    if (IsFloat(dtype)) tensor = Cast(std::move(tensor), dtype);
    tensor.dtype = dtype;
    names_.push_back(name);
    case_.sources[name] = ToTensor(tensor);
    case_.restored[name] = Tensor::Zeros(dtype, shape).value();
    return tensor;
  }

  void AddResult(const std::string& name, const Plain& tensor) {
    case_.results[name] = ToTensor(tensor);
    std::map<DType, Plain> cast_back;
    for (size_t i = 0; i < tensor.elements.size(); ++i) {
      const Element& element = tensor.elements[i];
      if (element.source < 0) continue;
      const Tensor& restored = case_.restored.at(names_[element.source]);
      const DType dtype = restored.dtype();
      if (cast_back.count(dtype) == 0) cast_back[dtype] = Cast(tensor, dtype);
      const size_t size = BitWidth(dtype) / 8;
      std::memcpy(restored.data() + element.index * size,
                  &cast_back[dtype].elements[i].bits, size);
    }
  }

  // Makes lists_, one for each layer and expert, and returns the rule's `from`.
  std::vector<std::string> DrawSources(const std::string& stem, int64_t layers,
                                       int64_t experts) {
    const DType dtype = DrawDType();
    Ints shape = DrawShape();
    const int64_t varying = shape.empty() ? -1 : Below(shape.size());
    lists_.assign(layers * experts, {});
    std::vector<std::string> from;
    for (int64_t part = Below(3); part >= 0; --part) {
      from.push_back(absl::StrCat(stem, ".{n}.p", part, ".{e}"));
      if (varying >= 0 && !large_ && OneIn(2)) shape[varying] = Below(9);
      for (int64_t i = 0; i < layers * experts; ++i) {
        lists_[i].push_back(NewSource(
            absl::StrCat(stem, ".", i / experts, ".p", part, ".", i % experts),
            dtype, shape));
      }
    }
    return from;
  }

  std::string DrawRule(const std::string& stem) {
    const int64_t layers = large_ ? 1 : 1 + Below(2);
    const int64_t experts =
        OneIn(3) ? 1 + Below(!large_ && OneIn(4) ? 12 : 3) : 1;
    const size_t first_source = names_.size();
    const std::vector<std::string> from = DrawSources(stem, layers, experts);
    steps_.clear();
    const int64_t count = Below(7);
    const int64_t stack_at = experts > 1 || OneIn(8) ? Below(count + 1) : -1;
    for (int64_t i = 0; i <= count; ++i) {
      if (i == stack_at) Stack(experts);
      if (i < count) DrawStep();
    }

    std::vector<std::string> to;
    const bool copies = lists_.front().size() == 1 && OneIn(4);
    const size_t names = OneIn(12) ? 0 : copies ? 2 : lists_.front().size();
    for (size_t k = 0; k < names; ++k) {
      to.push_back(absl::StrCat("out.", stem, "_", k, ".{n}"));
      for (int64_t n = 0; n < layers; ++n) {
        const std::string name = absl::StrCat("out.", stem, "_", k, ".", n);
        AddResult(name, lists_[n][copies ? 0 : k]);
        if (copies && k > 0) case_.copies.push_back(name);
      }
    }
    for (size_t i = first_source; to.empty() && i < names_.size(); ++i) {
      case_.dropped.push_back(names_[i]);
      case_.restored.erase(names_[i]);
    }
    return absl::StrCat("{\"from\": ", NamesOf(from), ", \"to\": ", NamesOf(to),
                        ", \"steps\": [", absl::StrJoin(steps_, ", "), "]}");
  }

  void Stack(int64_t experts) {
    steps_.emplace_back(R"({"stack": "e"})");
    std::vector<PlainList> stacked(lists_.size() / experts);
    for (size_t n = 0; n < stacked.size(); ++n) {
      for (size_t k = 0; k < lists_.front().size(); ++k) {
        PlainList slices;
        for (int64_t e = 0; e < experts; ++e) {
          Plain& slice = slices.emplace_back(lists_[n * experts + e][k]);
          slice.shape.insert(slice.shape.begin(), 1);
        }
        stacked[n].push_back(Concat(slices, 0));
      }
    }
    lists_ = std::move(stacked);
  }

  // Records a step, and lets `change` replace each chosen tensor.
  template <typename Change>
  void Apply(const std::string& step, const Ints& chosen, Change change) {
    Record(step, chosen);
    for (PlainList& list : lists_) {
      for (const int64_t i : chosen) list[i] = change(list[i]);
    }
  }

  // The same for a step that makes one list of another.
  template <typename Change>
  void Regroup(const std::string& step, const Ints& chosen, Change change) {
    Record(step, chosen);
    for (PlainList& list : lists_) {
      PlainList taken;
      for (const int64_t i : chosen) taken.push_back(list[i]);
      for (size_t i = chosen.size(); i-- > 0;)
        list.erase(list.begin() + chosen[i]);
      const PlainList made = change(taken);
      list.insert(list.begin() + chosen.front(), made.begin(), made.end());
    }
  }

  void Record(const std::string& step, const Ints& chosen) {
    const bool all = chosen.size() == lists_.front().size();
    steps_.push_back(absl::StrCat(
        "{", step, all ? "" : ", \"only\": " + ListOf(chosen), "}"));
  }

  // Mostly all of the tensors that suit a step, and always number `lead`.
  template <typename Suits>
  Ints Choose(int64_t lead, Suits suits) {
    Ints chosen;
    for (int64_t i = 0; i < static_cast<int64_t>(lists_.front().size()); ++i) {
      if (i == lead || (suits(lists_.front()[i]) && !OneIn(5)))
        chosen.push_back(i);
    }
    return chosen;
  }

  // Each prime factor goes to any dimension, so few of these line up.
  Ints DrawFactors(int64_t count) {
    Ints shape(count == 1 ? Below(3) : 1 + Below(4), 1);
    if (count == 0) shape[Below(shape.size())] = 0;
    for (int64_t prime = 2; count > 1; ++prime) {
      for (; count % prime == 0; count /= prime)
        shape[Below(shape.size())] *= prime;
    }
    return shape;
  }

  // May draw a step that does not apply, and then does nothing.
  void DrawStep() {
    const int64_t lead = Below(lists_.front().size());
    const DType dtype = lists_.front()[lead].dtype;
    const Ints shape = lists_.front()[lead].shape;
    const auto same_ndim = [&](const Plain& t) {
      return t.shape.size() == shape.size();
    };
    const int64_t kind = Below(6);
    if (kind == 0 && IsFloat(dtype)) {
      do {
        const DType to = DrawFloat();
        Apply(absl::StrCat("\"cast\": \"", DTypeName(to), "\""),
              Choose(lead, [](const Plain&) { return true; }),
              [&](const Plain& t) { return Cast(t, to); });
      } while (OneIn(2));
    } else if (kind == 1) {
      const Ints sizes = DrawFactors(Product(shape));
      Ints written = sizes;
      if (!sizes.empty() && Product(sizes) > 0 && OneIn(2))
        written[Below(sizes.size())] = -1;
      Apply("\"reshape\": " + ListOf(written),
            Choose(lead, [&](const Plain& t) { return t.shape == shape; }),
            [&](const Plain& t) { return Plain{t.dtype, sizes, t.elements}; });
    } else if (kind == 2) {
      Ints order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      for (size_t i = order.size(); i > 1; --i)
        std::swap(order[i - 1], order[Below(i)]);
      Apply("\"permute\": " + ListOf(order), Choose(lead, same_ndim),
            [&](const Plain& t) { return Permute(t, order); });
    } else if (!shape.empty()) {
      const int dim = static_cast<int>(Below(shape.size()));
      const int64_t written =
          OneIn(4) ? dim - static_cast<int64_t>(shape.size()) : dim;
      if (kind == 3) {
        DrawPad(Choose(lead, same_ndim), dim, written);
      } else if (kind == 4) {
        DrawSplit(lead, dim, written);
      } else {
        const Ints chosen = Choose(lead, [&](const Plain& t) {
          Ints like = shape;
          if (same_ndim(t)) like[dim] = t.shape[dim];
          return t.dtype == dtype && t.shape == like;
        });
        Regroup(absl::StrCat("\"concat\": ", written), chosen,
                [&](const PlainList& parts) {
                  return PlainList{Concat(parts, dim)};
                });
      }
    }
  }

  void DrawPad(const Ints& chosen, int dim, int64_t written) {
    const int64_t multiple = 1 + Below(large_ ? 2 : 5);
    Apply(absl::StrCat(R"("pad": {"dim": )", written,
                       ", \"multiple\": ", multiple, "}"),
          chosen, [&](const Plain& t) {
            return Window(t, dim, 0,
                          (t.shape[dim] + multiple - 1) / multiple * multiple);
          });
  }

  void DrawSplit(int64_t lead, int dim, int64_t written) {
    const int64_t extent = lists_.front()[lead].shape[dim];
    int64_t sum = 1 + Below(8);
    while (extent % sum != 0) --sum;
    Ints ratio;
    for (int64_t left = sum; left > 0; left -= ratio.back())
      ratio.push_back(1 + Below(left));
    Regroup(absl::StrCat(R"("split": {"dim": )", written,
                         ", \"ratio\": ", ListOf(ratio), "}"),
            {lead}, [&](const PlainList& whole) {
              PlainList parts;
              int64_t begin = 0;
              for (const int64_t share : ratio) {
                parts.push_back(
                    Window(whole.front(), dim, begin, extent / sum * share));
                begin += extent / sum * share;
              }
              return parts;
            });
  }

  std::mt19937_64 random_;
  const bool large_;
  MappingCase case_;
  std::vector<std::string> names_;  // Of the sources, by Element::source.
  // Of the rule that is being drawn.
  std::vector<PlainList> lists_;
  std::vector<std::string> steps_;
};

}  // namespace

MappingCase RandomMapping(uint64_t seed, int rules, bool large) {
  return MappingGenerator(seed, large).Draw(rules);
}

std::map<std::string, TensorType> TypesOf(const TensorDict& tensors) {
  std::map<std::string, TensorType> types;
  for (const auto& [name, tensor] : tensors)
    types[name] = {tensor.dtype(), tensor.shape()};
  return types;
}

}  // namespace shardkit::reference
