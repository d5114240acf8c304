#include "runtime/cuda/device.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/clusters.h"
#include "runtime/support.h"
#include "runtime/text.h"

namespace ridgeline {
namespace gpu {
namespace {

struct Cards {
  std::vector<DeviceFacts> facts;
  std::string why_none;
};

DeviceFacts read_facts(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading the card's properties");
  int memory_khz = 0;
  check(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, index), "reading the memory clock");
  return {.kind = Device::Kind::cuda,
          .name = properties.name,
          .compute_capability = (10 * properties.major) + properties.minor,
          .sm_count = properties.multiProcessorCount,
          .shared_bytes_per_block = static_cast<int>(properties.sharedMemPerBlockOptin),
          .shared_bytes_per_sm = static_cast<int>(properties.sharedMemPerMultiprocessor),
          .l2_bytes = properties.l2CacheSize,
          .memory_bytes = static_cast<std::int64_t>(properties.totalGlobalMem),
          .memory_rate = std::max(2e3 * memory_khz * properties.memoryBusWidth / 8, 1e11)};  // plans divide by it
}

Cards find_cards() {
  Cards found;
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    int driver = 0;
    cudaDriverGetVersion(&driver);
    found.why_none = why_driver_is_unfit(driver);
    if (found.why_none.empty()) found.why_none = cudaGetErrorString(status);
    return found;
  }
  const char* const older = std::getenv(kCapabilityVariable);
  for (int index = 0; index < count; ++index) {
    const DeviceFacts facts = read_facts(index);
    found.facts.push_back(older == nullptr || *older == '\0' ? facts : as_capability(facts, older));
  }
  if (count == 0) found.why_none = "the driver sees no card";
  return found;
}

const Cards& cards() {
  static const Cards found = find_cards();
  return found;
}

std::uint64_t libraries_ever_loaded() {
  std::uint64_t count = 0;
  const auto read = [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
    *static_cast<std::uint64_t*>(result) = library->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read, &count);
  return count;
}

// Null until something in the process has loaded the driver, before which no device memory can exist.
PFN_cuPointerGetAttributes_v7000 pointer_query_if_loaded() {
  static std::atomic<void*> function = nullptr;
  // A search that fails walks the file system, so it is repeated only once another library has been loaded.
  thread_local std::uint64_t searched_at = 0;
  if (function == nullptr) {
    const std::uint64_t loaded = libraries_ever_loaded();
    if (std::exchange(searched_at, loaded) == loaded) return nullptr;
    if (void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
      function = dlsym(driver, "cuPointerGetAttributes");
    }
  }
  return reinterpret_cast<PFN_cuPointerGetAttributes_v7000>(function.load());
}

thread_local std::optional<Device> known_owner;

CUcontext current_context() {
  static const auto query = reinterpret_cast<PFN_cuCtxGetCurrent_v4000>(driver_function("cuCtxGetCurrent"));
  CUcontext context = nullptr;
  query(&context);
  return context;
}

PFN_cuCtxSetCurrent_v4000 set_current_context() {
  static const auto function = reinterpret_cast<PFN_cuCtxSetCurrent_v4000>(driver_function("cuCtxSetCurrent"));
  return function;
}

// Empty if the thread has no context.
std::optional<int> device_of_current_context() {
  static const auto query = reinterpret_cast<PFN_cuCtxGetDevice_v2000>(driver_function("cuCtxGetDevice"));
  if (current_context() == nullptr) return std::nullopt;  // compute-sanitizer would count the failed query as an error
  CUdevice device = 0;
  return query(&device) == CUDA_SUCCESS ? std::optional(device) : std::nullopt;
}

// Counting them takes a context on the card, so it waits until the card is used.
DeviceFacts with_clusters(DeviceFacts facts, const Context& context) {
  if (!facts.runs(Backend::sm90)) return facts;
  const DeviceGuard guard(context.device);
  const auto count = [&](int blocks) {
    return count_resident_clusters(blocks, facts.shared_bytes_per_block, context.stream);
  };
  facts.clusters_of_4 = count(4);
  facts.clusters_of_8 = count(8);
  while (facts.largest_cluster > 2 && count(facts.largest_cluster) == 0) facts.largest_cluster /= 2;
  return facts;
}

// Null for any other stream. The default stream is that of the current context.
CUgreenCtx green_context_of(const Context& context) {
  static const auto query = reinterpret_cast<PFN_cuStreamGetGreenCtx_v12040>(driver_function("cuStreamGetGreenCtx"));
  CUgreenCtx green = nullptr;
  if (query(context.stream, &green) != CUDA_SUCCESS || green == nullptr) return nullptr;
  const bool is_default =
      context.stream == nullptr || context.stream == CU_STREAM_LEGACY || context.stream == CU_STREAM_PER_THREAD;
  return is_default && device_of_current_context() != context.device.index ? nullptr : green;
}

const DeviceFacts& facts_of_green(CUgreenCtx green, const DeviceFacts& card, const Context& context) {
  static const auto id_of = reinterpret_cast<PFN_cuGreenCtxGetId_v12090>(driver_function("cuGreenCtxGetId"));
  static const auto resource_of =
      reinterpret_cast<PFN_cuGreenCtxGetDevResource_v12040>(driver_function("cuGreenCtxGetDevResource"));
  thread_local std::map<unsigned long long, DeviceFacts> known;  // by id, since a handle may be used again
  unsigned long long id = 0;
  check(static_cast<cudaError_t>(id_of(green, &id)), "identifying the green context");
  if (const auto found = known.find(id); found != known.end()) return found->second;

  CUdevResource sms{};
  check(static_cast<cudaError_t>(resource_of(green, &sms, CU_DEV_RESOURCE_TYPE_SM)), "counting a green context's SMs");
  DeviceFacts facts = card;
  facts.sm_count = static_cast<int>(sms.sm.smCount);
  return known[id] = with_clusters(facts, context);
}

}  // namespace

