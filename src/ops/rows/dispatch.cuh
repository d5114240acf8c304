// Turns a problem's op, dtypes and layout into template arguments. Each use compiles every kernel of the budget.
#pragma once

#include <type_traits>

#include "ops/rows/formulas.cuh"

namespace ridgeline::ops::rows {

// Kernels::of<Traits>() is the kernel for those FormulaTraits. A problem gets the first layout that it is a case of.
template <class Kernels, Strategy kStrategy, Layout... kLayouts>
class Dispatch {
 public:
  // For the ops that reduce.
  static EntryPoint by_op(const Problem& problem, int slots) {
    switch (problem.op) {
      case Op::row_sum:
        return by_dtype<Op::row_sum>(problem, slots);
      case Op::softmax:
        return by_dtype<Op::softmax>(problem, slots);
      case Op::softmax_backward:
        return by_dtype<Op::softmax_backward>(problem, slots);
      case Op::rms_norm:
        return by_dtype<Op::rms_norm>(problem, slots);
      default:
        return by_dtype<Op::rms_norm_backward>(problem, slots);
    }
  }

  template <Op kOp>
  static EntryPoint by_dtype(const Problem& problem, int slots) {
    if (problem.dtype == DType::fp16) return by_weight<kOp, __half>(problem, slots);
    if (problem.dtype == DType::bf16) return by_weight<kOp, __nv_bfloat16>(problem, slots);
    return by_weight<kOp, float>(problem, slots);
  }

 private:
  template <Op kOp, class T>
  static EntryPoint by_weight(const Problem& problem, int slots) {
    if constexpr (kOp == Op::rms_norm || kOp == Op::rms_norm_backward) {
      if (problem.weight_dtype == DType::fp32) return by_layout<kOp, T, float, kLayouts...>(problem, slots);
    }
    return by_layout<kOp, T, T, kLayouts...>(problem, slots);
  }

  template <Op kOp, class T, class Weight, Layout kLayout, Layout... kOthers>
  static EntryPoint by_layout(const Problem& problem, int slots) {
    if constexpr (sizeof...(kOthers) > 0) {
      if (problem.layout > kLayout) return by_layout<kOp, T, Weight, kOthers...>(problem, slots);
    }
    constexpr Budget kBudget = budget_of(kOp, kStrategy, kLayout, sizeof(T), std::is_same_v<T, Weight>);
    return by_slots<kOp, T, Weight, kLayout, kBudget.fewest_slots, kBudget.most_slots>(slots);
  }

  template <Op kOp, class T, class Weight, Layout kLayout, int kSlots, int kMostSlots>
  static EntryPoint by_slots(int slots) {
    if constexpr (kSlots < kMostSlots) {
      if (slots > kSlots) return by_slots<kOp, T, Weight, kLayout, 2 * kSlots, kMostSlots>(slots);
    }
    return Kernels::template of<FormulaTraits<kOp, T, Weight, kLayout, kSlots>>();
  }
};

}  // namespace ridgeline::ops::rows
