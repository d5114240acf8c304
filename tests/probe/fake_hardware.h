// An A40 whose clock moves only as it works.
#pragma once

#include <functional>
#include <utility>

#include "probe/measure/hardware.h"
#include "probe/measure/sustain.h"
#include "probe/records.h"

namespace ridgeline::probe {

struct FakeCard {
  Card identity = healthy_record().card;
  std::function<void()> on_open = [] {};
  std::function<void(const Task&)> on_prepare = [](const Task&) {};
  // The share of the healthy rate, once an exercise has run for that many seconds.
  std::function<double(const Task&, double)> speed = [](const Task&, double) { return 1.0; };
  std::function<bool(const Task&, double)> is_wrong = [](const Task&, double) { return false; };
  double own_speed = 0.9;                                         // Ridgeline's, against cuBLASLt's
  std::map<std::pair<std::int64_t, std::size_t>, double> worked;  // seconds, by size and contender
};

class FakeExercise : public Exercise, public harness::Stopwatch {
 public:
  FakeExercise(FakeCard& card, const Task& task) : card_(card), task_(task) {
    Record healthy = healthy_record();
    healthy_rate_ = task.test == Test::card_to_card ? 50 : *measurement_of(healthy, task.test).rate;
  }

  std::vector<Contender> contenders() const override {
    if (!is_matmul(task_.test)) return {{"cuda", "to card " + std::to_string(task_.peer)}};
    return {{"cublaslt"}, {"ridgeline"}};
  }
  harness::Stopwatch& stopwatch() override { return *this; }
  void poison() override { poisoned_ = true; }
  workloads::Verdict check() override { return {poisoned_ || card_.is_wrong(task_, seconds_) ? "row 3 is off" : ""}; }

  std::size_t variant_count() const override { return contenders().size(); }
  int set_calls(std::size_t variant, int calls) override { return calls_[variant] = calls; }
  double now() const override { return seconds_; }

  std::vector<double> sample(std::span<const std::size_t> variants) override {
    std::vector<double> times;
    for (const std::size_t variant : variants) {
      const double rate = healthy_rate_ * card_.speed(task_, seconds_) * (variant == 1 ? card_.own_speed : 1);
      const double call = work_of(task_) / rate;
      times.push_back(call * 1e6);
      seconds_ += call * calls_[variant];
      card_.worked[{task_.size, variant}] += call * calls_[variant];
    }
    poisoned_ = false;
    return times;
  }

 private:
  FakeCard& card_;
  Task task_;
  double healthy_rate_;
  std::map<std::size_t, int> calls_;
  double seconds_ = 0;
  bool poisoned_ = true;
};

class FakeHardware : public Hardware {
 public:
  explicit FakeHardware(FakeCard& card) : card_(card) {}

  Card identify() const override { return card_.identity; }
  void open() override { card_.on_open(); }
  std::string cublaslt_version() const override { return "13.1.0"; }

  std::unique_ptr<Exercise> prepare(const Task& task) override {
    card_.on_prepare(task);
    return std::make_unique<FakeExercise>(card_, task);
  }

 private:
  FakeCard& card_;
};

}  // namespace ridgeline::probe
