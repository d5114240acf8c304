#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

struct CUstream_st;  // cudaStream_t points to this

namespace ridgeline {

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

constexpr Device cpu_device() { return {}; }
constexpr Device cuda_device(int index) { return {Device::Kind::cuda, index}; }

// Zero where there is no driver or no card.
int cuda_device_count();

// "cpu" or "cuda:0".
std::string name_of(Device device);

// sm90 needs compute capability 9.0 exactly; sm80 runs on every card from 8.0 on.
enum class Backend : std::uint8_t { automatic, sm90, sm80, cpu };

// `automatic` is spelt "auto".
std::string_view name_of(Backend backend);
std::optional<Backend> backend_named(std::string_view name);

using Stream = CUstream_st*;

// Supplies an op's temporary device memory, which may be dirty and must be aligned to kAlignment. An op releases it as
// soon as its kernels are queued, so it may be handed out again only to work queued later on the same stream.
class ScratchAllocator {
 public:
  static constexpr std::size_t kAlignment = 256;

  virtual ~ScratchAllocator() = default;
  virtual void* allocate(std::size_t bytes, Stream stream) = 0;
  virtual void release(void* memory, Stream stream) noexcept = 0;
};

// Where and how an op runs. On a CUDA device an op only queues work on `stream`: it never synchronises, can be captured
// in a graph, and leaves the thread's current device as it was.
struct Context {
  Device device = cpu_device();
  Stream stream = nullptr;
  ScratchAllocator* allocator = nullptr;  // null: CUDA's stream-ordered allocator
  Backend backend = Backend::automatic;

  // For diagnosis. Kernel names (see `ridgeline info`) and the trace's wording may change between releases.
  std::string_view kernel = {};  // forces one kernel
  std::string* trace = nullptr;  // each op appends the kernel that it ran

  // Makes each row's result, or each sequence's, bitwise independent of the rest of its batch, at some cost in speed.
  bool batch_invariant = false;
};

}  // namespace ridgeline
