#include "python_variants.h"

#include <cuda_runtime_api.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>

#include "harness/workloads/models/workload.h"
#include "ops/moe/check/workload.h"
#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/text.h"

namespace ridgeline::python {
namespace {

using workloads::GuardedTensor;
using workloads::ModelWorkload;

std::optional<int> card_of(Device device) {
  return device.kind == Device::Kind::cuda ? std::optional(device.index) : std::nullopt;
}

std::vector<std::int64_t> list_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

std::map<std::string, std::int64_t> sizes_of(const ModelWorkload& model) {
  const auto& [layers, width, hidden, heads, kv_heads, dim, vocabulary, experts, top_k, window, mxfp4, lora_rank, fp8] =
      model.sizes();
  return {
      {"layers", layers}, {"width", width},           {"hidden", hidden},   {"heads", heads}, {"kv_heads", kv_heads},
      {"dim", dim},       {"vocabulary", vocabulary}, {"experts", experts}, {"top_k", top_k}, {"window", window},
      {"mxfp4", mxfp4},   {"lora_rank", lora_rank},   {"fp8", fp8}};
}

nb::dict description_of(const workloads::Case& which, const workloads::Workload& workload) {
  nb::dict inputs;
  for (const GuardedTensor* tensor : workload.input_tensors()) {
    inputs[tensor->name().c_str()] =
        nb::make_tuple(name_of(tensor->dtype()), list_of(tensor->shape()), list_of(tensor->strides()));
  }
  nb::dict description;
  description["op"] = which.op;
  description["shape"] = which.shape;
  description["dtype"] = which.dtype;
  description["options"] = which.options;
  if (const auto* model = dynamic_cast<const ModelWorkload*>(&workload)) description["model"] = sizes_of(*model);
  if (const auto* moe = dynamic_cast<const workloads::MoeWorkload*>(&workload)) {
    const auto& [alpha, limit, linear_offset] = moe->spec().swiglu;
    description["moe"] = nb::make_tuple(moe->spec().top_k, alpha, limit, linear_offset);
  }
  description["inputs"] = inputs;
  return description;
}

// The arrays own nothing.
nb::dict arrays_of(const std::vector<const GuardedTensor*>& tensors, Device device) {
  nb::dict arrays;
  const auto [device_type, device_id] = dlpack_device(device);
  for (const GuardedTensor* tensor : tensors) {
    const std::vector<std::size_t> shape(tensor->shape().begin(), tensor->shape().end());
    const auto* const type =
        std::ranges::find(kDLPackTypes, tensor->dtype(), [](const auto& one) { return one.first; });
    nb::ndarray<nb::array_api> array(tensor->view().data(), shape.size(), shape.data(), {}, tensor->strides().begin(),
                                     {type->second.code, type->second.bits, 1}, device_type, device_id);
    arrays[tensor->name().c_str()] = array.cast(nb::rv_policy::reference);
  }
  return arrays;
}

// Work that went to another stream is not in the graph, which would then seem to take no time.
void require_work_if_capturing(const std::string& variant, Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* last_nodes = nullptr;
  std::size_t count = 0;
  gpu::check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &last_nodes, nullptr, &count),
             "looking at a capture");
  if (status == cudaStreamCaptureStatusActive && count == 0) {
    fail<InvalidArgument>(variant, " queued nothing on the current stream, so there is nothing to time");
  }
}

// A result is kept until its copy's turn comes again. Otherwise the allocator would give every call the same memory.
class Calls {
 public:
  explicit Calls(nb::handle variant)
      : calls_(nb::cast<std::vector<nb::object>>(variant.attr("calls"))), results_(calls_.size()) {}

  void call(std::size_t copy) {
    results_.at(copy).reset();
    nb::object result = calls_[copy]();
    if (calls_.size() > 1) results_[copy] = std::move(result);
  }

  // So that no memory is first needed during a capture.
  void fill_pool() {
    for (std::size_t copy = 0; calls_.size() > 1 && copy < calls_.size(); ++copy) call(copy);
  }

 private:
  std::vector<nb::object> calls_;
  std::vector<nb::object> results_;
};

harness::Variant variant_of(nb::handle variant, const workloads::Workload& workload) {
  const auto name = nb::cast<std::string>(variant.attr("name"));
  const auto calls = std::make_shared<Calls>(variant);
  const auto run = [calls, deliver = nb::object(variant.attr("deliver"))](const Context& context) {
    const auto [delivered, note] = nb::cast<std::pair<bool, std::string>>(deliver());
    if (!delivered) throw Unsupported(note);
    if (context.trace != nullptr) *context.trace = note;
    calls->fill_pool();
  };
  // Only the first call is looked at, which in graph timing starts a capture.
  const auto timed = [name, calls, &workload, first = true](const Context& context) mutable {
    calls->call(workload.selected_copy());
    if (std::exchange(first, false) && context.stream != nullptr) require_work_if_capturing(name, context.stream);
  };
  const auto peak_bytes = [held = nb::borrow(variant)] { return nb::cast<double>(held.attr("peak_bytes")); };
  harness::Variant ours{.name = name, .run = run, .timed = timed, .peak_bytes = peak_bytes};
  if (const nb::object own_time = variant.attr("own_time"); !own_time.is_none()) {
    ours.own_time = [own_time] { return nb::cast<double>(own_time()); };
  }
  ours.may_refuse_capture = !nb::tuple(variant.attr("excuses")).empty();
  if (const nb::object knob = variant.attr("knob"); !knob.is_none()) {
    ours.knobs.push_back({nb::cast<std::vector<std::string>>(knob.attr("names")),
                          [set = nb::object(knob.attr("set"))](std::size_t setting) { set(setting); }});
  }
  return ours;
}

}  // namespace

void PythonVariants::configure(const harness::PeerChoice& peers, bool in_graphs) {
  variant_source_.attr("configure")(peers.names, in_graphs);
}

std::vector<std::string> PythonVariants::prepare(const workloads::Catalog& catalog,
                                                 std::span<const workloads::Case> cases, Device device) {
  nb::list descriptions;
  for (const workloads::Case& which : cases) descriptions.append(description_of(which, *catalog.make(which)));
  return nb::cast<std::vector<std::string>>(variant_source_.attr("prepare")(descriptions, card_of(device)));
}

std::vector<harness::Variant> PythonVariants::variants_for(const workloads::Case& which, workloads::Workload& workload,
                                                           int copies, const Context& context) {
  variant_source_.attr("enter")(card_of(context.device), reinterpret_cast<std::uintptr_t>(context.stream),
                                name_of(context.backend));
  std::vector<const GuardedTensor*> inputs = workload.input_tensors();
  if (const auto* truths = dynamic_cast<const workloads::SuppliedTruths*>(&workload))
    std::ranges::copy(truths->right_results(), std::back_inserter(inputs));
  std::ranges::copy(workload.weight_tensors(), std::back_inserter(inputs));
  std::vector<nb::dict> sets(static_cast<std::size_t>(copies));
  for (int copy = copies - 1; copy >= 0; --copy) {
    workload.select_copy(copy);
    sets[copy] = arrays_of(inputs, context.device);
  }
  const nb::object timed_variants = variant_source_.attr("timed_variants")(
      description_of(which, workload), sets, arrays_of(workload.output_tensors(), context.device));
  std::vector<harness::Variant> variants;
  for (const nb::handle variant : timed_variants) variants.push_back(variant_of(variant, workload));
  return variants;
}

std::map<std::string, std::string> PythonVariants::versions() const {
  return nb::cast<std::map<std::string, std::string>>(variant_source_.attr("versions")());
}

}  // namespace ridgeline::python
