// One thread's share of a row, in registers. It hides the layout from the formulas.
#pragma once

#include <array>
#include <cstdint>

#include "kernel/rowwise/tiling.h"
#include "kernel/vector_access.cuh"

namespace ridgeline::rowwise {

using RoleSet = unsigned;
constexpr RoleSet kAnyRoles = 0;
constexpr RoleSet role_bit(Role role) { return 1U << role; }

// A share's elements are numbered slot by slot, and then the loose one.
// Given kRoles, it serves only problems with just those tensors and one leading dimension, and so has no branches.
template <class T, Layout kRowLayout, int kSlotCount, RoleSet kRoles = kAnyRoles>
class Share {
 public:
  using Element = T;
  static constexpr Layout kLayout = kRowLayout;
  static constexpr int kSlots = kSlotCount;
  static constexpr int kWidth = width_of(kLayout, sizeof(T));
  static constexpr int kLoose = kSlots * kWidth;
  using Floats = std::array<float, kLoose + 1>;

  // Elements as they were loaded.
  template <class U>
  struct Packed {
    static constexpr int kPerVector = kVectorBytes / sizeof(U);
    static constexpr int kVectorsPerSlot = ceil_div(kWidth, kPerVector);  // two, for fp32 weights of 16-bit rows

    std::array<std::array<gpu::Vector, kVectorsPerSlot>, kSlots> slots;
    std::uint32_t loose;

    // Makes later reads unpack afresh. ptxas would rather keep the floats, in twice the registers, and spill; but it
    // cannot know that blockIdx.z is zero.
    template <bool kNeeded = (sizeof(U) == 2 && kWidth * kSlots > 16)>
    __device__ __forceinline__ void forget_floats() {
      if constexpr (kNeeded) {
        repeat<kSlots * 4>([&](int i) { slots[i / 4][0][i % 4] ^= blockIdx.z; });
      }
    }

    // Moves a lone vector's upper half down.
    __device__ __forceinline__ void lower_if(bool wanted) {
      static_assert(kSlots * kVectorsPerSlot == 1);
      gpu::Vector& words = slots[0][0];
      words = {wanted ? words[2] : words[0], wanted ? words[3] : words[1], 0, 0};
    }

    __device__ __forceinline__ float operator[](int i) const {
      if (i == kLoose) return gpu::unpack<U>(loose, 0);
      const int column = i % kWidth;
      const gpu::Vector& vector = slots[i / kWidth][column / kPerVector];
      return gpu::unpack<U>(vector[column % kPerVector / gpu::kPerWord<U>], column % gpu::kPerWord<U>);
    }
  };

  __device__ __forceinline__ Share(const Parameters& parameters, std::int64_t row, std::int64_t segment)
      : problem_(&parameters.problem),
        body_(body_of(*problem_, kLayout, kWidth, row)),
        span_(span_of(*problem_, parameters.tiling, body_, kWidth, segment, static_cast<int>(threadIdx.x))),
        row_(row) {
    point_at_row();
    fit_to_row();
  }

  // Makes the compiler hold the addresses in registers. In a loop over rows it would work them out again each turn.
  __device__ __forceinline__ void keep_addresses() {
    if constexpr (kLayout == Layout::peeled) asm("" : "+r"(span_.loose));
    keep_firsts();
  }

  // The same columns of a later row, which must have the same body.
  __device__ __forceinline__ Share after(int rows) const {
    Share other = *this;
    other.row_ += rows;
    other.point_at_row();
    other.fit_to_row();
    return other;
  }

  // As after(), in fewer instructions but more registers: it steps from this row's addresses.
  __device__ __forceinline__ Share stepped(int rows) const {
    Share other = *this;
    other.row_ += rows;
    if (kRoles != kAnyRoles || problem_->inner_rank == 0) {
      const unsigned scale = rows * sizeof(T);
      repeat<kRoleCount>([&](int role) {
        other.firsts_[role] =
            reinterpret_cast<T*>(reinterpret_cast<char*>(firsts_[role]) + (scale * problem_->row_stride[role]));
      });
    } else {
      other.point_at_row();
      other.keep_firsts();
    }
    other.fit_to_row();
    return other;
  }

  __device__ __forceinline__ const Problem& problem() const { return *problem_; }
  __device__ __forceinline__ const Span& span() const { return span_; }
  __device__ __forceinline__ std::int64_t row() const { return row_; }
  __device__ __forceinline__ bool has(Role role) const {
    return kRoles == kAnyRoles ? problem_->data[role] != nullptr : (kRoles & role_bit(role)) != 0;
  }

  // Past the last row a share is empty, and its thread only keeps the others company.
  __device__ __forceinline__ bool has_row() const { return row_ < problem_->rows; }

