#include "invocation.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/overlap.h"
#include "runtime/text.h"

namespace ridgeline::python {
namespace {

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_on_type(const Parts&... parts) {
  throw nb::type_error(concat(parts...).c_str());
}

std::string attribute_text(nb::handle array, const char* name) {
  const nb::object value = array.attr(name);
  return nb::str(nb::handle(value)).c_str();
}

// The broadcast dimensions, then the others by falling stride, and then the last.
Dims order_of(const Dims& strides) {
  std::array<std::int64_t, Dims::kMaxRank> storage{};
  const std::span order(storage.data(), strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.end(), {}, [&](std::int64_t i) {
    const std::int64_t stride = strides[static_cast<int>(i)];
    return std::tuple(i == strides.size() - 1, stride != 0, -std::abs(stride), i);
  });
  return Dims(order);
}

}  // namespace

std::optional<std::string>& kernel_trace() {
  static std::optional<std::string> trace;
  return trace;
}

Invocation::Invocation(const char* op, nb::handle first, std::string_view backend)
    : op_(op), python_family_(Family::of(first)), family_(*nb::inst_ptr<Family>(python_family_)), first_array_(first) {
  constexpr std::string_view kInvariant = "+invariant";
  context_.batch_invariant = backend.ends_with(kInvariant);
  if (context_.batch_invariant) backend.remove_suffix(kInvariant.size());
  const std::optional<Backend> named = backend_named(backend);
  if (!named) fail<InvalidArgument>(op, ": there is no back end '", backend, "'");
  context_.backend = *named;
  context_.allocator = this;
}

Invocation::Described Invocation::describe(const char* name, nb::handle array) {
  Described described;
  try {
    if (family_.table != nullptr) {
      if (family_.table->dltensor_from_py_object_no_sync(array.ptr(), &described.tensor) != 0) throw nb::python_error();
      return described;
    }
    PyObject* const capsule = kept_.emplace_back(python_family_.attr("export")(array)).ptr();
    if (PyCapsule_IsValid(capsule, "dltensor") != 0) {
      return {*static_cast<const DLTensor*>(PyCapsule_GetPointer(capsule, "dltensor"))};
    }
    const auto* versioned =
        static_cast<const DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (versioned == nullptr) throw nb::python_error();
    return {versioned->dl_tensor, (versioned->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_BufferError) && !error.matches(PyExc_RuntimeError)) throw;
    python_family_.attr("explain")(op_, name, array);
    const std::string reason = nb::str(error.value()).c_str();
    fail_on_type(op_, ": ", name, " is not a plain strided array: ", reason.substr(0, reason.find('\n')));
  }
}

void Invocation::require_device(const char* name, nb::handle array, DLDevice place) {
  Device device = cpu_device();
  if (place.device_type == kDLCUDA || place.device_type == kDLCUDAManaged) {
    device = cuda_device(place.device_id);
  } else if (place.device_type != kDLCPU && place.device_type != kDLCUDAHost) {
    fail<InvalidArgument>(op_, ": ", name, " is on ", attribute_text(array, "device"), "; use cpu or cuda");
  }
  if (first_name_ == nullptr) {
    first_name_ = name;
    context_.device = device;
  } else if (device != context_.device) {
    fail<InvalidArgument>(op_, ": ", first_name_, " is on ", context_.device, " but ", name, " is on ", device,
                          "; all tensors must be on one device");
  }
}

TensorView Invocation::view(const char* name, nb::handle array) {
  const TensorView viewed = view(name, array, Also::nothing);
  if (array.is(first_array_)) first_view_ = viewed;
  return viewed;
}

TensorView Invocation::view_of_out(nb::handle array) {
  const std::size_t copies = copies_.size();
  const TensorView viewed = view("out", array);
  if (copies_.size() != copies) fail<InvalidArgument>(op_, ": out's elements are not aligned, so it cannot be written");
  return viewed;
}

TensorView Invocation::view(const char* name, nb::handle array, Also also) {
  if (PyObject_TypeCheck(array.ptr(), reinterpret_cast<PyTypeObject*>(family_.array_type.ptr())) == 0) {
    fail_on_type(op_, ": ", name, " has type ", nb::inst_name(array).c_str(), ", not ",
                 nb::type_name(family_.array_type).c_str());
  }
  auto [tensor, writable] = describe(name, array);
  const bool wide = also == Also::int64 && is_same(tensor.dtype, {kDLInt, 64, 1});
  if (wide) tensor.dtype.bits = 32;
  if (also == Also::boolean && is_same(tensor.dtype, {kDLBool, 8, 1})) tensor.dtype.code = kDLUInt;
  require_device(name, array, tensor.device);
  const auto* const type = std::ranges::find_if(
      kDLPackTypes, [given = tensor.dtype](const auto& one) { return is_same(one.second, given); });
  if (type == kDLPackTypes.end()) {
    fail_on_type(op_, ": ", name, " is ", attribute_text(array, "dtype"), ", which no op takes");
  }

  const auto rank = static_cast<std::size_t>(tensor.ndim);
  const Dims shape(std::span(tensor.shape, rank));
  Dims strides(std::span(tensor.strides, tensor.strides == nullptr ? 0 : rank));
  for (int i = 0; family_.table == nullptr && i < strides.size(); ++i) {
    // CuPy divides a negative stride in bytes as if it were unsigned. Multiplying it back restores the sign.
    const int size = size_of(type->first);
    strides[i] = static_cast<std::int64_t>(static_cast<std::uint64_t>(strides[i]) * size) / size;
  }
  for (int i = 0; wide && i < strides.size(); ++i) strides[i] *= 2;
  if (tensor.data == nullptr && std::ranges::find(shape, 0) == shape.end()) {  // autograd's zeros have no memory
    const TensorView zero = view(name, kept_.emplace_back(python_family_.attr("zero_for")(op_, name, array)), also);
    return {static_cast<const void*>(zero.data()), zero.dtype(), zero.shape(), zero.strides()};
  }
  void* const data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  if (context_.device.kind == Device::Kind::cpu && reinterpret_cast<std::uintptr_t>(data) % size_of(type->first) != 0)
    return aligned_copy(data, type->first, shape, strides);
  if (writable) return {data, type->first, shape, strides};
  return {static_cast<const void*>(data), type->first, shape, strides};
}

// Weights that are mapped from a checkpoint may start at any byte.
TensorView Invocation::aligned_copy(const void* data, DType dtype, const Dims& shape, const Dims& strides) {
  static constexpr std::max_align_t kAligned{};
  const TensorView layout(&kAligned, dtype, shape, strides);
  if (std::ranges::find(shape, 0) != shape.end()) return layout;
  const ByteRange range = footprint_of(layout);
  const std::int64_t before = reinterpret_cast<std::intptr_t>(&kAligned) - range.begin;
  const std::byte* const first = static_cast<const std::byte*>(data) - before;
  const std::vector<std::byte>& copy = copies_.emplace_back(first, first + range.size);
  return {copy.data() + before, dtype, shape, strides};
}

nb::object Invocation::new_array(const char* name, const Dims& shape, nb::handle type, const Dims& order) {
  if (!type.is_valid()) fail_on_type(op_, ": this array library lacks the dtype of ", name);
  nb::object array =
      first_view_ ? family_.allocate_quickly(first_array_, *first_view_, shape, order, type) : nb::object();
  if (!array.is_valid()) array = python_family_.attr("empty")(first_array_, tuple_of(shape), type, tuple_of(order));
  return array;
}

Invocation::Output Invocation::output(const char* name, const Dims& shape, nb::handle type, const Dims& order) {
  nb::object array = new_array(name, shape, type, order);
  const TensorView viewed = view(name, array);
  return {std::move(array), viewed};
}

Invocation::Output Invocation::output_of_ids(const char* name, const Dims& shape) {
  nb::object array = new_array(name, shape, python_family_.attr("int64"), {});
  const TensorView viewed = view_of_ids(name, array);
  return {std::move(array), viewed};
}

Invocation::Output Invocation::output_ordered_like(const char* name, const TensorView& like, nb::handle type) {
  return output(name, like.shape(), type, order_of(like.strides()));
}

void Invocation::prepare_context() {
  if (kernel_trace()) context_.trace = &trace_;
  if (context_.device.kind == Device::Kind::cpu) return;
  if (family_.table == nullptr) {
    context_.stream = reinterpret_cast<Stream>(nb::cast<std::uintptr_t>(python_family_.attr("stream")(first_array_)));
  } else if (family_.table->current_work_stream(kDLCUDA, context_.device.index,
                                                reinterpret_cast<void**>(&context_.stream)) != 0) {
    throw nb::python_error();
  }
}

void Invocation::publish_trace() const {
  if (auto& trace = kernel_trace()) *trace += (trace->empty() ? "" : "; ") + trace_;
}

// From the family's own allocator, which orders reuse on the current stream and raises its own error when full.
void* Invocation::allocate(std::size_t bytes, Stream /*stream*/) {
  for (Block& block : scratch_) {
    if (block.bytes >= bytes && !std::exchange(block.in_use, true)) return block.memory;
  }
  const nb::gil_scoped_acquire locked;
  const Output scratch = output("scratch", {static_cast<std::int64_t>(bytes + kAlignment - 1)}, DType::int8);
  kept_.push_back(scratch.array);
  const auto start = reinterpret_cast<std::uintptr_t>(scratch.view.data());
  scratch_.push_back({reinterpret_cast<void*>((start + kAlignment - 1) / kAlignment * kAlignment), bytes});
  return scratch_.back().memory;
}

void Invocation::release(void* memory, Stream /*stream*/) noexcept {
  std::ranges::find(scratch_, memory, &Block::memory)->in_use = false;
}

}  // namespace ridgeline::python
