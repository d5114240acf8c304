// Scales a consumer's accumulators, adds the bias, gates those of the first GEMM, and writes them token by token. The
// tensor cores idle meanwhile, so its terms are fetched beforehand and no step waits for a single load.
#pragma once

#include "kernel/gemm/sm90/kernel.cuh"
#include "ops/moe/sm90/launch.h"
#include "ops/moe/sorted/results.cuh"

namespace ridgeline::ops::moe::sm90 {

constexpr int kConsumerPairs = gpu::kWgmmaRows / 2;
constexpr int kGroupRows = 32;  // whose results are worked out together
constexpr int kChunkRows = 64;  // that pass through shared memory together

// What a work tile's accumulators need. A row's scale lies beside the others of its group that the same thread has.
struct alignas(16) TileTerms {
  PairTerms pairs[kTilePairs];
  float row_scales[kMaxTileRows];
  unsigned changes[2];  // of all the rows, as two warps found them

  static __device__ __forceinline__ int place_of(unsigned row) {
    return static_cast<int>((row / kGroupRows * kGroupRows) + (row / 2 % 4 * 8) + (row / 8 % 4 * 2) + (row % 2));
  }
};

struct TermPipeline {
  static constexpr int kSlots = 2;

  gpu::SlotBarriers barriers[kSlots];
  TileTerms terms[kSlots];
};

// A consumer's own. Its rows are padded to spread them over the banks.
struct alignas(16) Staging {
  std::byte rows[kChunkRows][(4 * kConsumerPairs) + 16];
};

template <int kMostRows, Form kForm>
class TileWriter {
 public:
  __device__ __forceinline__ TileWriter(const Gemm& gemm, const GroupedTile& work_tile, const TileTerms& terms,
                                        int consumer, Staging& staging)
      : gemm_(gemm), work_tile_(work_tile), terms_(terms), consumer_(consumer), staging_(staging) {}

  __device__ __forceinline__ void write(const gpu::Accumulator<kMostRows>& acc) const {
    if constexpr (kForm == Form::transposed) {
      write_as(acc, [](float first, float second) { return gpu::pack_pair<DType::bf16>(first, second); });
    } else {
      with_finish(gemm_, [&](auto finish) __attribute__((always_inline)) { write_as(acc, finish); });
    }
  }

 private:
  static constexpr int kOwnRows = kGroupRows / 4;

  static __device__ __forceinline__ unsigned thread() { return threadIdx.x % gpu::kWarpgroupThreads; }
  __device__ __forceinline__ void meet() const {
    gpu::sync_threads(kFirstConsumerBarrier + consumer_, gpu::kWarpgroupThreads);
  }

  // The vectors that a thread copies out: the same one of every kRowsApart-th row.
  template <int kResultBytes>
  struct Column {
    static constexpr int kVectors = kConsumerPairs * kResultBytes / 16;
    static constexpr int kRowsApart = gpu::kWarpgroupThreads / kVectors;

    int first_row = static_cast<int>(thread() / kVectors);
    int rows;  // of the tile, from first_row on
    std::byte* target;
    int row_bytes = kLineBytes;
    bool is_padding;

    __device__ __forceinline__ Column(const Gemm& gemm, const GroupedTile& work_tile, int consumer) {
      const int index = (((2 * work_tile.column_tile) + consumer) * kVectors) + static_cast<int>(thread() % kVectors);
      const int vectors = gemm.weights.pairs() * kResultBytes / 16;
      const int row = work_tile.first_row + first_row;
      is_padding = index >= vectors;
      if constexpr (kResultBytes == 4) {
        row_bytes = 16 * vectors;
        target = gemm.outputs + (std::int64_t{row} * row_bytes) + (16 * index);
        rows = is_padding ? 0 : work_tile.rows - first_row;
      } else {
        target = gemm.hidden.lines.vector(row, index);
        rows = work_tile.rows - first_row;
      }
    }
  };

