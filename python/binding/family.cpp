#include "family.h"

#include <algorithm>
#include <string>
#include <utility>

namespace ridgeline::python {
namespace {

nb::handle registry;

}  // namespace

Family::Family(nb::type_object type, const nb::dict& dtypes, nb::handle exchange_capsule, nb::object new_empty_strided,
               nb::object empty_like)
    : array_type(std::move(type)),
      new_empty_strided_(std::move(new_empty_strided)),
      empty_like_(std::move(empty_like)),
      dtype_keyword_(nb::make_tuple(nb::steal(PyUnicode_InternFromString("dtype")))) {
  for (const auto& [ours, dlpack] : kDLPackTypes) {
    const std::string name(name_of(ours));
    if (dtypes.contains(name.c_str())) dtypes_.at(static_cast<std::size_t>(ours)) = dtypes[name.c_str()];
  }

  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(exchange_capsule.ptr(), kName) == 0) return;
  const auto* header = static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(exchange_capsule.ptr(), kName));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  if (table != nullptr && table->dltensor_from_py_object_no_sync == nullptr) table = nullptr;
}

void Family::set_registry(nb::handle families_by_type) { registry = families_by_type.inc_ref(); }

nb::handle Family::of(nb::handle array) {
  if (PyObject* const known = PyDict_GetItem(registry.ptr(), array.type().ptr())) return known;
  return nb::object(registry[array.type()]).ptr();  // the registry keeps it
}

nb::handle Family::dtype(DType ours) const { return dtypes_.at(static_cast<std::size_t>(ours)); }

nb::object Family::allocate_quickly(nb::handle like, const TensorView& seen, const Dims& shape, const Dims& order,
                                    nb::handle dtype) const {
  if (new_empty_strided_.is_none() || !like.type().is(array_type)) return {};
  if (!dtype.type().is(this->dtype(DType::fp32).type())) return {};

  Dims strides = shape;
  std::int64_t stride = 1;
  for (int place = shape.size() - 1; place >= 0; --place) {
    const int i = order.empty() ? place : static_cast<int>(order[place]);
    strides[i] = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[i], 1), &stride)) return {};
  }
  // Each argument that torch need not parse saves a tenth of the call.
  const auto call = [&](nb::handle function, const auto&... given) {
    const std::array arguments{given.ptr()..., dtype.ptr()};
    PyObject* const keyword = dtype.is(this->dtype(seen.dtype())) ? nullptr : dtype_keyword_.ptr();
    PyObject* const array = PyObject_Vectorcall(function.ptr(), arguments.data(), sizeof...(given), keyword);
    if (array == nullptr) throw nb::python_error();
    return nb::steal(array);
  };
  if (shape == seen.shape() && strides == seen.strides()) return call(empty_like_, like);
  return call(new_empty_strided_, like, tuple_of(shape), tuple_of(strides));
}

nb::object tuple_of(const Dims& dims) {
  nb::object tuple = nb::steal(PyTuple_New(dims.size()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int i = 0; i < dims.size(); ++i) PyTuple_SetItem(tuple.ptr(), i, nb::int_(dims[i]).release().ptr());
  return tuple;
}

}  // namespace ridgeline::python
