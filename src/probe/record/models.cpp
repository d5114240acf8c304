// The data on each model of card. A figure without a source stays out.
#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "probe/record/rates.h"
#include "report/cards.h"

namespace ridgeline::probe {
namespace {

struct Family {
  std::vector<std::string_view> models;  // whole words of a card's name
  PeakRates rates;
};

constexpr std::string_view kSolved = "solved from a gpubench run's rates, clocks and percentages (2026-10-22)";
constexpr std::string_view kLightning =
    "NVIDIA's figures, as pytorch-lightning's throughput.py quotes them; fp16 in the ratio of its class of card";

const std::vector<Family>& families() {
  // The rates are fp64 (on tensor cores where they have it), fp32, tf32, fp16, fp16_acc16, fp8 and int8.
  static const std::vector<Family> table{
      {{"A100"}, {128, 128, 1024, 2048, 2048, 0, 4096, "glennklockwood.com/garden/processors/A100, at 1410 MHz"}},
      {{"RTX A4000", "RTX A5000", "A40"}, {4, 256, 512, 1024, 1024, 0, 2048, kSolved}},
      {{"A10", "RTX A6000"}, {4, 256, 512, 1024, 1024, 0, 2048, kLightning}},
      {{"RTX 3050", "RTX 3060", "RTX 3070", "RTX 3080", "RTX 3090"}, {4, 256, 256, 512, 1024, 0, 2048, kLightning}},
      {{"RTX 6000 Ada"}, {4, 256, 512, 1024, 1024, 2048, 2048, "the L40S's, which has the same 142 SMs of AD102"}},
      {{"Quadro RTX 6000"}, {4, 128, 0, 1024, 1024, 0, 2048, "hmc-tech.com's tables for the T40, the same TU102"}},
      {{"RTX PRO 6000"}, {4, 256, 512, 1024, 1024, 2048, 2048, "hmc-tech.com's tables, at 2617 MHz"}},
      {{"RTX 2000 Ada"}, {4, 256, 512, 1024, 1024, 2048, 2048, kSolved}},
      {{"L4", "L40S"}, {4, 256, 512, 1024, 1024, 2048, 2048, "hmc-tech.com's tables"}},
      {{"RTX 4060", "RTX 4070", "RTX 4080", "RTX 4090"},
       {4, 256, 256, 512, 1024, 1024, 2048, "hmc-tech.com's tables; ReinForce-II/mmapeak, pull request 5"}},
      {{"H100", "H200", "GH200"},
       {256, 256, 2048, 4096, 4096, 8192, 8192,
        "NVIDIA's developer forum, thread 244727; NVIDIA/cudnn-frontend, pull request 650"}},
      {{"B200"},
       {128, 256, 4096, 8192, 8192, 16384, 16384, "hmc-tech.com's tables; NVIDIA/cudnn-frontend, pull request 650"}},
      {{"RTX 5060", "RTX 5070", "RTX 5080", "RTX 5090"},
       {0, 0, 0, 512, 1024, 1024, 0, "flashinfer-ai/flashinfer, issue 3628; triton-lang/triton, issue 11320"}},
  };
  return table;
}

// The SMs, the boost clock and the bus's GB/s, as NVIDIA's data sheets give them.
constexpr std::array<DataSheet, 19> kDataSheets{{
    {"A10", 72, 1695, 600},
    {"A100-SXM4-40GB", 108, 1410, 1555},
    {"A100-SXM4-80GB", 108, 1410, 2039},
    {"A40", 84, 1740, 696},
    {"H100 80GB HBM3", 132, 1830, 3352},
    {"H200", 132, 1830, 4814},
    {"L4", 58, 2040, 300},
    {"L40S", 142, 2520, 864},
    {"RTX 2000 Ada", 22, 2130, 224},
    {"RTX 3090", 82, 1695, 936},
    {"RTX 4080 SUPER", 80, 2550, 736},
    {"RTX 4090", 128, 2520, 1008},
    {"RTX 5070", 48, 2512, 672},
    {"RTX 5090", 170, 2407, 1792},
    {"RTX 6000 Ada", 142, 2505, 960},
    {"RTX A4000", 48, 1560, 448},
    {"RTX A5000", 64, 1695, 768},
    {"RTX A6000", 84, 1800, 768},
    {"RTX PRO 6000 Blackwell Workstation Edition", 188, 2617, 1792},
}};

// So that L4 is no L40, and A40 no A400.
bool has_words(std::string_view name, std::string_view words) {
  const auto is_boundary = [&](std::size_t at) {
    return at >= name.size() || std::isalnum(static_cast<unsigned char>(name[at])) == 0;
  };
  const std::size_t at = name.find(words);
  return at != std::string_view::npos && (at == 0 || is_boundary(at - 1)) && is_boundary(at + words.size());
}

}  // namespace

const PeakRates* peak_rates_of(std::string_view card_name) {
  for (const Family& family : families()) {
    if (std::ranges::any_of(family.models, [&](std::string_view model) { return has_words(card_name, model); })) {
      return &family.rates;
    }
  }
  return nullptr;
}

const DataSheet* data_sheet_of(std::string_view card_name) {
  const auto id_of = [](const DataSheet& sheet) { return report::model_id(sheet.model); };
  const auto* const found = std::ranges::find(kDataSheets, report::model_id(card_name), id_of);
  return found == kDataSheets.end() ? nullptr : found;
}

bool suits_our_kernels(std::string_view card_name) { return peak_rates_of(card_name) == peak_rates_of("H100"); }

bool has_timed_our_kernels(std::string_view card_name) {
  return card_name == "NVIDIA H100 80GB HBM3" || card_name == "NVIDIA H200";
}

std::span<const Reference> healthy_references() {
  using enum Test;
  constexpr const char* kGpubench = "a gpubench run on one rented card, through PyTorch 2.14 (2026-10-22)";
  // clang-format off
  static const std::vector<Reference> table{
      {"NVIDIA H100 80GB HBM3", "Ridgeline's probe of one card at 700 W (2026-12-29)",
       {{fp64, 54.90}, {fp32, 53.37}, {tf32, 357.2}, {fp16, 673.6}, {fp16_acc16, 693.3}, {bf16, 705.4},
        {fp8, 1285.0}, {fp8_fastacc, 1346.0}, {int8, 1431.0}, {int8_b_row_major, 1374.0}, {dram, 3011.0},
        {host_to_device, 41.56}, {device_to_host, 49.04}}},
      {"NVIDIA H200", "Ridgeline's probe of one card at 700 W (2026-12-31)",
       {{fp64, 56.87}, {fp32, 53.35}, {tf32, 349.0}, {fp16, 664.7}, {fp16_acc16, 682.5}, {bf16, 689.1},
        {fp8, 1248.0}, {fp8_fastacc, 1339.0}, {int8, 1407.0}, {int8_b_row_major, 1361.0}, {dram, 4243.0},
        {host_to_device, 55.53}, {device_to_host, 55.39}}},
      {"NVIDIA RTX 2000 Ada Generation", kGpubench,
       {{fp64, 0.19}, {fp32, 6.00}, {tf32, 17.14}, {fp16, 35.46}, {fp16_acc16, 38.49}, {bf16, 36.40}, {fp8, 73.76},
        {fp8_fastacc, 79.21}, {int8, 83.85}, {dram, 206.57}}},
      {"NVIDIA RTX A4000", kGpubench,
       {{fp64, 0.32}, {fp32, 12.44}, {tf32, 31.35}, {fp16, 61.81}, {fp16_acc16, 62.91}, {bf16, 62.33}, {int8, 116.94},
        {dram, 390.97}}},
      {"NVIDIA RTX A5000", kGpubench,
       {{fp64, 0.42}, {fp32, 17.32}, {tf32, 44.57}, {fp16, 88.33}, {fp16_acc16, 88.76}, {bf16, 90.62}, {int8, 166.62},
        {dram, 683.98}}},
      {"NVIDIA A40", kGpubench,
       {{fp64, 0.50}, {fp32, 23.31}, {tf32, 58.19}, {fp16, 118.11}, {fp16_acc16, 117.85}, {bf16, 122.04},
        {int8, 227.06}, {dram, 562.97}}},
  };
  // clang-format on
  return table;
}

}  // namespace ridgeline::probe
