#include "harness/workloads/workload.h"

#include <algorithm>
#include <iomanip>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/collections.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

std::int64_t sample_size(const GuardedTensor& output, const Truth& truth) {
  constexpr std::int64_t kTerms = std::int64_t{1} << 30;
  constexpr std::int64_t kElements = std::int64_t{1} << 21;
  constexpr std::int64_t kFewestRows = 24;
  const std::int64_t elements = std::min(kElements, kTerms / std::max<std::int64_t>(truth.terms_per_element, 1));
  return std::min(output.rows(), std::max(kFewestRows, elements / std::max<std::int64_t>(output.columns(), 1)));
}

void require_bytes(double bytes, Device device) {
  const auto limit = static_cast<double>(memory_limit(device));
  if (bytes <= limit) return;
  fail<InvalidArgument>(std::fixed, std::setprecision(1), "it needs ", bytes / 1e9, " GB of memory on ", device,
                        ", which has ", limit / 1e9, " GB");
}

std::string change_at(const GuardedTensor& input, std::int64_t offset) {
  return concat("the input ", input.name(), " changed, ", offset, " bytes from its start");
}

constexpr auto kTensorOf = [](const auto& holder) { return &holder.tensor; };

}  // namespace

std::vector<const GuardedTensor*> Workload::input_tensors() const { return transformed(inputs_, kTensorOf); }
std::vector<const GuardedTensor*> Workload::output_tensors() const { return transformed(outputs_, kTensorOf); }

GuardedTensor& Workload::add_input(TensorSpec spec, const Normal& values) {
  return inputs_.emplace_back(Input{GuardedTensor(std::move(spec)), values}).tensor;
}

GuardedTensor& Workload::add_output(TensorSpec spec, Truth truth) {
  return outputs_.emplace_back(Output{GuardedTensor(std::move(spec)), std::move(truth)}).tensor;
}

GuardedTensor& Workload::add_intermediate(TensorSpec spec) { return intermediates_.emplace_back(std::move(spec)); }

double Workload::bytes() const {
  double total = 0;
  for (const Input& input : inputs_) total += static_cast<double>(input.tensor.element_bytes());
  for (const Output& output : outputs_) total += static_cast<double>(output.tensor.element_bytes());
  return total;
}

void Workload::require_room(Device device) const {
  double tensors = 0;
  double references = 0;
  for (const Input& input : inputs_) tensors += static_cast<double>(input.tensor.storage_bytes());
  for (const GuardedTensor& tensor : intermediates_) tensors += static_cast<double>(tensor.storage_bytes());
  for (const GuardedTensor* tensor : weight_tensors()) tensors += static_cast<double>(tensor->storage_bytes());
  for (const Output& output : outputs_) {
    tensors += static_cast<double>(output.tensor.storage_bytes());
    references +=
        static_cast<double>(sample_size(output.tensor, output.truth) * output.tensor.columns()) * sizeof(double);
  }
  const bool on_host = device.kind == Device::Kind::cpu;
  if (!on_host) require_bytes(tensors, device);
  require_bytes(((on_host ? 2 : 1) * tensors) + references, cpu_device());
}

void Workload::allocate(Device device, Coverage coverage) {
  require_room(device);
  coverage_ = coverage;
  for (GuardedTensor& tensor : intermediates_) tensor.allocate(device);
  std::uint64_t seed = 0;
  for (Input& input : inputs_) {
    input.tensor.allocate(device);
    input.tensor.fill(input.values, ++seed);
  }
  finish_inputs();
  for (Output& output : outputs_) output.tensor.allocate(device);
  poison_outputs();
}

void Workload::poison_outputs() {
  for (Output& output : outputs_) output.tensor.poison();
}

int Workload::replicate(int wanted) {
  replicated_ = weight_tensors();
  for (Input& input : inputs_) replicated_.push_back(&input.tensor);
  for (Output& output : outputs_) replicated_.push_back(&output.tensor);
  for (GuardedTensor& tensor : intermediates_) replicated_.push_back(&tensor);
  std::int64_t bytes = 0;
  for (const GuardedTensor* tensor : replicated_) bytes += tensor->storage_bytes();
  const std::int64_t room = memory_limit(replicated_.at(0)->device()) / 4;
  const auto copies = static_cast<int>(std::clamp<std::int64_t>(room / bytes, 1, wanted));
  for (GuardedTensor* tensor : replicated_) tensor->replicate(copies);
  return copies;
}

void Workload::select_copy(int copy) {
  selected_copy_ = copy;
  for (GuardedTensor* tensor : replicated_) tensor->select(copy);
}

Verdict Workload::check() {
  Verdict verdict{.fault = change_in_inputs()};
  if (!verdict.ok()) {
    for (Input& input : inputs_) input.tensor.upload();  // so that the next kernel is not blamed
  }
  for (auto& [tensor, truth, expected] : outputs_) {
    if (!expected) {
      const std::int64_t count = coverage_ == Coverage::every_row ? tensor.rows() : sample_size(tensor, truth);
      expected.emplace(sample_rows(tensor.columns() == 0 ? 0 : tensor.rows(), count), tensor.columns());
      truth.reference(*expected);
    }
    tensor.download();
    verdict.merge(compare(tensor, *expected, truth.tolerance));
    if (const auto offset = tensor.first_broken_guard()) {
      verdict.merge(
          {concat("a guard byte of ", tensor.name(), " was overwritten, ", *offset, " bytes from its start")});
    }
  }
  return verdict;
}

std::string Workload::change_in_inputs() const {
  for (const Input& input : inputs_) {
    if (const auto offset = input.tensor.first_change()) return change_at(input.tensor, *offset);
  }
  if (coverage_ == Coverage::sampled) return {};
  for (const GuardedTensor* tensor : weight_tensors()) {
    if (const auto offset = tensor->first_change()) return change_at(*tensor, *offset);
    if (const auto offset = tensor->first_broken_guard()) return change_at(*tensor, *offset);  // as by packing
  }
  return {};
}

std::string Workload::change_since_check() const {
  for (const Output& output : outputs_) {
    if (const auto offset = output.tensor.first_change()) {
      return concat(output.tensor.name(), " differs, ", *offset, " bytes from its start");
    }
  }
  return change_in_inputs();
}

}  // namespace ridgeline::workloads
