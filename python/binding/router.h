#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>
#include <vector>

namespace ridgeline::python {

namespace nb = nanobind;

// Chooses among the fields of _torch.routing.Ways, which hands it torch's objects. It runs before every op, and in
// Python would take a tenth of a small call's time.
class Router {
 public:
  enum Way : std::uint8_t { direct, tracked, general };

  // While any watcher returns something true, or forward_ad has a level, every tensor goes the general way. The name
  // of `chosen` is the back end's.
  Router(nb::type_object tensor, nb::type_object parameter, const nb::tuple& watchers, nb::object is_grad_enabled,
         nb::handle forward_ad, nb::object chosen);

  // The first array decides whether torch takes part. The op refuses any other that is no tensor.
  Way way_for(std::span<PyObject* const> arrays) const;

  // Of (kernel, arguments...): what the kernel gives for those and the back end. It is None unless that is a direct
  // call on tensors which the kernel takes, whose own checks are much quicker than Python's.
  nb::object directly(std::span<PyObject* const> call) const;

  // Those two, as built-in functions of the Python object's. They take any number of arguments without a tuple.
  static nb::object way_function(nb::handle_t<Router> router);
  static nb::object direct_function(nb::handle_t<Router> router);

 private:
  // A property of tensors, looked up once.
  class Property {
   public:
    Property(nb::handle type, const char* name);
    bool holds_for(nb::handle tensor) const;

   private:
    nb::object descriptor_;
    descrgetfunc get_;
  };

  bool is_tensor(nb::handle array) const;
  bool is_watched() const;

  nb::type_object tensor_;
  nb::type_object parameter_;
  std::vector<nb::object> watchers_;
  nb::object is_grad_enabled_;
  nb::object forward_ad_;  // the module's dictionary
  nb::object level_;       // a key of it
  nb::object chosen_;
  nb::object name_;  // an attribute of it
  nb::object is_neg_;
  Property is_meta_, requires_grad_;
};

}  // namespace ridgeline::python
