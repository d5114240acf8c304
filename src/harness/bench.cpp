#include "harness/bench.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "probe/record/verdict.h"
#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::harness {

using workloads::kOwnVariant;
using workloads::Result;
using workloads::Status;
using workloads::Workload;

namespace {

// Near the roofline's ridge, one variant may be bound by memory and another by arithmetic. Both draw the most power
// there.
bool is_near_ridge(const Result& blank, Device device) {
  constexpr double kFewestFlopsAByte = 50;
  constexpr double kMostFlopsAByte = 500;
  const double pools = blank.bytes / static_cast<double>(pool_bytes(device));
  const bool draws_power_briefly = device.kind == Device::Kind::cuda && pools > 0.05 && pools < 2;
  return draws_power_briefly && blank.flops > kFewestFlopsAByte * blank.bytes &&
         blank.flops < kMostFlopsAByte * blank.bytes;
}

// A Python exception's message ends its traceback.
std::string_view last_line_of(std::string_view text) {
  constexpr std::size_t kLongest = 500;
  text = text.substr(0, text.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1, kLongest);
}

}  // namespace

Telemetry& BenchSettings::watch_card(std::optional<Telemetry>& holder) {
  card = identify_card(device.index);
  telemetry = &holder.emplace(card);
  telemetry->describe(card);
  return *telemetry;
}

TimingMode BenchSettings::actual_timing() const {
  return launch() == Launch::plain && timing != TimingMode::sustained ? TimingMode::events : timing;
}

Launch BenchSettings::launch() const {
  if (!in_graphs || device.kind == Device::Kind::cpu || timing == TimingMode::events) return Launch::plain;
  return timing == TimingMode::isolated ? Launch::spaced : Launch::graph;
}

Bench::Bench(const workloads::Catalog& catalog, const BenchSettings& settings)
    : catalog_(catalog),
      settings_(settings),
      rig_(settings.device, settings.backend),
      peers_(settings.device),
      sampler_(settings.rules, settings.telemetry) {
  if (settings.variant_source != nullptr) rig_.never_destroy_stream();
}

std::map<std::string, std::string> Bench::peer_versions() const {
  std::map<std::string, std::string> versions = peers_.versions();
  if (settings_.variant_source != nullptr) versions.merge(settings_.variant_source->versions());
  return versions;
}

std::vector<Variant> Bench::variants_for(const workloads::Case& which) {
  const Workload& workload = *workload_;
  std::vector<Variant> variants{{std::string(kOwnVariant), ridgeline_on(workload)}};
  if (settings_.variant_source != nullptr) {
    variants = settings_.variant_source->variants_for(which, *workload_, copies_, rig_.context());
    if (settings_.launch() == Launch::plain) return variants;  // or C++ would race Python on the host
  }
  if (settings_.all_kernels) {
    for (const KernelId& kernel : rig_.kernels_in(catalog_.table(catalog_.benchmark(which.op).table))) {
      variants.push_back({concat(kOwnVariant, ':', kernel.name), ridgeline_on(workload, kernel.name)});
    }
  }
  for (Variant& peer : peers_.variants_for(workload, settings_.peers)) variants.push_back(std::move(peer));
  return variants;
}

