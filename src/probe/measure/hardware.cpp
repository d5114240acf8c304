#include "probe/measure/hardware.h"

#include <optional>

#include "harness/telemetry/telemetry.h"
#include "runtime/cuda/check.h"

namespace ridgeline::probe {
namespace {

class CudaHardware : public Hardware {
 public:
  explicit CudaHardware(int index) : device_(cuda_device(index)), peers_(device_) {}

  Card identify() const override { return harness::identify_card(device_.index); }

  void open() override {
    // For good: the rig would switch back to card 0 as it ends, which opens that card in the midst of its own probe.
    gpu::check(cudaSetDevice(device_.index), "opening the card");
    rig_.emplace(device_);
  }

  std::unique_ptr<Exercise> prepare(const Task& task) override {
    rig_->free_scratch();
    return is_matmul(task.test) ? matmul_exercise(task, *rig_, peers_) : copy_exercise(task, *rig_);
  }

  std::string cublaslt_version() const override { return peers_.versions()["cublaslt"]; }

 private:
  Device device_;
  std::optional<harness::Rig> rig_;
  harness::Peers peers_;
};

}  // namespace

std::unique_ptr<Hardware> cuda_hardware(int index) { return std::make_unique<CudaHardware>(index); }

}  // namespace ridgeline::probe
