// Which cards and drivers Ridgeline runs on, and how one card stands in for an older one.
#pragma once

#include <string>
#include <string_view>

#include "runtime/device_facts.h"

namespace ridgeline {

// Such as "8.6" for 86.
std::string capability_text(int capability);

// Such as "13.0" for 13000.
std::string cuda_version_text(int version);

// Throws Unsupported for a card that no kernel runs on.
void check_supported(const DeviceFacts& device);

// Given the newest CUDA that the driver supports, or 0 for no driver. Empty if the driver will do.
std::string why_driver_is_unfit(int version);

// Names a compute capability, for every card to be treated as.
constexpr const char* kCapabilityVariable = "RIDGELINE_AS_CAPABILITY";

// The card with that capability's back ends and shared memory, and a name that says so. Throws InvalidArgument unless
// the capability is 8.0, 8.6 or 8.9 and the card has all that it needs.
DeviceFacts as_capability(DeviceFacts card, std::string_view capability);

}  // namespace ridgeline
