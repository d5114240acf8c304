// NVIDIA's cuBLASLt as a peer for matmul. It is loaded at run time, so the program starts without it.
#pragma once

#include <memory>
#include <string>

#include "harness/peers.h"
#include "ops/matmul/check/workload.h"

namespace ridgeline::harness {

class CublasLt {
 public:
  static constexpr const char* kName = "cublaslt";

  // The device must be current. Throws Unsupported if the library cannot be found or started.
  explicit CublasLt(Device device);

  // Such as "13.1.0".
  std::string version() const;

  // Makes the descriptors, so that a call only launches. Each product has a knob: its first 8 heuristics, for 32 MiB of
  // workspace.
  // Throws Unsupported for what cuBLASLt refuses, and for more than a plain product with per-tensor scales.
  Variant variant_for(const workloads::MatmulWorkload& workload) const;

 private:
  struct Session;
  class Product;

  std::shared_ptr<const Session> session_;
};

}  // namespace ridgeline::harness
