#include "harness/stream.h"

#include "runtime/cuda/check.h"

namespace ridgeline::harness {
namespace {

using Captured = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;

Captured capture(cudaStream_t stream, const std::function<void()>& queue, int calls) {
  gpu::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a graph capture");
  cudaGraph_t graph = nullptr;
  try {
    for (int call = 0; call < calls; ++call) queue();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();  // or the next launch would report it
    throw;
  }
  gpu::check(cudaStreamEndCapture(stream, &graph), "capturing a graph");
  return {graph, cudaGraphDestroy};
}

}  // namespace

OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  gpu::check(cudaStreamCreate(&stream), "creating a stream");
  return {stream, cudaStreamDestroy};
}

Event make_event() {
  cudaEvent_t event = nullptr;
  gpu::check(cudaEventCreate(&event), "creating an event");
  return {event, cudaEventDestroy};
}

Graph::Graph(cudaStream_t stream, const std::function<void()>& queue, int calls) : stream_(stream) {
  cudaGraphExec_t executable = nullptr;
  gpu::check(cudaGraphInstantiate(&executable, capture(stream, queue, calls).get()), "instantiating a graph");
  executable_.reset(executable);
  gpu::check(cudaGraphUpload(executable, stream), "uploading a graph");
}

void Graph::launch() const { gpu::check(cudaGraphLaunch(executable_.get(), stream_), "launching a graph"); }

}  // namespace ridgeline::harness
