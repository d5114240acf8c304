#include "harness/stopwatch.h"
#include "ops/matmul/check/workload.h"
#include "probe/measure/hardware.h"
#include "probe/record/rates.h"
#include "ridgeline/error.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

namespace ridgeline::probe {
namespace {

using workloads::MatmulSpec;

MatmulSpec spec_of(const Task& task) {
  MatmulSpec spec = workloads::usual_matmul(task.size, task.size, task.size, info_of(task.test).dtype);
  spec.allow_tf32 = task.test == Test::tf32;
  if (task.test == Test::fp16_acc16 || task.test == Test::fp8_fastacc) spec.accumulation = Accumulation::fast;
  if (task.test == Test::int8_b_row_major) spec.b_layout.column_major = false;
  return spec;
}

class MatmulExercise : public Exercise {
 public:
  MatmulExercise(const Task& task, harness::Rig& rig, harness::Peers& peers) : workload_(spec_of(task)) {
    const Context& context = rig.context();
    try {
      workload_.allocate(context.device);
    } catch (const InvalidArgument& too_large) {
      throw OutOfMemory(too_large.what());
    }

    std::vector<harness::Variant> variants = peers.variants_for(workload_);
    variants.push_back({std::string(workloads::kOwnVariant), harness::ridgeline_on(workload_)});
    std::vector<std::function<void()>> calls;
    std::string first_refusal;
    for (const harness::Variant& variant : variants) {
      const std::string refusal = enter(variant, context);
      if (refusal.empty()) calls.emplace_back([&context, run = variant.run] { run(context); });
      if (first_refusal.empty()) first_refusal = refusal;
    }
    if (contenders_.empty()) throw Unsupported(first_refusal);
    Contender& first = contenders_.front();
    if (first.implementation == workloads::kOwnVariant &&
        !can_reach_full_rate(gpu::facts_of(context.device).compute_capability, task.test, first.detail)) {
      first.caveat = concat("only a kernel that cannot reach this card's full rate ran, as ", first_refusal);
    }
    stopwatch_ = harness::make_stopwatch(context.device, context.stream, {}, std::move(calls));
  }

  std::vector<Contender> contenders() const override { return contenders_; }
  harness::Stopwatch& stopwatch() override { return *stopwatch_; }
  void poison() override { workload_.poison_outputs(); }

  workloads::Verdict check() override {
    if (!first_) return first_.emplace(workload_.check());
    workloads::Verdict verdict = *first_;
    verdict.merge({workload_.change_since_check()});
    return verdict;
  }

 private:
  // Returns why the variant cannot take part; empty if it does.
  std::string enter(const harness::Variant& variant, const Context& context) {
    if (!variant.run) return variant.why_skipped;
    std::string kernel;
    std::string refusal;
    try {
      harness::traced(variant.run, kernel)(context);
      contenders_.push_back({variant.name, kernel});
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& failure) {
      refusal = failure.what();  // such as a build for another card
    }
    workloads::synchronize(context.device);  // which throws if the fault was the card's
    return refusal;
  }

  workloads::MatmulWorkload workload_;
  std::vector<Contender> contenders_;
  std::unique_ptr<harness::Stopwatch> stopwatch_;
  std::optional<workloads::Verdict> first_;
};

}  // namespace

std::unique_ptr<Exercise> matmul_exercise(const Task& task, harness::Rig& rig, harness::Peers& peers) {
  return std::make_unique<MatmulExercise>(task, rig, peers);
}

}  // namespace ridgeline::probe
