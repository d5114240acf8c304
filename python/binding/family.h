#pragma once

#include <array>

#include "dlpack.h"
#include "ridgeline/tensor.h"

namespace ridgeline::python {

// An array library. Its Python subclass, in _arrays.py, does whatever has no quicker way here.
struct Family {
  // `dtypes` maps Ridgeline's names to the library's. The last two are None, or as torch's.
  Family(nb::type_object type, const nb::dict& dtypes, nb::handle exchange_capsule, nb::object new_empty_strided,
         nb::object empty_like);

  // The Python object for an array's family. Raises TypeError if it has none.
  static nb::handle of(nb::handle array);
  static void set_registry(nb::handle families_by_type);

  // A null handle if the library lacks the dtype.
  nb::handle dtype(DType ours) const;

  // A dense array, or a null object if it must be left to the Python subclass. `order` lists its dimensions from the
  // outermost in memory, or is empty for row-major. `seen` is a view of `like`.
  nb::object allocate_quickly(nb::handle like, const TensorView& seen, const Dims& shape, const Dims& order,
                              nb::handle dtype) const;

  nb::type_object array_type;
  const DLPackExchangeAPI* table = nullptr;

 private:
  std::array<nb::object, kDLPackTypes.size()> dtypes_;
  nb::object new_empty_strided_, empty_like_;
  nb::object dtype_keyword_;  // as a vectorcall names it
};

nb::object tuple_of(const Dims& dims);

}  // namespace ridgeline::python
