#include "ops/moe/parallel/rank.h"

#include "ops/moe/layer.h"
#include "ops/moe/parallel/messages.h"
#include "ridgeline/error.h"
#include "runtime/cuda/device.h"
#include "runtime/text.h"

namespace ridgeline {
namespace ops::moe {
namespace {

MoeShard shard_in(const char* op, const gpu::Communicator& communicator, const MoeSplit& split) {
  const int size = communicator.size();
  if (split.tp < 1 || size % split.tp != 0 || size / split.tp != split.ep) {
    fail<InvalidArgument>(op, ": tp is ", split.tp, " and ep is ", split.ep,
                          "; their product must be the communicator's size, ", size);
  }
  return moe_shard(split, communicator.rank());
}

bool is_dense(const TensorView& matrix) {
  return matrix.strides()[1] == 1 && (matrix.shape()[0] == 1 || matrix.strides()[0] == matrix.shape()[1]);
}

}  // namespace

Rank::Rank(const char* op, const gpu::Nccl& nccl, const Context& context, const Experts& experts, const MoeGroup& group)
    : op_(op),
      context_(context),
      group_(group),
      communicator_(op, nccl, group.communicator, context),
      shard_(shard_in(op, communicator_, group.split)),
      experts_(experts) {
  if (shard_.first_hidden != 0) experts_.b2.reset();
}

std::int64_t Rank::first_expert_for(std::int64_t given) const {
  if (given != 0)
    fail<InvalidArgument>(op_, ": first_expert is ", given, "; leave it at 0, since the split decides it");
  return shard_.first_expert;
}

std::int64_t Rank::checked_capacity(const Problem& problem) const {
  if (problem.w1.experts != shard_.experts || problem.hidden() != shard_.hidden) {
    fail<InvalidArgument>(op_, ": there are ", problem.w1.experts, " experts of ", problem.hidden(),
                          " hidden values, but the shard of rank ", communicator_.rank(), " is ", shard_.experts,
                          " of ", shard_.hidden, "; cut the weights as moe_shard says");
  }
  const std::int64_t capacity = group_.max_tokens.value_or(problem.tokens);
  if (capacity < problem.tokens) {
    fail<InvalidArgument>(op_, ": x has ", problem.tokens, " tokens, but max_tokens is ", capacity);
  }
  if (group_.replicated) return problem.tokens;
  if (capacity > kMaxTokens / communicator_.size()) {
    fail<InvalidArgument>(op_, ": ", communicator_.size(), " ranks have ", capacity, " tokens each; give up to ",
                          kMaxTokens, " in all");
  }
  return capacity;
}

void Rank::run_layer(const TensorView& out, const TensorView& x, const TensorView& router_weight,
                     MoeOptions options) const {
  options.first_expert = first_expert_for(options.first_expert);
  Problem problem = checked_layer(op_, context_.device, out, x, router_weight, experts_, options);
  if (router_weight.shape()[0] != group_.split.experts) {
    fail<InvalidArgument>(op_, ": router_weight is ", router_weight.shape(), "; it must know all the split's ",
                          group_.split.experts, " experts");
  }
  const std::int64_t capacity = checked_capacity(problem);
  if (capacity == 0) return;
  const gpu::DeviceGuard guard(context_.device);
  if (group_.replicated) {
    sum_replicas(out, [&](const TensorView& partial) {
      ridgeline::moe(context_, partial, x, router_weight, experts_, options);
    });
    return;
  }
  const gpu::Scratch routing = run_router(context_, problem, x, router_weight, options);
  exchange(out, problem, capacity);
}

void Rank::run_experts(const TensorView& out, const TensorView& x, const TensorView& ids, const TensorView& weights,
                       MoeExpertsOptions options) const {
  options.first_expert = first_expert_for(options.first_expert);
  const Problem problem = checked_experts(op_, context_.device, out, x, ids, weights, experts_, options);
  const std::int64_t capacity = checked_capacity(problem);
  if (capacity == 0) return;
  const gpu::DeviceGuard guard(context_.device);
  if (!group_.replicated) return exchange(out, problem, capacity);
  sum_replicas(out,
               [&](const TensorView& partial) { moe_experts(context_, partial, x, ids, weights, experts_, options); });
}

void Rank::sum_replicas(const TensorView& out, const std::function<void(const TensorView& partial)>& compute) const {
  const bool in_place = is_dense(out);
  std::byte* dense = nullptr;
  const gpu::Scratch scratch(context_, {{dense, in_place ? 0 : out.element_count() * size_of(out.dtype())}});
  const TensorView sums = in_place ? out : TensorView(dense, out.dtype(), out.shape());
  compute(sums);
  communicator_.sum_for_all(sums.data(), sums.element_count(), sums.dtype());
  if (!in_place) copy_rows(context_, out, sums);
}

// Every rank applies its shard to everyone's tokens, and each token's owner gets the sum.
void Rank::exchange(const TensorView& out, const Problem& own, std::int64_t capacity) const {
  const Messages sent(own, capacity);
  const Messages all(own, capacity * communicator_.size());
  const std::int64_t sum_bytes = capacity * own.width() * size_of(out.dtype());
  std::byte* lines = nullptr;
  std::byte* partials = nullptr;
  const gpu::Scratch scratch(context_, {{lines, all.bytes()}, {partials, sum_bytes * communicator_.size()}});

  write_messages(context_, own, sent, lines + (communicator_.rank() * sent.bytes()));
  communicator_.gather(lines, sent.bytes());
  MoeExpertsOptions options{.first_expert = shard_.first_expert};
  if (all.x_dtype == DType::e4m3) options.scale_x = all.scales(lines);
  moe_experts(context_, {partials, out.dtype(), {all.count, all.width}}, all.x(lines), all.ids(lines),
              all.weights(lines), experts_, options);

  const bool in_place = own.tokens == capacity && is_dense(out);
  void* const sums = in_place ? out.data() : partials + (communicator_.rank() * sum_bytes);
  communicator_.sum_for_owners(sums, partials, capacity * own.width(), out.dtype());
  if (!in_place) copy_rows(context_, out, {sums, out.dtype(), out.shape()});
}

}  // namespace ops::moe

namespace {

const gpu::Nccl& nccl_for(const char* op, const Context& context) {
  if (context.device.kind == Device::Kind::cpu)
    fail<Unsupported>(op, ": the context's device is cpu; NCCL needs a card");
  return gpu::loaded_nccl();
}

}  // namespace

void moe_parallel(const Context& context, const TensorView& out, const TensorView& x, const TensorView& router_weight,
                  const Experts& experts, const MoeGroup& group, const MoeOptions& options) {
  constexpr const char* kOp = "moe_parallel";
  ops::moe::Rank(kOp, nccl_for(kOp, context), context, experts, group).run_layer(out, x, router_weight, options);
}

void moe_experts_parallel(const Context& context, const TensorView& out, const TensorView& x, const TensorView& ids,
                          const TensorView& weights, const Experts& experts, const MoeGroup& group,
                          const MoeExpertsOptions& options) {
  constexpr const char* kOp = "moe_experts_parallel";
  ops::moe::Rank(kOp, nccl_for(kOp, context), context, experts, group).run_experts(out, x, ids, weights, options);
}

}  // namespace ridgeline