const DeviceFacts& facts_of(Device device) {
  if (device.kind == Device::Kind::cpu) {
    static const DeviceFacts cpu{.name = "cpu", .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
    return cpu;
  }
  const int count = cuda_device_count();
  if (count == 0) fail<DeviceError>(device, " is not available: ", why_no_cuda_device());
  if (device.index < 0 || device.index >= count) {
    fail<InvalidArgument>("there is no ", device, "; the last card is ", cuda_device(count - 1));
  }
  return cards().facts[static_cast<std::size_t>(device.index)];
}

const DeviceFacts& supported_facts_of(const Context& context) {
  const DeviceFacts& card = facts_of(context.device);
  check_supported(card);
  if (card.kind == Device::Kind::cpu) return card;
  if (CUgreenCtx green = green_context_of(context)) return facts_of_green(green, card, context);
  static std::vector<std::pair<std::once_flag, DeviceFacts>> of_cards(cards().facts.size());
  auto& known = of_cards[static_cast<std::size_t>(context.device.index)];
  std::call_once(known.first, [&] { known.second = with_clusters(card, context); });
  return known.second;
}

const std::string& why_no_cuda_device() { return cards().why_none; }

std::optional<Device> owner_of(const void* pointer) {
  if (known_owner) return known_owner;
  const auto query = pointer_query_if_loaded();
  if (query == nullptr) return cpu_device();

  // For memory that CUDA does not know, the query succeeds and leaves these zero.
  unsigned type = 0;
  unsigned managed = 0;
  int index = 0;
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, names.size()> values{&type, &managed, &index};
  if (query(names.size(), names.data(), values.data(), reinterpret_cast<CUdeviceptr>(pointer)) != CUDA_SUCCESS) {
    return cpu_device();
  }
  if (managed != 0 || type == CU_MEMORYTYPE_HOST) return std::nullopt;
  return type == CU_MEMORYTYPE_DEVICE ? cuda_device(index) : cpu_device();
}

KnownOwner::KnownOwner(Device device) : outer_(std::exchange(known_owner, device)) {}

KnownOwner::~KnownOwner() { known_owner = outer_; }

DeviceGuard::DeviceGuard(Device device) {
  if (device.kind == Device::Kind::cpu) return;
  if (device_of_current_context() == device.index) return;  // it may be a green one, or the caller's own

  int current = 0;
  check(cudaGetDevice(&current), "reading the current device");
  previous_context_ = current_context();
  // Also when it is current already: this binds the context on a new thread, which driver calls need.
  check(cudaSetDevice(device.index), "selecting the device");
  if (current != device.index) previous_ = current;
}

DeviceGuard::~DeviceGuard() {
  if (!previous_) return;
  cudaSetDevice(*previous_);
  if (previous_context_ != nullptr) set_current_context()(static_cast<CUcontext>(previous_context_));
}

}  // namespace gpu

int cuda_device_count() { return static_cast<int>(gpu::cards().facts.size()); }

}  // namespace ridgeline
