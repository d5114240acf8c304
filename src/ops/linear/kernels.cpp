#include "ops/linear/kernels.h"

#include "ops/linear/block_scaled.h"
#include "ops/linear/sm90/launch.h"
#include "ops/matmul/gemv/linears.h"

namespace ridgeline::ops::linear {
namespace {

namespace gemv = matmul::gemv;

gemv::LayerViews layer_of(const Problem& problem) {
  if (const Fp8View* fp8 = problem.fp8()) return {problem.out, fp8->values, problem.epilogue.bias, fp8->scales};
  const auto& [blocks, scales] = std::get<Mxfp4View>(problem.weight);
  return {problem.out, blocks, problem.epilogue.bias, scales};
}

Objection why_not_stream_k(const Problem& problem, const DeviceFacts& /*device*/) {
  if (problem.m() > gemv::kMaxStreamTokens) return cannot("it takes up to 64 tokens");
  return gemv::why_not_layer(problem.x, layer_of(problem));
}

Objection why_not_gemv(const Problem& problem, const DeviceFacts& device) {
  if (problem.m() > gemv::kMaxTokens || problem.fp8() == nullptr) return cannot("it takes fp8 and up to 8 tokens");
  if (const Objection objection = why_not_stream_k(problem, device)) return objection;
  if (problem.m() > gemv::kMostBeforeStreamK) return slower("its blocks each read all of x");
  const bool streams = device.runs(Backend::sm90) && problem.n() * problem.k() >= 1 << 23;
  return streams ? slower("sm90_stream_k keeps memory busier") : Objection{};
}

Objection why_not_sm80_block_scaled(const Problem& problem, const DeviceFacts& device) {
  return problem.k() % 16 != 0 ? cannot("it takes a k that 16 divides") : why_not_block_scaled(problem, device);
}

template <auto kLaunch>
void run_few(const Problem& problem, const Call& call) {
  kLaunch(gemv::problem_of(problem.x, std::array{layer_of(problem)}), call);
}

}  // namespace

const KernelTable<Problem>& kernels(bool batch_invariant) {
  static const KernelTable<Problem> invariant{
      {{"sm90_block_scaled", Backend::sm90}, why_not_block_scaled, sm90::run},
      {{"sm80_block_scaled", Backend::sm80}, why_not_sm80_block_scaled, run_sm80_block_scaled},
      {{"sm80_widened", Backend::sm80}, no_objection, run_widened},
      {{"cpu", Backend::cpu}, no_objection, run_widened}};
  static const KernelTable<Problem> fastest{
      {{"sm80_gemv", Backend::sm80}, why_not_gemv, run_few<gemv::launch>},
      {{"sm90_stream_k", Backend::sm90}, why_not_stream_k, run_few<gemv::launch_stream_k>},
      {{"sm80_stream_k", Backend::sm80}, why_not_stream_k, run_few<gemv::launch_sm80_stream_k>},
      invariant[0],
      invariant[1],
      invariant[2],
      invariant[3]};
  return batch_invariant ? invariant : fastest;
}

}  // namespace ridgeline::ops::linear
