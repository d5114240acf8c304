#include "harness/stopwatch.h"
#include "harness/workloads/values.h"
#include "probe/measure/hardware.h"
#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/parallel.h"
#include "runtime/text.h"

namespace ridgeline::probe {
namespace {

using workloads::Buffer;

// Random, because memory can compress what is regular.
Buffer random_bytes(std::int64_t size) {
  constexpr std::int64_t kWordsPerThread = std::int64_t{1} << 18;
  Buffer buffer(cpu_device(), size);
  auto* words = reinterpret_cast<std::uint64_t*>(buffer.data());
  parallel_for(size / 8, kWordsPerThread, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) words[i] = workloads::scramble(static_cast<std::uint64_t>(i));
  });
  return buffer;
}

Device target_of(const Task& task, Device card) {
  if (task.test == Test::card_to_card) return cuda_device(task.peer);
  return task.test == Test::device_to_host ? cpu_device() : card;
}

// From the current card. Where it fails, copies pass through the host.
bool reach_directly(int peer) {
  const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
  cudaGetLastError();
  return status == cudaSuccess || status == cudaErrorPeerAccessAlreadyEnabled;
}

class CopyExercise : public Exercise {
 public:
  CopyExercise(const Task& task, const Context& context)
      : pattern_(random_bytes(task.size)),
        source_(task.test == Test::host_to_device ? cpu_device() : context.device, task.size),
        target_(target_of(task, context.device), task.size) {
    source_.copy_from(pattern_);
    target_.poison();
    if (task.test == Test::host_to_device) pin(source_);
    if (task.test == Test::device_to_host) pin(target_);
    if (task.test == Test::card_to_card) {
      detail_ = concat("to card ", task.peer, reach_directly(task.peer) ? ", directly" : ", through the host");
    }
    const auto copy = [this, stream = context.stream] {
      const auto bytes = static_cast<std::size_t>(source_.size());
      gpu::check(cudaMemcpyAsync(target_.data(), source_.data(), bytes, cudaMemcpyDefault, stream), "copying memory");
    };
    copy();
    stopwatch_ = harness::make_stopwatch(context.device, context.stream, {}, {copy});
  }

  std::vector<Contender> contenders() const override { return {{"cuda", detail_}}; }
  harness::Stopwatch& stopwatch() override { return *stopwatch_; }
  void poison() override { target_.poison(); }

  workloads::Verdict check() override {
    const std::optional<std::int64_t> offset = target_.first_difference(pattern_);
    return {offset ? concat("the copy differs at byte ", *offset) : ""};
  }

 private:
  void pin(const Buffer& buffer) {
    const auto status = cudaHostRegister(buffer.data(), static_cast<std::size_t>(buffer.size()), 0);
    cudaGetLastError();
    if (status != cudaSuccess) fail<Unsupported>("host memory cannot be pinned: ", cudaGetErrorString(status));
    pinned_.reset(buffer.data());
  }

  Buffer pattern_;
  Buffer source_;
  Buffer target_;
  std::unique_ptr<void, decltype(&cudaHostUnregister)> pinned_{nullptr, cudaHostUnregister};
  std::string detail_;
  std::unique_ptr<harness::Stopwatch> stopwatch_;
};

}  // namespace

std::unique_ptr<Exercise> copy_exercise(const Task& task, const harness::Rig& rig) {
  return std::make_unique<CopyExercise>(task, rig.context());
}

}  // namespace ridgeline::probe
