// What the probe needs of a card. Tests put fakes behind it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "harness/peers.h"
#include "harness/sampler.h"
#include "harness/workloads/check.h"
#include "probe/record/record.h"

namespace ridgeline::probe {

struct Task {
  Test test;
  std::int64_t size;  // as in Measurement
  int peer = 0;       // the card that card_to_card copies to
};

// One way to do a task. The fields are those of Measurement.
struct Contender {
  std::string implementation;
  std::string detail = {};
  std::string caveat = {};
};

// A task whose data lies ready on the card.
class Exercise {
 public:
  virtual ~Exercise() = default;

  // At least one. They are the stopwatch's variants, and each has run once.
  virtual std::vector<Contender> contenders() const = 0;
  virtual harness::Stopwatch& stopwatch() = 0;
  // Spoils the result, so that only a later call can pass the check.
  virtual void poison() = 0;
  // Judges the latest call. After the first time, a matmul must also repeat every bit.
  virtual workloads::Verdict check() = 0;
};

class Hardware {
 public:
  virtual ~Hardware() = default;

  virtual Card identify() const = 0;
  // Takes the card. Throws Error if it cannot be had.
  virtual void open() = 0;
  // Throws Unsupported if nothing can do the task, OutOfMemory if it is too large, and DeviceError if the card faults.
  virtual std::unique_ptr<Exercise> prepare(const Task& task) = 0;
  // Empty unless it has been loaded.
  virtual std::string cublaslt_version() const = 0;
};

std::unique_ptr<Hardware> cuda_hardware(int index);

// The exercises of a real card. Each must end before the rig does.
std::unique_ptr<Exercise> matmul_exercise(const Task& task, harness::Rig& rig, harness::Peers& peers);
std::unique_ptr<Exercise> copy_exercise(const Task& task, const harness::Rig& rig);

}  // namespace ridgeline::probe
