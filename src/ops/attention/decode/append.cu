#include "ops/attention/decode/append.h"
#include "ops/attention/heads.h"
#include "ops/attention/mask.h"
#include "ops/steps.cuh"
#include "ridgeline/error.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

namespace ridgeline::ops::attention::decode {
namespace {

template <class T>
struct Rows {
  T* data;
  std::int64_t batch_stride;
  std::int64_t head_stride;

  static Rows of(const std::optional<TensorView>& view) {
    return view ? Rows{static_cast<T*>(view->data()), view->strides()[0], view->strides()[1]} : Rows{};
  }
  RIDGELINE_HOST_DEVICE T* at(int batch, int head) const {
    return data + (batch * batch_stride) + (head * head_stride);
  }
};

template <class T>
struct Part {
  Rows<T> x, out, cos, sin;
  const T* weight;
  std::int64_t row_stride;
  int heads, dim, capacity, turned;  // columns
  float eps, weight_offset;
  bool interleaved, own_angles;
};

// An item is one head of one sequence. All its loads come first, since their latency is the whole cost.
template <class T>
struct Append {
  Part<T> parts[3];
  const int* count;
  int first;
  int batch;

  RIDGELINE_HOST_DEVICE int heads() const { return parts[0].heads + parts[1].heads + parts[2].heads; }
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return batch * heads(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const int sequence = static_cast<int>(item) / heads();
    int head = static_cast<int>(item) % heads();
    const int index = (head >= parts[0].heads ? 1 : 0) + (head >= parts[0].heads + parts[1].heads ? 1 : 0);
    head -= (index > 0 ? parts[0].heads : 0) + (index > 1 ? parts[1].heads : 0);
    const Part<T>& part = parts[index];
    const int row = index == 0 ? 0 : *count - first;

    const int pairs = part.turned / 2;
    const auto leads = [&](int column) { return part.interleaved ? column % 2 == 0 : column < pairs; };
    constexpr int kColumns = kMaxDim / Lanes::kCount;
    struct {
      T own, other, own_weight, other_weight, cos, sin;
    } values[kColumns] = {};
    for (int i = 0; i < kColumns; ++i) {
      const int column = (i * Lanes::kCount) + lanes.index;
      const int other = column + ((leads(column) ? 1 : -1) * (part.interleaved ? 1 : pairs));
      const int pair = part.interleaved ? column / 2 : column - (leads(column) ? 0 : pairs);
      if (column < part.dim) values[i].own = part.x.at(sequence, head)[column];
      if (column < part.dim && part.weight != nullptr) values[i].own_weight = part.weight[column];
      if (column < part.turned) values[i].other = part.x.at(sequence, head)[other];
      if (column < part.turned && part.weight != nullptr) values[i].other_weight = part.weight[other];
      if (column < part.turned) values[i].cos = part.cos.at(sequence, head)[part.own_angles ? column : pair];
      if (column < part.turned) values[i].sin = part.sin.at(sequence, head)[part.own_angles ? column : pair];
    }

    float squares = 0;
    for (const auto& value : values) squares += static_cast<float>(value.own) * static_cast<float>(value.own);
    const float scale =
        part.weight == nullptr
            ? 1
            : inverse_sqrt((lanes.sum(squares) * quick_reciprocal(static_cast<float>(part.dim))) + part.eps);
    const float offset = part.weight == nullptr ? 1 : part.weight_offset;
    const auto normed = [&](T x, T weight) {
      return static_cast<float>(x) * scale * (static_cast<float>(weight) + offset);
    };
    for (int i = 0; i < kColumns; ++i) {
      const int column = (i * Lanes::kCount) + lanes.index;
      const auto& [own, other, own_weight, other_weight, cos, sin] = values[i];
      float result = normed(own, own_weight);
      if (column < part.turned)
        result = (result * static_cast<float>(cos)) +
                 (normed(other, other_weight) * static_cast<float>(sin) * (leads(column) ? -1.0F : 1.0F));
      if (column < part.dim && row >= 0 && row < part.capacity)
        part.out.at(sequence, head)[(row * part.row_stride) + column] = result;
    }
  }
};

void check(const NewHeads& heads, const TensorView& like, Device device) {
  const auto& [out, x, weight, eps, weight_offset, cos, sin, interleaved, rotary_dim] = heads;
  const auto fits = [&](const std::optional<TensorView>& view, const Dims& shape) {
    return !view || (view->shape() == shape && view->dtype() == like.dtype() && view->strides()[-1] == 1);
  };
  bool valid = is_half(like.dtype()) && x.rank() == 3 && out.rank() == 4 && cos.has_value() == sin.has_value() &&
               (!cos || cos->rank() == 3);
  if (valid) {
    const std::int64_t batch = like.shape()[0], count = x.shape()[1], dim = x.shape()[2];
    const std::int64_t angles = cos ? cos->shape()[2] : 0;
    valid = batch * count <= 1 << 24 && dim <= kMaxDim && out.shape()[2] <= kMaxLength &&
            fits(x, {batch, count, dim}) && fits(out, {batch, count, out.shape()[2], dim}) && fits(weight, {dim}) &&
            fits(cos, {batch, count, angles}) && fits(sin, {batch, count, angles}) && rotary_dim <= dim &&
            rotary_dim % 2 == 0 && (rotary_dim == angles || rotary_dim == 2 * angles);
  }
  if (!valid)
    fail<InvalidArgument>("append: the heads ", x.shape(), " do not fit their cache ", out.shape(),
                          ", weight or tables");
  check_memory("append", device, {{"out", out}}, {{"x", x}, {"weight", weight}, {"cos", cos}, {"sin", sin}});
}

template <class T>
Part<T> part_of(const NewHeads& heads) {
  const Dims& shape = heads.out.shape();
  return {Rows<T>::of(heads.x),
          Rows<T>::of(heads.out),
          Rows<T>::of(heads.cos),
          Rows<T>::of(heads.sin),
          heads.weight ? static_cast<const T*>(heads.weight->data()) : nullptr,
          heads.out.strides()[2],
          static_cast<int>(shape[1]),
          static_cast<int>(shape[3]),
          static_cast<int>(shape[2]),
          static_cast<int>(heads.rotary_dim),
          heads.eps,
          heads.weight_offset,
          heads.interleaved,
          heads.cos && heads.cos->shape()[2] == heads.rotary_dim};
}

}  // namespace

void append(const Context& context, const std::optional<NewHeads>& q, const NewHeads& k, const NewHeads& v,
            const TensorView& count, int first) {
  check(k, k.x, context.device);
  check(v, k.x, context.device);
  if (q) check(*q, k.x, context.device);
  if (count.dtype() != DType::int32 || count.element_count() != 1)
    fail<InvalidArgument>("append: count must be one integer");
  check_memory("append", context.device, {}, {{"count", count}});
  const gpu::DeviceGuard guard(context.device);
  const auto run = [&]<class T>(T) {
    const Append<T> step{{q ? part_of<T>(*q) : Part<T>{}, part_of<T>(k), part_of<T>(v)},
                         static_cast<const int*>(count.data()),
                         first,
                         static_cast<int>(k.x.shape()[0])};
    run_or_launch(step, 1, context);
  };
  k.x.dtype() == DType::fp16 ? run(__half{}) : run(__nv_bfloat16{});
}

}  // namespace ridgeline::ops::attention::decode
