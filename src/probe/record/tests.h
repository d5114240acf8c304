// What a probe measures.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "ridgeline/dtype.h"

namespace ridgeline::probe {

// In the order in which they run and are shown.
enum class Test : std::uint8_t {
  fp64,
  fp32,
  tf32,
  fp16,
  fp16_acc16,
  bf16,
  fp8,
  fp8_fastacc,
  int8,
  int8_b_row_major,
  dram,
  host_to_device,
  device_to_host,
  card_to_card,
};

struct TestInfo {
  Test test;
  std::string_view name;
  std::string_view unit;
  DType dtype = DType::uint8;  // of a matmul's operands
  int least_capability = 0;    // of the cards that have the hardware
};

inline constexpr std::array kTests{
    TestInfo{Test::fp64, "fp64", "TFLOP/s", DType::fp64},
    TestInfo{Test::fp32, "fp32", "TFLOP/s", DType::fp32},
    TestInfo{Test::tf32, "tf32", "TFLOP/s", DType::fp32, 80},
    TestInfo{Test::fp16, "fp16", "TFLOP/s", DType::fp16},
    TestInfo{Test::fp16_acc16, "fp16_acc16", "TFLOP/s", DType::fp16},
    TestInfo{Test::bf16, "bf16", "TFLOP/s", DType::bf16, 80},
    TestInfo{Test::fp8, "fp8", "TFLOP/s", DType::e4m3, 89},
    TestInfo{Test::fp8_fastacc, "fp8_fastacc", "TFLOP/s", DType::e4m3, 89},
    TestInfo{Test::int8, "int8", "TOP/s", DType::int8},
    TestInfo{Test::int8_b_row_major, "int8_b_row_major", "TOP/s", DType::int8},
    TestInfo{Test::dram, "dram", "GB/s"},
    TestInfo{Test::host_to_device, "host_to_device", "GB/s"},
    TestInfo{Test::device_to_host, "device_to_host", "GB/s"},
    TestInfo{Test::card_to_card, "card_to_card", "GB/s"},
};

constexpr const TestInfo& info_of(Test test) { return kTests.at(static_cast<std::size_t>(test)); }
constexpr std::string_view name_of(Test test) { return info_of(test).name; }
constexpr bool is_matmul(Test test) { return test < Test::dram; }
// Its rate depends on the host as much as on the card.
constexpr bool is_link(Test test) { return test > Test::dram; }

}  // namespace ridgeline::probe
