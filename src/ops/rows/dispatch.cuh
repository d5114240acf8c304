// Turns a problem's op, dtypes and layout into template arguments. Each use compiles every kernel of the budget.
#pragma once

#include <utility>

#include "kernel/rowwise/skeleton.cuh"
#include "ops/rows/entry_points.h"
#include "ops/rows/formulas.h"

namespace ridgeline::ops::rows {

template <Op kFormulaOp, class T, class WeightType, Layout kLayout, int kSlots, RoleSet kRoles = kAnyRoles>
struct FormulaTraits {
  static constexpr Op kOp = kFormulaOp;
  static constexpr int kGradients = facts_of(kOp).gradients;
  using Weight = WeightType;
  using Share = rowwise::Share<T, kLayout, kSlots, kRoles>;
  using Values = typename Share::template Packed<T>;
  using Weights = typename Share::template Packed<Weight>;

  // What a norm's backward pass has registers to spare for: the next row, and its sums over the rows.
  static constexpr bool kLoadsAhead = kLayout != Layout::strided && kSlots <= kMostSlotsAhead;
  static constexpr bool kSumsInRegisters = kLoadsAhead && (sizeof(T) == 4 || kSlots == 1);
  static constexpr bool kPrefetchesFurther = kLoadsAhead && kLayout == Layout::aligned;

  // Whether it runs in 64 registers, so that an SM holds two of the largest blocks. Left alone, ptxas takes a few more.
  static constexpr bool kLight = [] {
    const bool unshifted = kLayout == Layout::aligned || (kLayout == Layout::peeled && sizeof(T) == 4);
    if (kGradients > 0) return false;
    if (has_weight(kOp)) return std::is_same_v<T, Weight> && (kSlots <= 2 || unshifted);
    if (kOp == Op::swiglu_backward) return kLayout == Layout::aligned;
    return kLayout != Layout::strided || kOp == Op::row_sum || kOp == Op::softmax;
  }();
  // That an SM must have registers for. rope has few bytes in flight a thread, and layer_norm holds a bias too.
  static constexpr int kThreadsPerSm = [] {
    if (!kLight) return kMaxThreads;
    return is_rope(kOp) ? 1280 : kOp == Op::layer_norm && kSlots > 2 ? 896 : 2 * kMaxThreads;
  }();
  static constexpr bool kInterleaved = false;
  static constexpr bool kTakesOffset = kRoles == kAnyRoles;
};

template <class Traits>
struct Interleaved : Traits {
  static constexpr bool kInterleaved = true;
};

// Kernels::of<Traits>() is the kernel for those FormulaTraits.
template <class Kernels, Strategy kStrategy, bool kReduces = true>
class Dispatch {
 public:
  template <std::size_t kIndex = 0>
  static EntryPoint of(const Problem& problem, int slots) {
    constexpr OpFacts kFacts = kOps[kIndex];
    if constexpr (reduces(kFacts.op) == kReduces && (kFacts.any_shape || kStrategy != Strategy::cluster)) {
      if (problem.op == kFacts.op) return by_dtype<kFacts.op>(problem, slots);
    }
    if constexpr (kIndex + 1 < kOps.size()) {
      return of<kIndex + 1>(problem, slots);
    } else {
      return nullptr;
    }
  }

 private:
  template <Op kOp>
  static EntryPoint by_dtype(const Problem& problem, int slots) {
    if (problem.dtype == DType::fp16) return by_weight<kOp, __half>(problem, slots);
    if (problem.dtype == DType::bf16) return by_weight<kOp, __nv_bfloat16>(problem, slots);
    return by_weight<kOp, float>(problem, slots);
  }

  template <Op kOp, class T>
  static EntryPoint by_weight(const Problem& problem, int slots) {
    if constexpr (has_weight(kOp)) {
      if (problem.weight_dtype == DType::fp32) return by_layout<kOp, T, float>(problem, slots);
    }
    return by_layout<kOp, T, T>(problem, slots);
  }

  template <Op kOp, class T, class Weight, Layout kGiven = Layout::aligned>
  static EntryPoint by_layout(const Problem& problem, int slots) {
    if constexpr (kGiven != Layout::strided) {
      constexpr Layout kNext = kGiven == Layout::aligned ? Layout::peeled : Layout::strided;
      if (problem.layout != kGiven) return by_layout<kOp, T, Weight, kNext>(problem, slots);
    }
    constexpr Layout kLayout = compiled_layout(kOp, kStrategy, kGiven);
    constexpr Budget kBudget = budget_of(kOp, kStrategy, kLayout, sizeof(T), std::is_same_v<T, Weight>);
    return by_slots<kOp, T, Weight, kLayout, kBudget.fewest_slots, kBudget.most_slots>(problem, slots);
  }

  template <Op kOp, class T, class Weight, Layout kLayout, int kSlots, int kMostSlots>
  static EntryPoint by_slots(const Problem& problem, int slots) {
    if constexpr (kSlots < kMostSlots) {
      if (slots > kSlots) return by_slots<kOp, T, Weight, kLayout, 2 * kSlots, kMostSlots>(problem, slots);
    }
    using Traits = FormulaTraits<kOp, T, Weight, kLayout, kSlots>;
    if constexpr (is_rope(kOp)) {
      if (problem.interleaved) return Kernels::template of<Interleaved<Traits>>();
    }
    return Kernels::template of<Traits>();
  }
};

}  // namespace ridgeline::ops::rows
