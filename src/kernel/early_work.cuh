#pragma once

#include <cstdint>

namespace ridgeline::gpu {

// Keeps the arithmetic that leads to these integers and pointers ahead of wait_for_previous_kernel(), where it costs no
// time. The compiler would otherwise put it off, and ptxas would move the wait above what remained.
template <class... Values>
__device__ __forceinline__ void compute_now(Values&... values) {
  const auto word_of = []<class Value>(Value& value) {
    if constexpr (sizeof(Value) == 8) {
      asm volatile("" : "+l"(value));
      return static_cast<unsigned>(reinterpret_cast<const std::uint64_t&>(value) >> 16U);
    } else {
      asm volatile("" : "+r"(value));
      return static_cast<unsigned>(value);
    }
  };
  if ((word_of(values) & ...) == 0x7FFFFFFFU) __nanosleep(0);  // rare and harmless
}

}  // namespace ridgeline::gpu
