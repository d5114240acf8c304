// ridgeline._native: the ops on plain arrays.
#include <nanobind/stl/string.h>

#include <exception>
#include <utility>

#include "invocation.h"
#include "ops.h"
#include "ridgeline/version.h"
#include "router.h"

namespace ridgeline::python {
namespace {

std::string trace_kernels(const nb::callable& function) {
  kernel_trace().emplace();
  try {
    function();
  } catch (...) {
    kernel_trace().reset();
    throw;
  }
  return std::exchange(kernel_trace(), std::nullopt).value_or("");
}

// Any other Error becomes a RuntimeError.
void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InvalidArgument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const Unsupported& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const OutOfMemory& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  }
}

}  // namespace

NB_MODULE(_native, module) {
  // Families live as long as the process.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  nb::class_<Family>(module, "Family")
      .def(nb::init<nb::type_object, const nb::dict&, nb::handle, nb::object, nb::object>(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg().none(), nb::arg().none());
  nb::class_<Router>(module, "Router")
      .def(nb::init<nb::type_object, nb::type_object, const nb::tuple&, nb::object, nb::handle, nb::object>())
      .def_prop_ro("way_for", Router::way_function)
      .def_prop_ro("directly", Router::direct_function);
  module.def("set_families", Family::set_registry);
  module.def("version", version);
  module.def("trace_kernels", trace_kernels);

  bind_matmul(module);
  bind_rows(module);
  bind_norm_rope(module);
  bind_cross_entropy(module);
  bind_fp8(module);
  bind_linear(module);
  bind_mxfp4(module);
  bind_attention(module);
  bind_moe(module);
  bind_gated(module);
}

}  // namespace ridgeline::python
