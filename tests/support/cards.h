// Real cards' facts, so that plans can be tested without them.
#pragma once

#include <vector>

#include "runtime/device_facts.h"

namespace ridgeline {

inline const std::vector<DeviceFacts>& cards() {
  const auto card = [](const char* name, int capability, int sms, int shared_kib, std::int64_t l2_mib,
                       double gb_a_second) {
    DeviceFacts facts{Device::Kind::cuda, name,        capability, sms, (shared_kib - 1) * 1024,
                      shared_kib * 1024,  l2_mib << 20};
    facts.memory_rate = 1e9 * gb_a_second;
    if (capability == 90) {  // as on an H100 with one short GPC
      facts.clusters_of_4 = (sms - 12) / 4;
      facts.clusters_of_8 = (sms - 12) / 8;
    }
    return facts;
  };
  static const std::vector all{card("H100", 90, 132, 228, 50, 3352),   card("H100 PCIe", 90, 114, 228, 50, 2039),
                               card("H20", 90, 78, 228, 60, 4023),     card("A100", 80, 108, 164, 40, 2039),
                               card("A4000", 86, 48, 100, 4, 448),     card("L4", 89, 58, 100, 48, 300),
                               card("RTX 5070", 120, 48, 100, 48, 672)};
  return all;
}

inline const DeviceFacts& h100() { return cards().front(); }

}  // namespace ridgeline
