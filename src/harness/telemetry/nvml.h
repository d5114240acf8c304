// The little of NVML that is used, declared here because CUDA toolkits need not hold nvml.h. The names and layouts are
// those of its version 13.0.
#pragma once

#include <cstdint>
#include <functional>

namespace ridgeline::harness::nvml {

// Gives a function by its name, or null. Throws Unsupported if there is no library.
using Library = std::function<void*(const char* name)>;

// The driver's own.
void* system_library(const char* name);

struct Card;
using Handle = Card*;

using Status = int;
constexpr Status kSuccess = 0;
constexpr Status kInsufficientSize = 7;
constexpr Status kFunctionNotFound = 13;
constexpr Status kCardLost = 15;
constexpr Status kResetRequired = 16;

constexpr int kSmClock = 1;
constexpr int kDieTemperature = 0;
constexpr int kUncorrected = 1;
constexpr int kSinceDriverLoad = 0;
constexpr unsigned kInstantPowerField = 186;
constexpr unsigned kDriverVersionBytes = 80;

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

struct MemoryV2 {
  unsigned version = sizeof(MemoryV2) | (2U << 24U);
  std::uint64_t total = 0;
  std::uint64_t reserved = 0;
  std::uint64_t free = 0;
  std::uint64_t used = 0;
};

struct FieldValue {
  unsigned field = 0;
  unsigned scope = 0;
  std::int64_t timestamp = 0;
  std::int64_t latency = 0;
  int type = 0;
  Status status = kSuccess;
  alignas(8) unsigned value = 0;  // the start of a union of 8 bytes
};

}  // namespace ridgeline::harness::nvml
