#include "ops/matmul/sm80/kernel.cuh"

namespace ridgeline::ops::matmul::sm80 {

template KernelFunction instance_of<Math::tf32>(Size size);
template KernelFunction instance_of<Math::fp32>(Size size);
template KernelFunction instance_of<Math::fp64>(Size size);

}  // namespace ridgeline::ops::matmul::sm80
