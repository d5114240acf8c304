// Runs programs side by side, with no shell between.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/interruption.h"

namespace ridgeline::cli {

struct Job {
  std::vector<std::string> command;  // the program is looked for on PATH
  std::string input = "/dev/null";   // a file
};

struct JobResult {
  std::optional<int> exit_code = {};
  std::string trouble = {};  // why it did not start or end by itself; empty if it did
  std::string out = {};
  std::string err = {};  // only its end
};

struct JobLimits {
  std::size_t at_once;
  double seconds;  // for each, from its start
  std::size_t output_bytes = std::size_t{256} << 20;
};

// While one lives, Ctrl-C and its like stop the jobs, and end the process only once the runner is destroyed. Its owner
// can thus save what they printed.
class JobRunner {
 public:
  JobRunner();
  ~JobRunner();
  JobRunner(const JobRunner&) = delete;
  JobRunner& operator=(const JobRunner&) = delete;

  // Calls `finished` once for each job. One that passes a limit is asked to end, with its children, and then killed.
  void run(std::span<const Job> jobs, const JobLimits& limits,
           const std::function<void(std::size_t index, const JobResult&)>& finished);

  bool interrupted() const { return interrupted_; }

 private:
  std::atomic<bool> interrupted_ = false;
  std::promise<void> destroyed_;
  Interruption interruption_;
};

}  // namespace ridgeline::cli