  // Calls visit(i) for each element, even those that the row is too short to fill.
  template <class Visit>
  __device__ __forceinline__ static void for_each(Visit visit) {
    repeat<kLoose + (kLayout == Layout::peeled ? 1 : 0)>(visit);
  }

  // These three are not for peeled rows. column(i) is where element i's slot starts.
  __device__ __forceinline__ bool fills(int i) const { return filled_.has(i / kWidth); }
  __device__ __forceinline__ std::int64_t column(int i) const { return span_.first + (i / kWidth * span_.step); }
  __device__ __forceinline__ int count() const {
    int count = 0;
    repeat<kSlots>([&](int slot) { count += filled_.has(slot) ? kWidth : 0; });
    return count;
  }

  // Elements that the row does not fill are zero, or else -inf.
  __device__ __forceinline__ void load(Packed<T>& values, Role role) const { load_if(true, values, role, 0); }
  __device__ __forceinline__ void load_masked(Packed<T>& values, Role role) const {
    load_if(true, values, role, gpu::kMinusInfinities<T>);
  }

  // An absent tensor reads as zero.
  __device__ __forceinline__ void load_optional(Packed<T>& values, Role role) const {
    load_if(has(role), values, role, 0);
  }

  // These reach each slot shift(its column) columns further on. A slot that is not wanted(its column) reads as zero.
  template <class Shift, class Wanted>
  __device__ __forceinline__ void gather(Packed<T>& values, Role role, Shift shift, Wanted wanted) const {
    repeat<kSlots>([&](int slot) {
      load_slot(wanted(column(slot * kWidth)) && filled_.has(slot), values.slots[slot][0], shifted(role, slot, shift),
                0);
    });
  }

  template <class Shift, class Value>
  __device__ __forceinline__ void scatter(Role role, Shift shift, Value value) const {
    repeat<kSlots>([&](int slot) { store_slot(slot, shifted(role, slot, shift), value); });
  }

  // An absent one reads as zero.
  template <class U>
  __device__ __forceinline__ void load_bias(Packed<U>& values) const {
    values = {};
    if (problem_->bias.data != nullptr) load_columns(values, problem_->bias, [] { return 0; });
  }

  template <class U>
  __device__ __forceinline__ void load_weight(Packed<U>& values) const {
    load_columns(values, problem_->weight, [] { return 0; });
  }

  // Calls meanwhile() once the loads have started. It returns zero; if the compiler cannot know that, shifting the
  // weights, which waits for them, stays behind it.
  template <class U, class Meanwhile>
  __device__ __forceinline__ void load_columns(Packed<U>& values, const ColumnVector& vector,
                                               Meanwhile meanwhile) const {
    const std::int64_t stride = kLayout == Layout::strided ? vector.stride : 1;
    const U* first = static_cast<const U*>(vector.data) + (span_.first * stride);
    values = {};
    if constexpr (kLayout == Layout::strided) {
      repeat<kSlots>([&](int slot) {
        gpu::load_element_if(filled_.has(slot), values.slots[slot][0][0], first + (slot * (span_.step * stride)));
      });
      meanwhile();
    } else {
      if constexpr (kLayout == Layout::peeled)
        gpu::load_element_if(filled_.has_loose, values.loose, first + span_.loose);
      if constexpr (kLayout == Layout::peeled && sizeof(T) == 4) {
        load_weight_words(values, first);
        meanwhile();
      } else {
        load_weight_vectors(values, first, meanwhile);
      }
    }
  }

  __device__ __forceinline__ void prefetch(Role role) const {
    repeat<kSlots>([&](int slot) { gpu::prefetch_to_l2_if(filled_.has(slot), address(role, slot)); });
  }

  // Writes value(i) for each element that the row fills.
  template <class Value>
  __device__ __forceinline__ void store(Role role, Value value) const {
    repeat<kSlots>([&](int slot) { store_slot(slot, address(role, slot), value); });
    if constexpr (kLayout == Layout::peeled) {
      gpu::store_element_if(filled_.has_loose, firsts_[role] + span_.loose, gpu::pack_word<T>(value(kLoose), 0));
    }
  }

  // Writes the row's one fp32 result.
  __device__ __forceinline__ void store_total(float total) const {
    gpu::store_element_if(has_row() && span_.first == body_.begin, total_, __float_as_uint(total));
  }

 private:
  template <int kCount, class Visit>
  __device__ __forceinline__ static void repeat(Visit visit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) visit(i);
  }

  __device__ __forceinline__ void fit_to_row() {
    filled_ = span_;
    filled_.reach = has_row() ? span_.reach : 0;
    filled_.has_loose = has_row() && span_.has_loose;
  }

  __device__ __forceinline__ std::int64_t column_stride(Role role) const {
    return kLayout == Layout::strided ? problem_->column_stride[role] : 1;
  }

