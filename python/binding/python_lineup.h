#pragma once

#include <utility>

#include "dlpack.h"
#include "harness/lineup.h"

namespace ridgeline::python {

// Hands the harness's questions to a Python object: _contestants.Lineup. The GIL is held throughout.
class PythonLineup final : public harness::Lineup {
 public:
  explicit PythonLineup(nb::object lineup) : lineup_(std::move(lineup)) {}

  std::vector<std::string> prepare(const workloads::Catalog& catalog, std::span<const workloads::Case> cases,
                                   Device device) override;
  std::vector<harness::Variant> variants_for(const workloads::Case& which, workloads::Workload& workload, int copies,
                                             const Context& context) override;
  std::map<std::string, std::string> versions() const override;

 private:
  nb::object lineup_;
};

}  // namespace ridgeline::python
