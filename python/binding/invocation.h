#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "family.h"
#include "ridgeline/context.h"
#include "ridgeline/tensor.h"
#include "runtime/cuda/device.h"

namespace ridgeline::python {

// While it holds a string, every op appends the kernels that it ran. The GIL guards it.
std::optional<std::string>& kernel_trace();

// One call of an op: views of its arrays, which must share a family and a device, and the context that they imply.
class Invocation final : private ScratchAllocator {
 public:
  struct Output {
    nb::object array;
    TensorView view;
  };

  // The family and device are those of `first`, which must be the first array that is viewed. The back end's name may
  // end in "+invariant".
  Invocation(const char* op, nb::handle first, std::string_view backend);

  TensorView view(const char* name, nb::handle array);
  // The caller's own array for the result.
  TensorView view_of_out(nb::handle array);
  // Of int64, it is the low halves.
  TensorView view_of_ids(const char* name, nb::handle array) { return view(name, array, Also::int64); }
  // Booleans are seen as uint8.
  TensorView view_of_mask(const char* name, nb::handle array) { return view(name, array, Also::boolean); }
  std::optional<TensorView> view_unless_none(const char* name, nb::handle array) {
    return array.is_none() ? std::nullopt : std::optional(view(name, array));
  }

  // A null handle if the family lacks it.
  nb::handle dtype(DType ours) const { return family_.dtype(ours); }

  // A new dense array: row-major, unless `order` lists its dimensions from the outermost in memory.
  Output output(const char* name, const Dims& shape, nb::handle type, const Dims& order = {});
  Output output_of_ids(const char* name, const Dims& shape);  // in int64
  Output output(const char* name, const Dims& shape, DType type) { return output(name, shape, dtype(type)); }
  Output output_like(const char* name, const TensorView& like) { return output(name, like.shape(), like.dtype()); }
  // Its rows are dense, and its other dimensions lie in the order of like's.
  Output output_ordered_like(const char* name, const TensorView& like, nb::handle type);

  // Without the GIL, since the cpu back end computes here and a launch can wait for a full queue.
  template <class Op>
  void run(const Op& op) {
    prepare_context();
    {
      const nb::gil_scoped_release unlocked;
      const gpu::KnownOwner owner(context_.device);
      op(context_);
    }
    if (!trace_.empty()) publish_trace();
  }

 private:
  enum class Also : std::uint8_t { nothing, int64, boolean };  // a dtype that Ridgeline has no name for

  struct Described {
    DLTensor tensor;
    bool writable = true;
  };

  struct Block {
    void* memory;
    std::size_t bytes;
    bool in_use = true;
  };

  TensorView view(const char* name, nb::handle array, Also also);
  TensorView aligned_copy(const void* data, DType dtype, const Dims& shape, const Dims& strides);
  nb::object new_array(const char* name, const Dims& shape, nb::handle type, const Dims& order);
  Described describe(const char* name, nb::handle array);
  void require_device(const char* name, nb::handle array, DLDevice place);
  void prepare_context();
  void publish_trace() const;

  void* allocate(std::size_t bytes, Stream stream) override;
  void release(void* memory, Stream stream) noexcept override;

  const char* op_;
  nb::handle python_family_;
  const Family& family_;
  const char* first_name_ = nullptr;
  nb::handle first_array_;
  std::optional<TensorView> first_view_;  // unless it was seen as another dtype
  Context context_;
  std::string trace_;
  std::vector<nb::object> kept_;  // capsules and scratch, until the call ends
  std::vector<Block> scratch_;
  std::vector<std::vector<std::byte>> copies_;
};

}  // namespace ridgeline::python
