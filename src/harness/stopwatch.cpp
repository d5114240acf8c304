#include "harness/stopwatch.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "harness/interludes.h"
#include "harness/stream.h"
#include "harness/workloads/buffer.h"
#include "runtime/collections.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"

namespace ridgeline::harness {
namespace {

struct Timed {
  std::function<void()> call;
  int calls = 1;
  std::optional<Graph> graph = {};
};

// What the stopwatches of both kinds of device hold.
class DeviceStopwatch : public Stopwatch {
 public:
  DeviceStopwatch(Device device, Method method, std::vector<std::function<void()>> calls)
      : cold_(method.cache == CacheState::cold), rotation_(std::move(method.rotation)) {
    constexpr std::int64_t kLeastFlush = std::int64_t{256} << 20;
    if (cold_) flush_ = workloads::Buffer(device, std::max(2 * gpu::facts_of(device).l2_bytes, kLeastFlush));
    if (method.cache == CacheState::rotating) {
      const bool whole_pool = rotation_.copies * rotation_.bytes_of_one >= static_cast<double>(pool_bytes(device));
      if (!whole_pool) most_calls_ = rotation_.copies;
      // A sample need not end on the last copy, and the next begins with the first.
      if (!whole_pool || rotation_.copies > 1) flush_ = workloads::Buffer(device, pool_bytes(device));
    }
    for (auto& call : calls) variants_.push_back({std::move(call)});
  }

  std::size_t variant_count() const override { return variants_.size(); }

 protected:
  bool flushes() const { return flush_.size() > 0; }

  void call(const Timed& variant, int number) const {
    rotation_.select(number % rotation_.copies);
    variant.call();
  }

  bool cold_;
  Rotation rotation_;
  int most_calls_ = std::numeric_limits<int>::max();
  workloads::Buffer flush_;
  std::vector<Timed> variants_;
};

class HostStopwatch : public DeviceStopwatch {
 public:
  using DeviceStopwatch::DeviceStopwatch;

  int set_calls(std::size_t variant, int calls) override {
    return variants_[variant].calls = cold_ ? 1 : std::min(calls, most_calls_);
  }

  std::vector<double> sample(std::span<const std::size_t> order) override {
    std::vector<double> times;
    for (const std::size_t index : order) {
      const Timed& variant = variants_[index];
      if (flushes()) flush_.poison();
      const double start = now();
      for (int number = 0; number < variant.calls; ++number) call(variant, number);
      times.push_back((now() - start) * 1e6 / variant.calls);
    }
    return times;
  }
};

class CardStopwatch : public DeviceStopwatch {
 public:
  CardStopwatch(Device device, Stream stream, const Method& method, std::vector<std::function<void()>> calls)
      : DeviceStopwatch(device, method, std::move(calls)), stream_(stream), launch_(method.launch) {
    constexpr int kSpacers = 200;
    if (launch_ != Launch::spaced) return;
    queue_spacer(stream_);  // which loads it before any capture
    spacers_ = {{}, kSpacers, Graph(stream_, [&] { queue_spacer(stream_); }, kSpacers)};
  }

  int set_calls(std::size_t index, int calls) override {
    Timed& variant = variants_[index];
    variant.calls = std::min(calls, most_calls_);
    if (launch_ == Launch::plain) return variant.calls;
    int number = 0;
    const auto queue_next = [&] {
      call(variant, number++);
      if (launch_ == Launch::spaced) queue_spacer(stream_);
    };
    variant.graph.emplace(stream_, queue_next, calls_per_interval(variant));
    return variant.calls;
  }

