#include "harness/peers.h"

#include "harness/cublaslt.h"
#include "harness/workloads/result.h"
#include "ops/rows/check/workload.h"
#include "ridgeline/error.h"

namespace ridgeline::harness {

std::vector<Variant> Peers::variants_for(const workloads::Workload& workload, const PeerChoice& chosen) {
  if (device_.kind == Device::Kind::cpu) return {};
  if (const auto* matmul = dynamic_cast<const workloads::MatmulWorkload*>(&workload);
      matmul != nullptr && chosen.has(CublasLt::kName)) {
    try {
      if (!cublaslt_) cublaslt_ = std::make_shared<CublasLt>(device_);
      return {cublaslt_->variant_for(*matmul)};
    } catch (const Unsupported& refusal) {
      return {{.name = CublasLt::kName, .why_skipped = refusal.what()}};
    }
  }
  const std::string copy(workloads::kCopyVariant);
  if (const auto* rows = dynamic_cast<const workloads::RowsWorkload*>(&workload); rows != nullptr && chosen.has(copy)) {
    return {{copy, [rows](const Context& context) { rows->run_copy(context); }}};
  }
  return {};
}

std::vector<std::string> Peers::names() { return {CublasLt::kName, std::string(workloads::kCopyVariant)}; }

std::map<std::string, std::string> Peers::versions() const {
  if (!cublaslt_) return {};
  return {{CublasLt::kName, cublaslt_->version()}};
}

}  // namespace ridgeline::harness
