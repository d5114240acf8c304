#include "ops/matmul/sm80/kernel.cuh"

namespace ridgeline::ops::matmul::sm80 {

template KernelFunction instance_of<Math::fp16>(Size size);
template KernelFunction instance_of<Math::bf16>(Size size);
template KernelFunction instance_of<Math::fp16_sums>(Size size);

}  // namespace ridgeline::ops::matmul::sm80