  std::vector<double> sample(std::span<const std::size_t> order) override {
    std::size_t queued = 0;
    for (const std::size_t index : order) {
      for (int i = 0; i < intervals_per_sample(variants_[index]); ++i) queue(variants_[index], interval(queued++));
    }
    if (spacers_) queue(*spacers_, interval(queued));
    wait();

    constexpr double kShortest = 0.001;  // a record's times are positive
    const double spacer = spacers_ ? interval(queued).microseconds() / spacers_->calls : 0;
    std::vector<double> times;
    std::size_t read = 0;
    for (const std::size_t index : order) {
      double total = 0;
      for (int i = 0; i < intervals_per_sample(variants_[index]); ++i) total += interval(read++).microseconds();
      times.push_back(std::max((total / variants_[index].calls) - spacer, kShortest));
    }
    return times;
  }

 private:
  struct Interval {
    Event start = make_event();
    Event stop = make_event();

    double microseconds() const {
      float milliseconds = 0;
      gpu::check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "reading the time");
      return 1e3 * milliseconds;
    }
  };

  int calls_per_interval(const Timed& variant) const { return cold_ ? 1 : variant.calls; }
  int intervals_per_sample(const Timed& variant) const { return cold_ ? variant.calls : 1; }
  void wait() const { gpu::check(cudaStreamSynchronize(stream_), "running on the card"); }

  const Interval& interval(std::size_t index) {
    if (index == intervals_.size()) intervals_.emplace_back();
    return intervals_[index];
  }

  void queue_once(const Timed& variant, const Interval& interval) const {
    if (cold_) {
      gpu::check(cudaMemsetAsync(flush_.data(), 0, static_cast<std::size_t>(flush_.size()), stream_), "flushing L2");
    } else if (flushes()) {
      queue_sweep(flush_, stream_);
    }
    if (!variant.graph && !cold_) wait();  // or a backlog would hide this variant's launches
    gpu::check(cudaEventRecord(interval.start.get(), stream_), "recording an event");
    if (variant.graph) {
      variant.graph->launch();
    } else {
      for (int number = 0; number < calls_per_interval(variant); ++number) call(variant, number);
    }
    gpu::check(cudaEventRecord(interval.stop.get(), stream_), "recording an event");
  }

  void queue(const Timed& variant, const Interval& interval) {
    if (!variant.graph) return queue_once(variant, interval);
    // Unless the card is still busy with the work ahead, it may have waited for the launch inside the interval. That
    // interval then keeps it busy, and is recorded over.
    constexpr int kAttempts = 3;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const bool was_busy = cudaStreamQuery(stream_) == cudaErrorNotReady;
      queue_once(variant, interval);
      if ((was_busy || flushes()) && cudaEventQuery(interval.start.get()) == cudaErrorNotReady) return;
    }
  }

  Stream stream_;
  Launch launch_;
  std::optional<Timed> spacers_;
  std::vector<Interval> intervals_;
};

class TrustingStopwatch : public Stopwatch {
 public:
  explicit TrustingStopwatch(std::vector<std::function<double()>> variants) : variants_(std::move(variants)) {}

  std::size_t variant_count() const override { return variants_.size(); }
  int set_calls(std::size_t /*variant*/, int /*calls*/) override { return 1; }

  std::vector<double> sample(std::span<const std::size_t> order) override {
    return transformed(order, [&](std::size_t index) { return variants_[index](); });
  }

 private:
  std::vector<std::function<double()>> variants_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_stopwatch(std::vector<std::function<double()>> variants) {
  return std::make_unique<TrustingStopwatch>(std::move(variants));
}

std::int64_t pool_bytes(Device device) {
  constexpr std::int64_t kHostL2 = std::int64_t{2} << 20;  // of a recent server's core
  return 4 * (device.kind == Device::Kind::cpu ? kHostL2 : gpu::facts_of(device).l2_bytes);
}

std::unique_ptr<Stopwatch> make_stopwatch(Device device, Stream stream, Method method,
                                          std::vector<std::function<void()>> variants) {
  if (device.kind == Device::Kind::cuda)
    return std::make_unique<CardStopwatch>(device, stream, method, std::move(variants));
  return std::make_unique<HostStopwatch>(device, std::move(method), std::move(variants));
}

}  // namespace ridgeline::harness
