#pragma once

#include <cstdint>
#include <string>

#include "ridgeline/context.h"

namespace ridgeline {

constexpr int kReservedSharedBytes = 1024;  // by CUDA, for each block

// What kernel choice and planning may know of a device. A value, so that tests can describe cards that they lack.
struct DeviceFacts {
  Device::Kind kind = Device::Kind::cpu;
  std::string name = {};
  int compute_capability = 0;  // 10 * major + minor
  int sm_count = 0;
  int shared_bytes_per_block = 0;  // with the opt-in
  int shared_bytes_per_sm = 0;
  std::int64_t l2_bytes = 0;
  std::int64_t memory_bytes = 0;
  // That run at once, with a block on each SM. A cluster lies within a GPC, and those differ from card to card.
  int clusters_of_4 = 0;
  int clusters_of_8 = 0;
  int largest_cluster = 16;  // a green context may have only a few SMs of each GPC
  double memory_rate = 0;    // bytes a second, by its clock and bus

  int resident_clusters(int blocks) const {
    if (blocks <= 2) return sm_count / blocks;
    return blocks == 4 ? clusters_of_4 : clusters_of_8;
  }

  bool runs(Backend backend) const {
    switch (backend) {
      case Backend::sm90:
        return compute_capability == 90;
      case Backend::sm80:
        return compute_capability >= 80;
      case Backend::cpu:
        return kind == Device::Kind::cpu;
      default:
        return true;
    }
  }
};

}  // namespace ridgeline
