#include "runtime/parallel.h"

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

#include "runtime/portable.h"

namespace ridgeline {

void parallel_for(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& body) {
  if (count <= 0) return;
  static const std::int64_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const std::int64_t threads = std::clamp<std::int64_t>(count / std::max<std::int64_t>(grain, 1), 1, cores);
  const std::int64_t share = ceil_div(count, threads);

  std::vector<std::future<void>> others;  // their destructors join, also when the body throws
  for (std::int64_t begin = share; begin < count; begin += share) {
    others.push_back(std::async(std::launch::async, std::cref(body), begin, std::min(begin + share, count)));
  }
  body(0, share);
  for (auto& other : others) other.get();
}

}  // namespace ridgeline
