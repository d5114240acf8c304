#include "harness/telemetry/telemetry.h"

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

namespace ridgeline::harness {
namespace {

constexpr const char* kEverything = "telemetry";

std::string text_of(const cudaUUID_t& uuid) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    const auto byte = static_cast<unsigned char>(uuid.bytes[i]);
    text += {kDigits[byte / 16], kDigits[byte % 16]};
  }
  return text;
}

std::optional<double> in_watts(std::optional<unsigned> milliwatts) {
  return milliwatts ? std::optional(*milliwatts / 1e3) : std::nullopt;
}

}  // namespace

probe::Card identify_card(int index) {
  const DeviceFacts& facts = gpu::facts_of(cuda_device(index));
  cudaDeviceProp properties{};
  gpu::check(cudaGetDeviceProperties(&properties, index), "reading the card's properties");
  std::array<char, 32> bus_id{};
  gpu::check(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), index), "reading the card's address");
  probe::Card card{.index = index,
                   .name = facts.name,
                   .uuid = text_of(properties.uuid),
                   .pci_bus_id = bus_id.data(),
                   .compute_capability = facts.compute_capability,
                   .sm_count = facts.sm_count,
                   .memory_bytes = facts.memory_bytes};
  int memory_khz = 0;
  gpu::check(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, index), "reading the memory clock");
  if (memory_khz > 0) card.memory_mhz = memory_khz / 1e3;
  if (properties.memoryBusWidth > 0) card.memory_bus_bits = properties.memoryBusWidth;
  return card;
}

template <class... Arguments>
nvml::Status Telemetry::call(const char* function, Arguments... arguments) {
  const auto pointer = reinterpret_cast<nvml::Status (*)(Arguments...)>(library_(function));
  return pointer == nullptr ? nvml::kFunctionNotFound : pointer(arguments...);
}

template <class Value, class... Arguments>
std::optional<Value> Telemetry::query(const char* reading, const char* function, Arguments... arguments) {
  Value value{};
  const bool known = handle_ != nullptr && succeeded(reading, call(function, handle_, arguments..., &value));
  return known ? std::optional(value) : std::nullopt;
}

bool Telemetry::succeeded(const char* reading, nvml::Status status) {
  if (status == nvml::kSuccess) {
    unknown_.erase(reading);
    return true;
  }
  const auto words_for = reinterpret_cast<const char* (*)(nvml::Status)>(library_("nvmlErrorString"));
  unknown_[reading] = words_for == nullptr ? concat("NVML error ", status) : concat("NVML: ", words_for(status));
  if (status == nvml::kCardLost || status == nvml::kResetRequired) lost_ = unknown_[reading];
  return false;
}

Telemetry::Telemetry(const probe::Card& card, nvml::Library library, std::chrono::milliseconds pause)
    : library_(std::move(library)), pause_(pause) {
  try {
    // By address, since NVML numbers cards in its own way and ignores CUDA_VISIBLE_DEVICES.
    nvml::Handle handle = nullptr;
    if (succeeded(kEverything, call("nvmlInit_v2")) &&
        succeeded(kEverything, call("nvmlDeviceGetHandleByPciBusId_v2", card.pci_bus_id.c_str(), &handle))) {
      handle_ = handle;
    }
  } catch (const Unsupported& absence) {
    unknown_[kEverything] = absence.what();
  }
}

std::optional<double> Telemetry::power_w(Power power) {
  nvml::FieldValue instant{.field = nvml::kInstantPowerField};
  const bool has_instant = power == Power::instant && handle_ != nullptr &&
                           call("nvmlDeviceGetFieldValues", handle_, 1, &instant) == nvml::kSuccess &&
                           instant.status == nvml::kSuccess;
  return in_watts(has_instant ? instant.value : query("power", "nvmlDeviceGetPowerUsage"));
}

