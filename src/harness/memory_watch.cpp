
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "harness/soak.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"

namespace ridgeline::harness {

std::int64_t bytes_in_use(Device device) {
  if (device.kind == Device::Kind::cuda) {
    const gpu::DeviceGuard guard(device);
    std::size_t free = 0;
    std::size_t total = 0;
    gpu::check(cudaMemGetInfo(&free, &total), "reading the card's free memory");
    return static_cast<std::int64_t>(total - free);
  }
  // What was freed must not count. malloc_trim leaves the top of other threads' heaps to free(), whose threshold rises
  // to 64 MiB a heap unless it is set.
  constexpr int kMostKeptFree = 128 << 10;
  mallopt(M_TRIM_THRESHOLD, kMostKeptFree);
  malloc_trim(0);
  std::int64_t mapped_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

std::int64_t growth_of(std::span<const std::int64_t> readings) {
  const std::size_t quarter = readings.size() / 4;
  if (quarter == 0) return 0;
  return std::ranges::min(readings.last(quarter)) - std::ranges::min(readings.subspan(quarter, quarter));
}

}  // namespace ridgeline::harness
