// Owners of CUDA streams, events and graphs. Their device must be current when they are made.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

namespace ridgeline::harness {

using OwnedStream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;
using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

// It synchronises with the default stream, so work that strays there during a capture is an error, not a saving.
OwnedStream make_stream();
Event make_event();

class Graph {
 public:
  // Captures what `queue` puts on the stream, `calls` times over.
  Graph(cudaStream_t stream, const std::function<void()>& queue, int calls);

  void launch() const;

 private:
  cudaStream_t stream_;
  std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)> executable_{nullptr, cudaGraphExecDestroy};
};

}  // namespace ridgeline::harness
