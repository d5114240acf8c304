#include "measure/bench.h"

#include <utility>

#include "core/text.h"
#include "ridgeline/error.h"

namespace ridgeline::measure {

using workloads::kOwnVariant;
using workloads::Result;
using workloads::Status;
using workloads::Workload;

Bench::Bench(const workloads::Catalog& catalog, const BenchSettings& settings)
    : catalog_(catalog),
      settings_(settings),
      rig_(settings.device, settings.backend),
      peers_(settings.device),
      sampler_(settings.rules) {}

std::vector<Variant> Bench::variants_for(const workloads::Case& which, const Workload& workload) {
  if (settings_.lineup != nullptr) return settings_.lineup->variants_for(which, workload, rig_.context());
  std::vector<Variant> variants{{std::string(kOwnVariant), ridgeline_on(workload)}};
  if (settings_.all_kernels) {
    for (const KernelId& kernel : rig_.kernels_in(catalog_.table(catalog_.benchmark(which.op).table))) {
      variants.push_back({concat(kOwnVariant, ':', kernel.name), ridgeline_on(workload, kernel.name)});
    }
  }
  if (settings_.no_peers) return variants;
  for (Variant& peer : peers_.variants_for(workload)) variants.push_back(std::move(peer));
  return variants;
}

void Bench::check(Workload& workload, const Variant& variant, Result& result) {
  try {
    if (!variant.run) throw Unsupported(variant.why_skipped);
    if (variant.name == workloads::kCopyVariant) {
      variant.run(rig_.context());  // so that it has its scratch before any capture
      return;
    }
    const workloads::Verdict verdict = rig_.check(workload, traced(variant.run, result.kernel));
    result.status = verdict.ok() ? Status::ok : Status::wrong;
    result.reason = verdict.fault;
    result.error = verdict.error;
    result.max_abs_error = verdict.max_abs_error;
    if (variant.peak_bytes) result.peak_bytes = variant.peak_bytes();
  } catch (const Unsupported& refusal) {
    result.status = Status::skipped;
    result.reason = refusal.what();
  }
}

std::vector<Result> Bench::check_and_time(Workload& workload, const Result& blank) {
  std::vector<Result> results;
  std::vector<std::function<void()>> calls;
  for (const Variant& variant : variants_for(blank.which, workload)) {
    Result result = blank;
    result.variant = variant.name;
    check(workload, variant, result);
    const bool forced = result.is_ours() && result.variant != kOwnVariant;
    if (forced && result.status == Status::skipped) continue;
    const Implementation& timed = variant.timed ? variant.timed : variant.run;
    if (result.status == Status::ok) calls.emplace_back([this, timed] { timed(rig_.context()); });
    results.push_back(std::move(result));
  }

  const auto stopwatch =
      make_stopwatch(settings_.device, rig_.context().stream, settings_.timing, settings_.cache, std::move(calls));
  const std::vector<workloads::Timing> timings = sampler_.measure(*stopwatch);
  auto timing = timings.begin();
  for (Result& result : results) {
    if (result.status == Status::ok) result.timing = *timing++;
  }
  return results;
}

std::vector<Result> Bench::measure(const workloads::Case& which) {
  std::unique_ptr<Workload> next = catalog_.make(which);
  if (workload_) next->take_weights_from(*workload_);
  workload_ = std::move(next);
  Result blank{.which = which,
               .timing_mode = name_of(settings_.timing),
               .cache = name_of(settings_.cache),
               .variant = std::string(kOwnVariant),
               .flops = workload_->flops(),
               .bytes = workload_->bytes()};
  rig_.free_scratch();
  try {
    workload_->allocate(settings_.device);
    blank.bytes = workload_->bytes();  // which may depend on the inputs
    return check_and_time(*workload_, blank);
  } catch (const OutOfMemory& shortage) {
    blank.status = Status::skipped;
    blank.reason = shortage.what();
    return {blank};
  }
}

}  // namespace ridgeline::measure
