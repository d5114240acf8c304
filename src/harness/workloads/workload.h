#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "harness/workloads/check.h"
#include "harness/workloads/guarded_tensor.h"

namespace ridgeline::workloads {

// `sampled` compares as many rows as a fraction of a second allows, which for a small output is all of them.
enum class Coverage : std::uint8_t { sampled, every_row };

// What one output must hold.
struct Truth {
  Reference reference;  // reads the inputs' host copies
  double tolerance = 0;
  std::int64_t terms_per_element = 1;  // the reference's cost, which sets the size of a sample
};

// One problem for an op: seeded inputs, the call, and the right results. A subclass's constructor only declares its
// tensors, so a workload that is too large can be refused before anything is allocated.
//
//   workload.allocate(device);
//   workload.run(context);  // or any other code that writes the outputs
//   const Verdict verdict = workload.check();
class Workload {
 public:
  Workload() = default;
  virtual ~Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  // Calls Ridgeline, and nothing else, so it can be timed and captured.
  virtual void run(const Context& context) const = 0;

  // Zero for an op that is judged by the bytes it moves.
  virtual double flops() const { return 0; }
  // By default, each input and output once.
  virtual double bytes() const;
  // What a call touches of one set of its tensors.
  virtual double rotated_bytes() const { return bytes(); }
  // Whether every run must give the same bits.
  virtual bool repeatable() const { return true; }

  // Before allocate(), on the same device: a workload whose weights are slow to make shares them if they are the same.
  virtual void take_weights_from(Workload& /*previous*/) {}

  // Throws InvalidArgument if the tensors are larger than the device's memory, or their copies than the host's.
  void require_room(Device device) const;
  // Fills the inputs and poisons the outputs.
  void allocate(Device device, Coverage coverage = Coverage::sampled);

  void poison_outputs();

  // Once allocated, for timing: copies every tensor until there are `wanted` sets, or as many as leave the variants
  // most of the memory. Returns how many there are.
  virtual int replicate(int wanted);
  // The set that run() and the tensors' views use. Checks see only set 0.
  void select_copy(int copy);
  int selected_copy() const { return selected_copy_; }

  // Waits for the device. The outputs must be right and their guards whole, and the inputs unchanged.
  // The first call computes the references, and later calls reuse them.
  Verdict check();

  // Names a tensor in which some bit differs from what the last check() saw; empty if there is none.
  std::string change_since_check() const;

  // In the order of their declaration.
  std::vector<const GuardedTensor*> input_tensors() const;
  std::vector<const GuardedTensor*> output_tensors() const;
  // Inputs that the subclass owns and finish_inputs() makes. They may be gigabytes, so only a check of every row looks
  // for changes in them.
  virtual std::vector<GuardedTensor*> weight_tensors() const { return {}; }

 protected:
  // The tensors stay where they are for the workload's life.
  GuardedTensor& add_input(TensorSpec spec, const Normal& values = {});
  GuardedTensor& add_output(TensorSpec spec, Truth truth);
  // Neither filled nor checked: for what one step of run(), or finish_inputs(), leaves to a later one.
  GuardedTensor& add_intermediate(TensorSpec spec);

  // Called once the inputs are filled, to write and upload the values that cannot be random, such as indices.
  virtual void finish_inputs() {}

 private:
  struct Input {
    GuardedTensor tensor;
    Normal values;
  };
  struct Output {
    GuardedTensor tensor;
    Truth truth;
    std::optional<Expected> expected = {};
  };

  std::string change_in_inputs() const;

  std::deque<Input> inputs_;
  std::deque<Output> outputs_;
  std::deque<GuardedTensor> intermediates_;
  Coverage coverage_ = Coverage::sampled;
  std::vector<GuardedTensor*> replicated_;
  int selected_copy_ = 0;
};

}  // namespace ridgeline::workloads
