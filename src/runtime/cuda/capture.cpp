#include "runtime/cuda/capture.h"

#include <cudaTypedefs.h>

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_set>

#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"

namespace ridgeline::gpu {
namespace {

struct Capture {
  std::span<const CUgraphNode> last_nodes;
  std::unordered_set<CUgraphNode>& own_nodes;
};

// Empty unless the stream is being captured. Any error is left for the launch to report.
std::optional<Capture> capture_of(Stream stream) {
  static const auto query =
      reinterpret_cast<PFN_cuStreamGetCaptureInfo_v12030>(driver_function("cuStreamGetCaptureInfo"));
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;  // the query fails if there are some and they are not asked for
  std::size_t count = 0;
  if (query(stream, &status, &id, nullptr, &nodes, &edges, &count) != CUDA_SUCCESS ||
      status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    return std::nullopt;

  thread_local cuuint64_t last_id = 0;
  thread_local std::unordered_set<CUgraphNode> own_nodes;
  if (id != last_id) own_nodes.clear();
  last_id = id;
  return Capture{{nodes, count}, own_nodes};
}

}  // namespace

Ahead what_is_ahead(Stream stream) {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) return Ahead::unknown;
  const auto is_own = [&](CUgraphNode node) { return capture->own_nodes.contains(node); };
  return std::ranges::any_of(capture->last_nodes, is_own) ? Ahead::own_kernel : Ahead::other_work;
}

void note_own_kernel(Stream stream) {
  if (const auto capture = capture_of(stream))
    capture->own_nodes.insert(capture->last_nodes.begin(), capture->last_nodes.end());
}

}  // namespace ridgeline::gpu
