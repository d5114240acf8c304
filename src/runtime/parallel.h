#pragma once

#include <cstdint>
#include <functional>

namespace ridgeline {

// Calls body(begin, end) on pieces that together cover [0, count), on several threads if each gets `grain` items or
// more. Rethrows an exception from the body once every thread has ended.
void parallel_for(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& body);

}  // namespace ridgeline
