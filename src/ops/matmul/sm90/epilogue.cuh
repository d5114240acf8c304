// What a consumer does to its finished accumulators in registers: scales, bias, activation and stores.
#pragma once

#include "kernel/epilogue/steps.cuh"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/sm90/last_tile.cuh"
#include "ops/matmul/sm90/staged_writer.cuh"

namespace ridgeline::ops::matmul::sm90 {

// Unlike gpu::store_element_if() it is a barrier to the compiler, without which the large tiles spill.
__device__ __forceinline__ void store_if(bool wanted, float* target, float value) {
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.f32 [%1], %2;\n}" ::"r"(static_cast<int>(wanted)),
               "l"(__cvta_generic_to_global(target)), "f"(value)
               : "memory");
}

// Eight lanes fill a 32-byte sector, so four-byte results need no staging. Those of int32 come as a float's bits.
template <Tile kTile>
__device__ __forceinline__ void store_words(const Parameters& parameters, Place<kTile> place, const WorkTile& tile,
                                            Accumulators<kTile>& acc) {
  const Matrix& out = parameters.out;
  const int first_row = tile.row + place.row();
  const int first_column = tile.column + place.column();
  float* const corner = static_cast<float*>(out.data) + (tile.split * parameters.split_stride) +
                        out.offset({tile.outer_batch, tile.inner_batch}, first_row, first_column);
#pragma unroll
  for (int j = 0; j < 2 * kTile.panels(); ++j) {
    const int column = column_offset(j);
    const int rows = first_column + column < parameters.n ? parameters.m - first_row : 0;
    float* target = corner + (column * out.column_stride);
#pragma unroll
    for (int i = 0; i < kTile.rows / 4; ++i) {
      store_if(row_offset(i) < rows, target, acc.at(i, j));
      target += (row_offset(i + 1) - row_offset(i)) * out.row_stride;
    }
  }
}

// Unless kIsDense, only the tensor map knows where the output ends.
template <Tile kTile, bool kIsDense>
class TileEpilogue {
 public:
  // Of a thread's columns.
  struct Terms {
    float scales[2 * kTile.panels()];
    float biases[2 * kTile.panels()];
  };

  __device__ __forceinline__ TileEpilogue(const Parameters& parameters, Place<kTile> place)
      : parameters_(parameters), place_(place), writer_(parameters, place), vectors_(&shared().vectors, 1) {}

  // By then the previous tile's first half has left. Consumers differ, so that one keeps the tensor cores busy.
  __device__ __forceinline__ void during(int step, int steps) {
    if (step == min(3 + place_.consumer, steps - 1)) writer_.send_held_half();
  }

  __device__ __forceinline__ void prepare(Terms& terms, bool is_last) {
    if (parameters_.has_vectors) {
      vectors_.wait_full();
#pragma unroll
      for (int j = 0; j < 2 * kTile.panels(); ++j) {
        const int column = place_.column() + column_offset(j);
        terms.scales[j] = shared().column_scale[column];
        terms.biases[j] = parameters_.epilogue.bias.row_stride == 0 ? shared().bias[column] : 0;
      }
    }
    if (!is_last) writer_.claim_buffer();
  }

  __device__ __forceinline__ void write(const WorkTile& tile, Accumulators<kTile>& acc, const Terms& terms,
                                        bool is_last) {
    if constexpr (kIsDense && !kTile.holds_half) {
      if (is_last && parameters_.last_by_threads) [[likely]] {
        if (parameters_.has_vectors) [[unlikely]]
          acc.transform(scale_and_bias_columns(terms.scales, terms.biases));
        return store_last_tile(parameters_, place_, tile, acc);
      }
    }
    apply_steps(acc, terms);
    if (parameters_.out.dtype == DType::fp16) {
      writer_.template write<DType::fp16>(tile, acc, is_last);
    } else if (parameters_.out.dtype == DType::bf16) {
      writer_.template write<DType::bf16>(tile, acc, is_last);
    } else {
      store_words(parameters_, place_, tile, acc);
    }
    if (parameters_.has_vectors) {
      __syncwarp();
      vectors_.release_and_advance();
    }
  }

 private:
  __device__ __forceinline__ Bookkeeping<kTile>& shared() const { return bookkeeping<kTile>(parameters_); }

  __device__ __forceinline__ void apply_steps(Accumulators<kTile>& acc, const Terms& terms) const {
    const Epilogue& epilogue = parameters_.epilogue;
    const auto of_columns = scale_and_bias_columns(terms.scales, terms.biases);
    if (parameters_.plain_epilogue) [[likely]] {
      if (parameters_.has_vectors) acc.transform(of_columns);
      return;
    }
    if (parameters_.has_vectors) {
      const auto in = [&](const float* vector) {
        return [=, first = place_.row()](int i) { return vector[first + row_offset(i)]; };
      };
      if (epilogue.row_scale.row_stride != 0) acc.transform(scale_rows(in(shared().row_scale)));
      acc.transform(of_columns);
      if (epilogue.bias.row_stride != 0) acc.transform(bias_rows(in(shared().bias)));
    }
    with_activation(epilogue, [&](auto function) { acc.transform(activate(function)); });
  }

  const Parameters& parameters_;
  Place<kTile> place_;
  StagedWriter<kTile> writer_;
  gpu::PipelineReader vectors_;
};

}  // namespace ridgeline::ops::matmul::sm90
