#include "cli/watchdog.h"

#include <chrono>
#include <cstdlib>
#include <utility>

#include "cli/commands.h"

namespace ridgeline::cli {

Watchdog::Watchdog(double seconds, std::function<void()> last_words)
    : watcher_([seconds, last_words = std::move(last_words), finished = finished_.get_future()] {
        if (finished.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready) return;
        last_words();
        std::_Exit(static_cast<int>(Exit::check_failed));
      }) {}

}  // namespace ridgeline::cli