  __device__ __forceinline__ ByRole<std::int64_t> row_offsets() const {
    if constexpr (kRoles == kAnyRoles) {
      return problem_->offsets_of(row_);
    } else {
      ByRole<std::int64_t> offsets;
      repeat<kRoleCount>([&](int role) { offsets[role] = row_ * problem_->row_stride[role]; });
      return offsets;
    }
  }

  __device__ __forceinline__ void point_at_row() {
    const ByRole<std::int64_t> offsets = row_offsets();
    repeat<kRoleCount>([&](int role) {
      firsts_[role] =
          static_cast<T*>(problem_->data[role]) + (offsets[role] + (span_.first * column_stride(Role(role))));
    });
    total_ = static_cast<float*>(problem_->data[kOut]) + offsets[kOut];
  }

  __device__ __forceinline__ void keep_firsts() {
    repeat<kRoleCount>([&](int role) { asm("" : "+l"(firsts_[role])); });
  }

  __device__ __forceinline__ T* address(Role role, int slot) const {
    return firsts_[role] + (slot * (span_.step * column_stride(role)));
  }

  template <class Shift>
  __device__ __forceinline__ T* shifted(Role role, int slot, Shift shift) const {
    return address(role, slot) + (shift(column(slot * kWidth)) * column_stride(role));
  }

  __device__ __forceinline__ static void load_slot(bool wanted, gpu::Vector& vector, const T* source,
                                                   std::uint32_t filler) {
    vector = {filler, filler, filler, filler};
    if constexpr (kLayout == Layout::strided) {
      gpu::load_element_if(wanted, vector[0], source);
    } else {
      gpu::load_vector_if(wanted, vector, source);
    }
  }

  template <class Value>
  __device__ __forceinline__ void store_slot(int slot, T* target, Value value) const {
    if constexpr (kLayout == Layout::strided) {
      gpu::store_element_if(filled_.has(slot), target, gpu::pack_word<T>(value(slot), 0));
    } else {
      gpu::store_vector_if(filled_.has(slot), target,
                           gpu::pack_vector<T>([&](int i) { return value((slot * kWidth) + i); }));
    }
  }

  __device__ __forceinline__ void load_if(bool wanted, Packed<T>& values, Role role, std::uint32_t filler) const {
    repeat<kSlots>(
        [&](int slot) { load_slot(wanted && filled_.has(slot), values.slots[slot][0], address(role, slot), filler); });
    if constexpr (kLayout == Layout::peeled) {
      values.loose = filler;
      gpu::load_element_if(wanted && filled_.has_loose, values.loose, firsts_[role] + span_.loose);
    }
  }

  // A peeled row's vectors straddle the weight's. In fp32, four loads a slot cost less than shifting would.
  __device__ __forceinline__ void load_weight_words(Packed<float>& values, const float* first) const {
    repeat<kSlots>([&](int slot) {
      repeat<kWidth>([&](int i) {
        gpu::load_element_if(filled_.has(slot), values.slots[slot][0][i], first + (slot * span_.step) + i);
      });
    });
  }

  // A peeled row of 16-bit values reads one more vector a slot, and shifts.
  template <class U, class Meanwhile>
  __device__ __forceinline__ void load_weight_vectors(Packed<U>& values, const U* first, Meanwhile meanwhile) const {
    constexpr int kCount = Packed<U>::kVectorsPerSlot;
    constexpr int kPerVector = Packed<U>::kPerVector;
    const int shift = body_.begin & (kPerVector - 1);
    std::array<gpu::Vector, kSlots> extra{};
    repeat<kSlots>([&](int slot) {
      const U* start = first - shift + (std::int64_t{slot} * span_.step);
      repeat<kCount>(
          [&](int v) { gpu::load_vector_if(filled_.has(slot), values.slots[slot][v], start + (v * kPerVector)); });
      if constexpr (kLayout == Layout::peeled) {
        gpu::load_vector_if(filled_.has(slot) && shift != 0, extra[slot], start + kWidth);
      }
    });
    [[maybe_unused]] const int zero = meanwhile();
    if constexpr (kLayout == Layout::peeled) {
      repeat<kSlots>([&](int slot) {
        auto& vectors = values.slots[slot];
        repeat<kCount>([&](int v) {
          vectors[v] = gpu::shifted<U>(vectors[v], v + 1 < kCount ? vectors[v + 1] : extra[slot], shift + zero);
        });
      });
    }
  }

  const Problem* problem_;
  Body body_;
  Span span_;
  Span filled_;  // the same, or nothing past the last row
  std::int64_t row_;
  ByRole<T*> firsts_;
  float* total_;
};

}  // namespace ridgeline::rowwise
