#include "ops/matmul/sm90/kernel.cuh"

namespace ridgeline::ops::matmul::sm90 {

KernelFunction extra_instance(std::size_t tile) {
  KernelFunction found = nullptr;
  const auto offer = [&]<std::size_t kIndex>() {
    if constexpr (kTiles[kIndex].has_extra_precisions()) {
      if (tile == kIndex) found = matmul_wgmma<kIndex, Precisions::extra>;
    }
  };
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    (offer.template operator()<kIndex>(), ...);
  }(std::make_index_sequence<kTiles.size()>{});
  return found;
}

}  // namespace ridgeline::ops::matmul::sm90
