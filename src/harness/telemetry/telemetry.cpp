#include "harness/telemetry/telemetry.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <span>
#include <thread>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

// Older drivers have only the functions that the header deprecates.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define NVML(function) (nvml::Named<decltype(function)>{#function})

namespace ridgeline::harness {
namespace {

constexpr const char* kEverything = "telemetry";

std::string text_of(const cudaUUID_t& uuid) {
  const auto hex = [&](int first, int count) {
    return fmt::format("{:02x}",
                       fmt::join(std::span(reinterpret_cast<const unsigned char*>(uuid.bytes) + first, count), ""));
  };
  return fmt::format("GPU-{}-{}-{}-{}-{}", hex(0, 4), hex(4, 2), hex(6, 2), hex(8, 2), hex(10, 6));
}

std::optional<double> in_watts(std::optional<unsigned> milliwatts) {
  return milliwatts ? std::optional(*milliwatts / 1e3) : std::nullopt;
}

}  // namespace

void* nvml::system_library(const char* name) {
  static void* const library = [] {
    void* found = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    return found != nullptr ? found : dlopen("/usr/lib/wsl/lib/libnvidia-ml.so.1", RTLD_LAZY);
  }();
  if (library == nullptr) throw Unsupported("libnvidia-ml.so.1 was not found");
  return dlsym(library, name);
}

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

template <class Function, class... Arguments>
nvmlReturn_t Telemetry::call(nvml::Named<Function> function, Arguments... arguments) {
  const auto pointer = reinterpret_cast<Function*>(library_(function.name));
  return pointer == nullptr ? NVML_ERROR_FUNCTION_NOT_FOUND : pointer(arguments...);
}

template <class Value, class Function, class... Arguments>
std::optional<Value> Telemetry::query(const char* reading, nvml::Named<Function> function, Arguments... arguments) {
  Value value{};
  const bool known = handle_ != nullptr && succeeded(reading, call(function, handle_, arguments..., &value));
  return known ? std::optional(value) : std::nullopt;
}

bool Telemetry::succeeded(const char* reading, nvmlReturn_t status) {
  if (status == NVML_SUCCESS) {
    unknown_.erase(reading);
    return true;
  }
  const auto words_for = reinterpret_cast<decltype(&nvmlErrorString)>(library_(NVML(nvmlErrorString).name));
  unknown_[reading] = words_for == nullptr ? concat("NVML error ", status) : concat("NVML: ", words_for(status));
  if (status == NVML_ERROR_GPU_IS_LOST || status == NVML_ERROR_RESET_REQUIRED) lost_ = unknown_[reading];
  return false;
}

Telemetry::Telemetry(const probe::Card& card, nvml::Library library, std::chrono::milliseconds pause)
    : library_(std::move(library)), pause_(pause) {
  try {
    // By address, since NVML numbers cards in its own way and ignores CUDA_VISIBLE_DEVICES.
    nvmlDevice_t handle = nullptr;
    if (succeeded(kEverything, call(NVML(nvmlInit_v2))) &&
        succeeded(kEverything, call(NVML(nvmlDeviceGetHandleByPciBusId_v2), card.pci_bus_id.c_str(), &handle))) {
      handle_ = handle;
    }
  } catch (const Unsupported& absence) {
    unknown_[kEverything] = absence.what();
  }
}

std::optional<double> Telemetry::power_w(Power power) {
  nvmlFieldValue_t instant{};
  instant.fieldId = NVML_FI_DEV_POWER_INSTANT;
  const bool has_instant = power == Power::instant && handle_ != nullptr &&
                           call(NVML(nvmlDeviceGetFieldValues), handle_, 1, &instant) == NVML_SUCCESS &&
                           instant.nvmlReturn == NVML_SUCCESS;
  return in_watts(has_instant ? instant.value.uiVal : query("power", NVML(nvmlDeviceGetPowerUsage)));
}

Reading Telemetry::read(Power power) {
  auto throttle = query<unsigned long long>("throttling", NVML(nvmlDeviceGetCurrentClocksEventReasons));
  if (!throttle) throttle = query<unsigned long long>("throttling", NVML(nvmlDeviceGetCurrentClocksThrottleReasons));
  return {query("clock", NVML(nvmlDeviceGetClockInfo), NVML_CLOCK_SM), power_w(power),
          query("temperature", NVML(nvmlDeviceGetTemperature), NVML_TEMPERATURE_GPU), throttle};
}

void Telemetry::describe(probe::Card& card) {
  if (handle_ != nullptr) {
    std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> driver{};
    if (succeeded("driver",
                  call(NVML(nvmlSystemGetDriverVersion), driver.data(), NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE))) {
      card.driver = driver.data();
    }
    card.top_sm_mhz = query("top clock", NVML(nvmlDeviceGetMaxClockInfo), NVML_CLOCK_SM);
    card.power_limit_w = in_watts(query("power limit", NVML(nvmlDeviceGetEnforcedPowerLimit)));
    card.default_power_limit_w = in_watts(query("default power limit", NVML(nvmlDeviceGetPowerManagementDefaultLimit)));
    card.pcie_generation = query("PCIe generation", NVML(nvmlDeviceGetCurrPcieLinkGeneration));
    card.top_pcie_generation = query("top PCIe generation", NVML(nvmlDeviceGetMaxPcieLinkGeneration));
    card.pcie_lanes = query("PCIe lanes", NVML(nvmlDeviceGetCurrPcieLinkWidth));
    card.top_pcie_lanes = query("top PCIe lanes", NVML(nvmlDeviceGetMaxPcieLinkWidth));

    nvmlEnableState_t ecc{};
    nvmlEnableState_t ecc_after_reboot{};
    if (succeeded("ECC", call(NVML(nvmlDeviceGetEccMode), handle_, &ecc, &ecc_after_reboot)))
      card.ecc_enabled = ecc != 0;
    if (ecc != 0) {
      card.uncorrected_errors = query<unsigned long long>("ECC errors", NVML(nvmlDeviceGetTotalEccErrors),
                                                          NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC);
    }
    unsigned correctable = 0;
    unsigned uncorrectable = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (succeeded("remapped rows",
                  call(NVML(nvmlDeviceGetRemappedRows), handle_, &correctable, &uncorrectable, &pending, &failed))) {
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
    const auto utilization = query<nvmlUtilization_t>("other load", NVML(nvmlDeviceGetUtilizationRates));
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
  const auto status = call(NVML(nvmlDeviceGetComputeRunningProcesses_v3), handle_, &count, nullptr);
  if (!succeeded("other processes", status == NVML_ERROR_INSUFFICIENT_SIZE ? NVML_SUCCESS : status))
    return std::nullopt;
  return count;
}

report::OtherLoad Telemetry::load_before() {
  report::OtherLoad load{.busy_percent = settled_busy_percent(), .processes = process_count()};
  nvmlMemory_v2_t memory{};
  memory.version = nvmlMemory_v2;
  if (handle_ != nullptr && succeeded("memory in use", call(NVML(nvmlDeviceGetMemoryInfo_v2), handle_, &memory)))
    load.memory_bytes = memory.used;
  return load;
}

report::OtherLoad Telemetry::load_after() {
  report::OtherLoad load{.busy_percent = settled_busy_percent(), .processes = process_count()};
  if (load.processes > 0) --*load.processes;
  return load;
}

}  // namespace ridgeline::harness