  template <class Finish>
  __device__ __forceinline__ void write_as(const gpu::Accumulator<kMostRows>& acc, Finish finish) const {
    using Result = decltype(finish(0, 0));
    using Scales = std::array<float, kOwnRows>;
    const auto scales_of = [&](int first) {
      const auto* fours = reinterpret_cast<const float4*>(&terms_.row_scales[first + (kOwnRows * (thread() % 4))]);
      return __builtin_bit_cast(Scales, std::array{fours[0], fours[1]});
    };
    const PairTerms pair = terms_.pairs[(consumer_ * kConsumerPairs) + (thread() / 4)];
    Scales scales = scales_of(0);
    const Column<sizeof(Result)> column(gemm_, work_tile_, consumer_);
#pragma unroll
    for (int first = 0; first < kMostRows; first += kGroupRows) {
      Result results[kOwnRows];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        results[i] = pair.result(
            finish, scales[i], [&](int half) { return acc.values[(first / 2) + (i / 2 * 4) + (2 * half) + (i % 2)]; });
      }
      if (first + kGroupRows < kMostRows) scales = scales_of(first + kGroupRows);
      if (first % kChunkRows == 0) meet();  // the previous chunk has been read
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        const unsigned row = (first % kChunkRows) + (i / 2 * 8) + (2 * (thread() % 4)) + (i % 2);
        if constexpr (kForm == Form::transposed) {  // a thread's two columns are 8 apart
          auto* const own = reinterpret_cast<std::uint16_t*>(staging_.rows[row]) + (thread() / 32 * 8) + (thread() / 4);
          own[0] = results[i];
          own[8] = results[i] >> 16U;
        } else {
          reinterpret_cast<Result*>(staging_.rows[row])[thread() / 4] = results[i];
        }
      }
      const bool is_last = first + kGroupRows >= work_tile_.rows;
      if (is_last || (first + kGroupRows) % kChunkRows == 0) copy_out(column, first / kChunkRows * kChunkRows);
      if (is_last) break;
    }
  }

  // Hidden values past the weights' end are zeros, since the next GEMM reads whole lines.
  template <int kResultBytes>
  __device__ __forceinline__ void copy_out(const Column<kResultBytes>& column, int first) const {
    constexpr int kApart = Column<kResultBytes>::kRowsApart;
    meet();
    uint4 vectors[kChunkRows / kApart];
#pragma unroll
    for (int i = 0; i < kChunkRows / kApart; ++i) {
      vectors[i] =
          reinterpret_cast<const uint4*>(staging_.rows[column.first_row + (i * kApart)])[thread() % column.kVectors];
    }
#pragma unroll
    for (int i = 0; i < kChunkRows / kApart; ++i) {
      const int row = first + (i * kApart);
      std::byte* const target = column.target + (row * column.row_bytes);
      const uint4 vector = kResultBytes < 4 && column.is_padding ? uint4{} : vectors[i];
      gpu::store_vector_if(row < column.rows, target, {vector.x, vector.y, vector.z, vector.w});
    }
  }

  const Gemm& gemm_;
  const GroupedTile& work_tile_;
  const TileTerms& terms_;
  int consumer_;
  Staging& staging_;
};

template <int kMostRows, Form kForm>
struct ExpertEpilogue {
  struct Terms {};

  const Gemm& gemm;
  const TermPipeline& slots;
  Staging& staging;
  int consumer;
  gpu::PipelineReader pipeline;

  // The steps, modulo 32, at which a scale of the next work tile's rows changes.
  __device__ __forceinline__ unsigned changes() {
    pipeline.wait_full();
    return gpu::uniform(slots.terms[pipeline.slot()].changes[0] | slots.terms[pipeline.slot()].changes[1]);
  }

  __device__ __forceinline__ void during(int /*step*/, int /*steps*/) const {}
  __device__ __forceinline__ void prepare(Terms& /*terms*/, bool /*is_last*/) const {}

  __device__ __forceinline__ void write(const GroupedTile& tile, const gpu::Accumulator<kMostRows>& acc,
                                        Terms /*terms*/, bool /*is_last*/) {
    pipeline.wait_full();
    TileWriter<kMostRows, kForm>(gemm, tile, slots.terms[pipeline.slot()], consumer, staging).write(acc);
    pipeline.release_and_advance();
  }
};

}  // namespace ridgeline::ops::moe::sm90
