#include "runtime/support.h"

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline {

std::string capability_text(int capability) { return concat(capability / 10, '.', capability % 10); }

std::string cuda_version_text(int version) { return concat(version / 1000, '.', version % 1000 / 10); }

void check_supported(const DeviceFacts& device) {
  if (device.kind == Device::Kind::cpu || device.runs(Backend::sm80)) return;
  fail<Unsupported>(device.name, " has compute capability ", capability_text(device.compute_capability),
                    ", and Ridgeline needs 8.0 (Ampere) or later");
}

std::string why_driver_is_unfit(int version) {
  constexpr int kOldest = 13000;
  if (version == 0) return "no NVIDIA driver is installed";
  if (version >= kOldest) return "";
  return concat("the NVIDIA driver supports CUDA ", cuda_version_text(version), ", and Ridgeline needs one for CUDA ",
                cuda_version_text(kOldest), ", of the 580 series or later");
}

DeviceFacts as_capability(DeviceFacts card, std::string_view capability) {
  constexpr int kKiB = 1024;
  for (const int older : {80, 86, 89}) {
    if (capability != capability_text(older)) continue;
    const int shared_bytes = (older == 80 ? 164 : 100) * kKiB;
    if (card.compute_capability < older || card.shared_bytes_per_sm < shared_bytes) {
      fail<InvalidArgument>(kCapabilityVariable, " is ", capability, ", but ", card.name,
                            " lacks the instructions or the shared memory of such a card");
    }
    card.name += concat(" as ", capability);
    card.compute_capability = older;
    card.shared_bytes_per_sm = shared_bytes;
    card.shared_bytes_per_block = shared_bytes - kKiB;
    return card;
  }
  fail<InvalidArgument>(kCapabilityVariable, " is '", capability, "'; use 8.0, 8.6 or 8.9");
}

}  // namespace ridgeline
