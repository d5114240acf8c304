#pragma once

#include <vector>

#include "harness/workloads/check.h"

namespace ridgeline::workloads {

// For a workload that only Python can run, and whose right results Python therefore works out too.
class SuppliedTruths {
 public:
  virtual ~SuppliedTruths() = default;

  // To be filled before the first check.
  const std::vector<const GuardedTensor*>& right_results() const { return right_results_; }

 protected:
  // Has Python fill this intermediate, and returns the reference that reads it.
  Reference supplied_in(GuardedTensor& right) {
    right_results_.push_back(&right);
    return [&right](Expected& expected) {
      right.download();
      for (std::size_t i = 0; i < expected.rows.size(); ++i) right.read_row(expected.rows[i], expected.row(i));
    };
  }

 private:
  std::vector<const GuardedTensor*> right_results_;
};

}  // namespace ridgeline::workloads
