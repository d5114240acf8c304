#include <algorithm>

#include "ops/moe/packing.h"
#include "ridgeline/error.h"
#include "ridgeline/moe_parallel.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

constexpr std::int64_t kBlock = ops::moe::kBlockColumns;
constexpr std::int64_t kMostParts = 1 << 30;

struct Part {
  std::int64_t first;
  std::int64_t count;
};

Part part_of(std::int64_t total, std::int64_t parts, std::int64_t index) {
  const std::int64_t larger = total % parts;
  return {(index * (total / parts)) + std::min(index, larger), (total / parts) + (index < larger ? 1 : 0)};
}

}  // namespace

MoeShard moe_shard(const MoeSplit& split, std::int64_t rank) {
  const auto& [all_experts, all_hidden, tp, ep] = split;
  if (all_experts < 1 || all_hidden < 1 || all_hidden % kBlock != 0) {
    fail<InvalidArgument>("moe_shard: there are ", all_experts, " experts of ", all_hidden,
                          " hidden values; a layer needs an expert, and a positive multiple of 32 values");
  }
  if (std::min(tp, ep) < 1 || std::max(tp, ep) > kMostParts) {
    fail<InvalidArgument>("moe_shard: tp is ", tp, " and ep is ", ep, "; each must be from 1 to 2^30");
  }
  if (rank < 0 || rank >= tp * ep) fail<InvalidArgument>("moe_shard: there is no rank ", rank, " of ", tp * ep);

  const Part blocks = part_of(all_hidden / kBlock, tp, rank % tp);
  if (blocks.count == 0) return {0, 0, 0, kBlock};  // the kernels take no experts, but not experts of no width
  const Part experts = part_of(all_experts, ep, rank / tp);
  return {experts.first, experts.count, blocks.first * kBlock, blocks.count * kBlock};
}

}  // namespace ridgeline
