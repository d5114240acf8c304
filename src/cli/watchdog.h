#pragma once

#include <functional>
#include <future>
#include <thread>

namespace ridgeline::cli {

// If one lives for that long, it runs `last_words` and ends the process as a failed check. Nothing less gets past a
// kernel that has hung.
class Watchdog {
 public:
  Watchdog(double seconds, std::function<void()> last_words);
  ~Watchdog() { finished_.set_value(); }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

 private:
  std::promise<void> finished_;
  std::jthread watcher_;
};

}  // namespace ridgeline::cli
