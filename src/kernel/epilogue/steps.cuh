// Epilogue steps. Each maps (value, i, j) to a value, where i and j number a thread's own rows and columns.
#pragma once

namespace ridgeline::gemm {

template <class... Steps>
__device__ __forceinline__ auto chain(Steps... steps) {
  return [=](auto value, int i, int j) {
    ((value = steps(value, i, j)), ...);
    return value;
  };
}

template <class OfRow>
__device__ __forceinline__ auto scale_rows(OfRow scale) {
  return [=](auto value, int i, int) { return value * scale(i); };
}

template <class OfRow>
__device__ __forceinline__ auto bias_rows(OfRow bias) {
  return [=](auto value, int i, int) { return value + bias(i); };
}

template <class Real, int kColumns>
__device__ __forceinline__ auto scale_and_bias_columns(const Real (&scales)[kColumns], const Real (&biases)[kColumns]) {
  return [&](Real value, int, int j) { return fma(value, scales[j], biases[j]); };
}

template <class Function>
__device__ __forceinline__ auto activate(Function function) {
  return [=](float value, int, int) { return function(value); };
}

}  // namespace ridgeline::gemm