Reading Telemetry::read(Power power) {
  auto throttle = query<std::uint64_t>("throttling", "nvmlDeviceGetCurrentClocksEventReasons");
  if (!throttle) throttle = query<std::uint64_t>("throttling", "nvmlDeviceGetCurrentClocksThrottleReasons");
  return {query("clock", "nvmlDeviceGetClockInfo", nvml::kSmClock), power_w(power),
          query("temperature", "nvmlDeviceGetTemperature", nvml::kDieTemperature), throttle};
}

void Telemetry::describe(probe::Card& card) {
  if (handle_ != nullptr) {
    std::array<char, nvml::kDriverVersionBytes> driver{};
    if (succeeded("driver", call("nvmlSystemGetDriverVersion", driver.data(), nvml::kDriverVersionBytes))) {
      card.driver = driver.data();
    }
    card.top_sm_mhz = query("top clock", "nvmlDeviceGetMaxClockInfo", nvml::kSmClock);
    card.power_limit_w = in_watts(query("power limit", "nvmlDeviceGetEnforcedPowerLimit"));
    card.default_power_limit_w = in_watts(query("default power limit", "nvmlDeviceGetPowerManagementDefaultLimit"));
    card.pcie_generation = query("PCIe generation", "nvmlDeviceGetCurrPcieLinkGeneration");
    card.top_pcie_generation = query("top PCIe generation", "nvmlDeviceGetMaxPcieLinkGeneration");
    card.pcie_lanes = query("PCIe lanes", "nvmlDeviceGetCurrPcieLinkWidth");
    card.top_pcie_lanes = query("top PCIe lanes", "nvmlDeviceGetMaxPcieLinkWidth");

    int ecc = 0;
    int ecc_after_reboot = 0;
    if (succeeded("ECC", call("nvmlDeviceGetEccMode", handle_, &ecc, &ecc_after_reboot))) card.ecc_enabled = ecc != 0;
    if (ecc != 0) {
      card.uncorrected_errors =
          query<std::uint64_t>("ECC errors", "nvmlDeviceGetTotalEccErrors", nvml::kUncorrected, nvml::kSinceDriverLoad);
    }
    unsigned correctable = 0;
    unsigned uncorrectable = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (succeeded("remapped rows",
                  call("nvmlDeviceGetRemappedRows", handle_, &correctable, &uncorrectable, &pending, &failed))) {
      card.remapped_rows = correctable + uncorrectable;
      card.remapping_pending = pending != 0;
      card.remapping_failed = failed != 0;
    }
  }
  card.lost = lost_;
  card.unknown = unknown_;
}

std::optional<double> Telemetry::settled_busy_percent() {
  constexpr int kLooks = 20;  // the counter covers up to a second
  report::OtherLoad load;
  for (int look = 0; look < kLooks; ++look) {
    const auto utilization = query<nvml::Utilization>("other load", "nvmlDeviceGetUtilizationRates");
    if (!utilization) return std::nullopt;
    load.busy_percent = utilization->gpu;
    if (!load.is_busy()) break;
    std::this_thread::sleep_for(pause_);
  }
  return load.busy_percent;
}

std::optional<int> Telemetry::process_count() {
  if (handle_ == nullptr) return std::nullopt;
  // Given no room, it answers with the count alone.
  unsigned count = 0;
  const auto status = call("nvmlDeviceGetComputeRunningProcesses_v3", handle_, &count, static_cast<void*>(nullptr));
  if (!succeeded("other processes", status == nvml::kInsufficientSize ? nvml::kSuccess : status)) return std::nullopt;
  return count;
}

report::OtherLoad Telemetry::load_before() {
  report::OtherLoad load{.busy_percent = settled_busy_percent(), .processes = process_count()};
  if (const auto memory = query<nvml::MemoryV2>("memory in use", "nvmlDeviceGetMemoryInfo_v2")) {
    load.memory_bytes = memory->used;
  }
  return load;
}

report::OtherLoad Telemetry::load_after() {
  report::OtherLoad load{.busy_percent = settled_busy_percent(), .processes = process_count()};
  if (load.processes > 0) --*load.processes;
  return load;
}

}  // namespace ridgeline::harness
