// Global-memory access in 16-byte vectors of fp16, bf16 or fp32.
//
// Loaded values stay packed in 32-bit words until they are used, since unpacking would wait for the load. Accesses are
// volatile and carry their own condition: a batch of them then stays free of branches, and ahead of its first use.
// A load that is not wanted leaves its target as it was.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstdint>
#include <type_traits>

namespace ridgeline::gpu {

using Vector = std::array<std::uint32_t, 4>;

template <class T>
constexpr int kPerWord = sizeof(std::uint32_t) / sizeof(T);

// Without a cache hint: even L1::no_allocate makes L2 evict the line first, which slows a stream by several percent.
__device__ __forceinline__ void load_vector_if(bool wanted, Vector& v, const void* address) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4];}"
               : "+r"(v[0]), "+r"(v[1]), "+r"(v[2]), "+r"(v[3])
               : "l"(address), "r"(unsigned{wanted}));
}

// One element, into the low bits of a word.
template <class T>
__device__ __forceinline__ void load_element_if(bool wanted, std::uint32_t& word, const T* address) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u%3 %0, [%1];}"
               : "+r"(word)
               : "l"(address), "r"(unsigned{wanted}), "n"(8 * sizeof(T)));
}

__device__ __forceinline__ void store_vector_if(bool wanted, void* address, const Vector& v) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.v4.u32 [%0], {%1, %2, %3, %4};}" ::"l"(address),
               "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]), "r"(unsigned{wanted}));
}

template <class T>
__device__ __forceinline__ void store_element_if(bool wanted, T* address, std::uint32_t word) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u%3 [%0], %1;}" ::"l"(address), "r"(word),
               "r"(unsigned{wanted}), "n"(8 * sizeof(T)));
}

__device__ __forceinline__ void prefetch_to_l2_if(bool wanted, const void* address) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p prefetch.global.L2 [%0];}" ::"l"(address),
               "r"(unsigned{wanted}));
}

// A word whose elements are all -inf.
template <class T>
constexpr std::uint32_t kMinusInfinities = std::is_same_v<T, float>    ? 0xFF800000U
                                           : std::is_same_v<T, __half> ? 0xFC00FC00U
                                                                       : 0xFF80FF80U;

// Element `index` of a word.
template <class T>
__device__ __forceinline__ float unpack(std::uint32_t word, int index) {
  if constexpr (std::is_same_v<T, float>) {
    return __uint_as_float(word);
  } else if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = reinterpret_cast<const __half2&>(word);
    return index == 0 ? __low2float(pair) : __high2float(pair);
  } else {
    return __uint_as_float(index == 0 ? word << 16U : word & 0xFFFF0000U);
  }
}

// The word of `low` and, if it has room, `high`, each rounded to T.
template <class T>
__device__ __forceinline__ std::uint32_t pack_word(float low, float high) {
  if constexpr (std::is_same_v<T, float>) {
    return __float_as_uint(low);
  } else if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const std::uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const std::uint32_t&>(pair);
  }
}

// The vector of value(0), value(1) and so on.
template <class T, class Value>
__device__ __forceinline__ Vector pack_vector(Value value) {
  Vector v;
#pragma unroll
  for (int i = 0; i < 4; ++i) v[i] = pack_word<T>(value(i * kPerWord<T>), value(((i + 1) * kPerWord<T>)-1));
  return v;
}

// The vector that starts `shift` elements into `low` and runs on into `high`. It selects, since indexing registers by a
// run-time value would move them to local memory.
template <class T>
__device__ __forceinline__ Vector shifted(const Vector& low, const Vector& high, int shift) {
  const unsigned bytes = shift * sizeof(T);
  std::array<std::uint32_t, 8> words{low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (bytes & 8U) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (bytes & 4U) != 0 ? words[i + 1] : words[i];
  Vector v;
#pragma unroll
  for (int i = 0; i < 4; ++i) v[i] = sizeof(T) == 2 ? __funnelshift_r(words[i], words[i + 1], bytes * 8) : words[i];
  return v;
}

}  // namespace ridgeline::gpu
