#pragma once

#include <utility>

#include "dlpack.h"
#include "harness/variant_source.h"

namespace ridgeline::python {

// Hands the harness's questions to a Python object: _timed.VariantSource. The GIL is held throughout.
class PythonVariants final : public harness::VariantSource {
 public:
  explicit PythonVariants(nb::object variant_source) : variant_source_(std::move(variant_source)) {}

  void configure(const harness::PeerChoice& peers, bool in_graphs) override;
  std::vector<std::string> prepare(const workloads::Catalog& catalog, std::span<const workloads::Case> cases,
                                   Device device) override;
  std::vector<harness::Variant> variants_for(const workloads::Case& which, workloads::Workload& workload, int copies,
                                             const Context& context) override;
  std::map<std::string, std::string> versions() const override;

 private:
  nb::object variant_source_;
};

}  // namespace ridgeline::python
