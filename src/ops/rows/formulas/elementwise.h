// add and the gates.
#pragma once

#include "kernel/epilogue/activations.h"
#include "kernel/rowwise/formula.h"
#include "ops/rows/ops.h"

namespace ridgeline::rowwise {

struct WithoutStatistic {
  struct Statistic {};

  template <class Share>
  __device__ __forceinline__ static Statistic summarize(const Share& /*share*/) {
    return {};
  }
};

template <class Traits>
class Formula<Traits, Op::add> : public WithoutStatistic {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    share.load(x_, kX);
    share.load(y_, kAddend);
  }

  __device__ __forceinline__ void write(const Share& share, Statistic /*total*/) const {
    share.store(kOut, [&](int i) { return x_[i] + y_[i]; });
  }

 private:
  typename Traits::Values x_, y_;
};

// Calls use(f) with the gate's activation, so that the choice is made outside use's loops.
template <bool kGelu, class Use>
__device__ __forceinline__ void with_gate(const Problem& problem, Use use) {
  if constexpr (!kGelu) {
    use([](float x) { return silu(x); });
  } else if (problem.approximate) {
    use([](float x) { return gelu_tanh(x); });
  } else {
    use([](float x) { return gelu(x); });
  }
}

template <class Traits, bool kGelu, bool kBackward>
class Gate : public WithoutStatistic {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    share.load(gate_, kX);
    share.load(up_, ops::rows::kUp);
    if constexpr (kBackward) share.load(dy_, kDy);
  }

  __device__ __forceinline__ void write(const Share& share, Statistic /*total*/) const {
    with_gate<kGelu>(share.problem(), [&](auto activate) {
      if constexpr (kBackward) {
        typename Share::Floats dgate, dup;
        Share::for_each([&](int i) {
          const Activated gate = activate(gate_[i]);
          dgate[i] = dy_[i] * up_[i] * gate.slope;
          dup[i] = dy_[i] * gate.value;
        });
        share.store(kOut, [&](int i) { return dgate[i]; });
        share.store(ops::rows::kDup, [&](int i) { return dup[i]; });
      } else {
        share.store(kOut, [&](int i) { return activate(gate_[i]).value * up_[i]; });
      }
    });
  }

 private:
  typename Traits::Values gate_, up_, dy_;
};

template <class Traits>
class Formula<Traits, Op::swiglu> : public Gate<Traits, false, false> {};
template <class Traits>
class Formula<Traits, Op::swiglu_backward> : public Gate<Traits, false, true> {};
template <class Traits>
class Formula<Traits, Op::geglu> : public Gate<Traits, true, false> {};
template <class Traits>
class Formula<Traits, Op::geglu_backward> : public Gate<Traits, true, true> {};

}  // namespace ridgeline::rowwise
