#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "harness/peers.h"
#include "harness/workloads/catalog.h"

namespace ridgeline::harness {

// Supplies all of a case's variants, in place of the C++ call. Python's benchmarks come in this way.
class VariantSource {
 public:
  virtual ~VariantSource() = default;

  // Comes first, if at all, so that nothing is set up or compiled for a peer that will not be timed.
  virtual void configure(const PeerChoice& /*peers*/, bool /*in_graphs*/) {}

  // Hears of every case before any is timed. Returns the names that variants may have.
  virtual std::vector<std::string> prepare(const workloads::Catalog& catalog, std::span<const workloads::Case> cases,
                                           Device device) = 0;

  // For an allocated workload, which they must not outlive. They will be called with this context, and are timed on
  // whichever of its copies is selected.
  virtual std::vector<Variant> variants_for(const workloads::Case& which, workloads::Workload& workload, int copies,
                                            const Context& context) = 0;

  // Of the peers' libraries, by variant.
  virtual std::map<std::string, std::string> versions() const = 0;
};

}  // namespace ridgeline::harness