void Bench::check(const Variant& variant, Result& result) {
  try {
    if (!variant.run) throw Unsupported(variant.why_skipped);
    if (variant.name == workloads::kCopyVariant) {
      variant.run(rig_.context());  // so that it has its scratch before any capture
      return;
    }
    const workloads::Verdict verdict = rig_.check(*workload_, traced(variant.run, result.kernel));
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

// Returns false if it has skipped the variant.
bool Bench::try_capture(const Variant& variant, Result& result) {
  if (!variant.may_refuse_capture || result.status != Status::ok || settings_.launch() == Launch::plain) return true;
  try {
    const Graph graph(rig_.context().stream, [&] { variant.call_to_time()(rig_.context()); }, 1);
    return true;
  } catch (const std::exception& failure) {
    workloads::synchronize(settings_.device);  // which throws if the fault was the card's
    result.status = Status::skipped;
    result.reason = concat("it cannot be captured in a graph: ", last_line_of(failure.what()));
    return false;
  }
}

template <class Use>
auto Bench::with_stopwatch(Calls calls, Use use) {
  const Rotation rotation{copies_, workload_->rotated_bytes(), [this](int copy) { workload_->select_copy(copy); }};
  const auto stopwatch = make_stopwatch(settings_.device, rig_.context().stream,
                                        {settings_.launch(), settings_.cache, rotation}, std::move(calls));
  auto outcome = std::invoke(use, sampler_, *stopwatch);
  workload_->select_copy(0);
  return outcome;
}

// The result is that of the present settings, and becomes that of the new ones.
void Bench::tune(const Variant& variant, const Knob& knob, Result& result) {
  std::vector<std::size_t> usable;
  Calls calls;
  for (std::size_t setting = 0; setting < knob.settings.size(); ++setting) {
    const auto call = [&, setting] {
      knob.set(setting);
      variant.call_to_time()(rig_.context());
    };
    try {
      call();  // which may compile
      usable.push_back(setting);
      calls.emplace_back(call);
    } catch (const std::exception&) {
      workloads::synchronize(settings_.device);  // which throws if the fault was the card's
    }
  }
  const std::vector<std::size_t> ranking =
      usable.size() > 1 ? with_stopwatch(std::move(calls), &Sampler::rank) : std::vector<std::size_t>(usable.size());
  for (const std::size_t place : ranking) {
    knob.set(usable[place]);
    Result tuned = result;
    if (usable[place] != 0) check(variant, tuned);
    if (tuned.status != Status::ok) continue;
    tuned.kernel = concat(result.kernel, result.kernel.empty() ? "" : "; ", knob.settings[usable[place]]);
    result = std::move(tuned);
    return;
  }
  knob.set(0);
}

std::vector<Result> Bench::check_and_time(const Result& blank) {
  const std::vector<Variant> variants = variants_for(blank.which);
  std::vector<Result> results;
  Calls calls;
  std::vector<std::function<double()>> own_times;
  for (const Variant& variant : variants) {
    Result result = blank;
    result.variant = variant.name;
    check(variant, result);
    const bool forced = result.is_ours() && result.variant != kOwnVariant;
    if (forced && result.status == Status::skipped) continue;
    if (try_capture(variant, result)) {
      for (const Knob& knob : variant.knobs) tune(variant, knob, result);
    }
    if (result.status == Status::ok) calls.emplace_back([&] { variant.call_to_time()(rig_.context()); });
    if (result.status == Status::ok && variant.own_time) own_times.push_back(variant.own_time);
    results.push_back(std::move(result));
  }

  const auto sample = settings_.timing == TimingMode::sustained ? &Sampler::sustain : &Sampler::measure;
  const std::vector<workloads::Timing> timings = own_times.empty()
                                                     ? with_stopwatch(std::move(calls), sample)
                                                     : (sampler_.*sample)(*make_stopwatch(std::move(own_times)));
  auto timing = timings.begin();
  for (Result& result : results) {
    if (result.status != Status::ok) continue;
    result.timing = *timing++;
    if (throttling_.empty()) throttling_ = probe::why_throttled(settings_.card, result.timing.card);
  }
  return results;
}

std::vector<Result> Bench::measure(const workloads::Case& which) {
  std::unique_ptr<Workload> next = catalog_.make(which);
  if (workload_) next->take_weights_from(*workload_);
  workload_ = std::move(next);
  Result blank{.which = which,
               .timing_mode = std::string(name_of(settings_.actual_timing())),
               .cache = std::string(name_of(settings_.cache)),
               .variant = std::string(kOwnVariant),
               .flops = workload_->flops(),
               .bytes = workload_->bytes()};
  rig_.free_scratch();
  try {
    workload_->allocate(settings_.device);
    blank.bytes = workload_->bytes();  // which may depend on the inputs
    const double in_pool =
        std::ceil(static_cast<double>(pool_bytes(settings_.device)) / std::max(workload_->rotated_bytes(), 1.0));
    const double wanted = settings_.cache == CacheState::rotating ? in_pool : 1;
    copies_ = workload_->replicate(static_cast<int>(std::min<double>(wanted, settings_.rules.most_calls)));
    sampler_.set_settling(is_near_ridge(blank, settings_.device));
    return check_and_time(blank);
  } catch (const OutOfMemory& shortage) {
    blank.status = Status::skipped;
    blank.reason = shortage.what();
    return {blank};
  }
}

}  // namespace ridgeline::harness
