#include "ops/matmul/sm80/kernel.cuh"

namespace ridgeline::ops::matmul::sm80 {

template KernelFunction instance_of<Math::fp8>(Size size);
template KernelFunction instance_of<Math::int8>(Size size);

}  // namespace ridgeline::ops::matmul::sm80
