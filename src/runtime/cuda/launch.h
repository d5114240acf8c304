#pragma once

#include <vector_types.h>

#include "ridgeline/context.h"

namespace ridgeline::gpu {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
  int cluster = 1;  // blocks along x
};

void launch_untyped(const void* kernel, const LaunchShape& shape, const Context& context, const void* parameters);

// Queues a kernel on the context's stream; its device must be current.
// From compute capability 9.0 on, the kernel may start before the one ahead of it ends. So EVERY kernel launched here
// must call gpu::wait_for_previous_kernel() (kernel/launch_order.cuh) before it touches global memory.
template <class Parameters>
void launch(void (*kernel)(Parameters), const LaunchShape& shape, const Context& context,
            const Parameters& parameters) {
  launch_untyped(reinterpret_cast<const void*>(kernel), shape, context, &parameters);
}

}  // namespace ridgeline::gpu
