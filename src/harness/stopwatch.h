#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "harness/sampler.h"
#include "ridgeline/context.h"

namespace ridgeline::harness {

// docs/benchmarking.md defines these.
enum class TimingMode : std::uint8_t { graph, events, isolated, sustained };
enum class CacheState : std::uint8_t { rotating, warm, cold };

inline constexpr std::array<std::string_view, 4> kTimingNames{"graph", "events", "isolated", "sustained"};
inline constexpr std::array<std::string_view, 3> kCacheNames{"rotating", "warm", "cold"};
constexpr std::string_view name_of(TimingMode mode) { return kTimingNames.at(static_cast<std::size_t>(mode)); }
constexpr std::string_view name_of(CacheState cache) { return kCacheNames.at(static_cast<std::size_t>(cache)); }

// How a sample's calls reach the card. `spaced` is a graph with a tiny ordinary kernel after each call, whose time is
// taken off. The CPU has only plain calls.
enum class Launch : std::uint8_t { plain, graph, spaced };

// With a rotating cache, at least this much passes through L2 between two uses of a buffer.
std::int64_t pool_bytes(Device device);

// The sets of tensors that a sample's calls take in turn. If they are not a whole pool, each is used once in a sample,
// and other memory is read between samples.
struct Rotation {
  int copies = 1;
  double bytes_of_one = 0;
  std::function<void(int copy)> select = [](int) {};
};

struct Method {
  Launch launch = Launch::plain;
  CacheState cache = CacheState::warm;
  Rotation rotation = {};
};

// Each variant makes one call, which on a card only queues work on the stream. The device must stay current.
std::unique_ptr<Stopwatch> make_stopwatch(Device device, Stream stream, Method method,
                                          std::vector<std::function<void()>> variants);

// For variants that time themselves, and give microseconds.
std::unique_ptr<Stopwatch> make_stopwatch(std::vector<std::function<double()>> variants);

}  // namespace ridgeline::harness
