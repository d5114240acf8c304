#include "router.h"

#include <algorithm>
#include <array>
#include <utility>

namespace ridgeline::python {
namespace {

// Takes what a call of the C API returned.
bool is_true(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  const nb::object value = nb::steal(result);
  return result == Py_True || (result != Py_False && PyObject_IsTrue(result) != 0);
}

using Arguments = std::span<PyObject* const>;

template <auto call>
nb::object built_in(const char* name, nb::handle router) {
  constexpr auto kEntry = +[](PyObject* self, PyObject* const* arguments, Py_ssize_t count) -> PyObject* {
    try {
      return call(*nb::inst_ptr<Router>(self), Arguments(arguments, static_cast<std::size_t>(count))).release().ptr();
    } catch (nb::python_error& error) {
      error.restore();
      return nullptr;
    }
  };
  static PyMethodDef method{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kEntry)), METH_FASTCALL,
                            nullptr};
  return nb::steal(PyCFunction_New(&method, router.ptr()));
}

nb::object call_way_for(const Router& router, Arguments arrays) {
  return nb::int_(static_cast<int>(router.way_for(arrays)));
}

nb::object call_directly(const Router& router, Arguments call) { return router.directly(call); }

}  // namespace

Router::Property::Property(nb::handle type, const char* name)
    : descriptor_(type.attr(name)),
      get_(reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(descriptor_.ptr()), Py_tp_descr_get))) {
  if (get_ == nullptr) throw nb::type_error("a tensor's property is no descriptor");
}

bool Router::Property::holds_for(nb::handle tensor) const {
  return is_true(get_(descriptor_.ptr(), tensor.ptr(), tensor.type().ptr()));
}

Router::Router(nb::type_object tensor, nb::type_object parameter, const nb::tuple& watchers, nb::object is_grad_enabled,
               nb::handle forward_ad, nb::object chosen)
    : tensor_(std::move(tensor)),
      parameter_(std::move(parameter)),
      is_grad_enabled_(std::move(is_grad_enabled)),
      forward_ad_(forward_ad.attr("__dict__")),
      level_(nb::steal(PyUnicode_InternFromString("_current_level"))),
      chosen_(std::move(chosen)),
      name_(nb::steal(PyUnicode_InternFromString("name"))),
      is_neg_(tensor_.attr("is_neg")),
      is_meta_(tensor_, "is_meta"),
      requires_grad_(tensor_, "requires_grad") {
  for (const nb::handle watcher : watchers) watchers_.push_back(nb::borrow(watcher));
}

nb::object Router::way_function(nb::handle_t<Router> router) { return built_in<call_way_for>("way_for", router); }

nb::object Router::direct_function(nb::handle_t<Router> router) { return built_in<call_directly>("directly", router); }

bool Router::is_tensor(nb::handle array) const {
  return PyObject_TypeCheck(array.ptr(), reinterpret_cast<PyTypeObject*>(tensor_.ptr())) != 0;
}

bool Router::is_watched() const {
  const auto is_on = [](const nb::object& watcher) { return is_true(PyObject_CallNoArgs(watcher.ptr())); };
  if (std::ranges::any_of(watchers_, is_on)) return true;
  PyObject* const level = PyDict_GetItemWithError(forward_ad_.ptr(), level_.ptr());
  return level == nullptr || PyLong_AsLong(level) >= 0;
}

Router::Way Router::way_for(std::span<PyObject* const> arrays) const {
  if (arrays.empty() || !is_tensor(arrays[0])) return direct;
  if (is_watched()) return general;
  bool first = true;
  bool requires_grad = false;
  for (PyObject* const object : arrays) {
    const nb::handle array = object;
    if (array.is_none() || !is_tensor(array)) continue;
    // Each of these is more than its memory.
    if (!array.type().is(tensor_) && !array.type().is(parameter_)) return general;
    if (std::exchange(first, false) && is_meta_.holds_for(array)) return general;
    if (is_true(PyObject_Vectorcall(is_neg_.ptr(), &object, 1, nullptr))) return general;
    requires_grad = requires_grad || requires_grad_.holds_for(array);
  }
  return requires_grad && is_true(PyObject_CallNoArgs(is_grad_enabled_.ptr())) ? tracked : direct;
}

nb::object Router::directly(Arguments call) const {
  std::array<PyObject*, 32> arguments{};
  if (call.size() < 2 || call.size() > arguments.size() || !is_tensor(call[1])) return nb::none();
  if (way_for(call.subspan(1)) != direct) return nb::none();
  const nb::object backend = nb::getattr(chosen_, name_);
  *std::ranges::copy(call.subspan(1), arguments.begin()).out = backend.ptr();
  if (PyObject* const result = PyObject_Vectorcall(call[0], arguments.data(), call.size(), nullptr)) {
    return nb::steal(result);
  }
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0 && PyErr_ExceptionMatches(PyExc_ValueError) == 0) {
    throw nb::python_error();
  }
  PyErr_Clear();
  return nb::none();
}

}  // namespace ridgeline::python
