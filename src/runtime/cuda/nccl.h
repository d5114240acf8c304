// Collectives on a caller's NCCL communicator. Nothing here needs NCCL's header or links against it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ridgeline/context.h"
#include "ridgeline/dtype.h"

struct ncclComm;

namespace ridgeline::gpu {

// NCCL's functions, whose enumerations are ints. Tests fill in their own.
struct Nccl {
  static constexpr int kSuccess = 0, kInProgress = 7;
  static constexpr int kUint8 = 1, kFloat16 = 6, kFloat32 = 7, kBfloat16 = 9;
  static constexpr int kSum = 0;

  using Query = int (*)(ncclComm*, int* answer);
  using Reduction = int (*)(const void* from, void* to, std::size_t count, int type, int op, ncclComm*, Stream);

  Query count;
  Query user_rank;
  Query cuda_device;
  Query async_error;
  int (*all_gather)(const void* from, void* to, std::size_t count, int type, ncclComm*, Stream);
  Reduction all_reduce;
  Reduction reduce_scatter;
  const char* (*error_string)(int result);
};

// The NCCL that the process has already loaded, since a communicator means nothing to another copy. Throws Unsupported
// if there is none.
const Nccl& loaded_nccl();

// Queues collectives on the context's stream. Each throws DeviceError if NCCL fails.
class Communicator {
 public:
  // Throws InvalidArgument if the handle is null or belongs to another card.
  Communicator(const char* op, const Nccl& nccl, ncclComm* handle, const Context& context);

  int rank() const { return rank_; }
  int size() const { return size_; }

  // `parts` has room for every rank's, and holds this rank's in its place.
  void gather(std::byte* parts, std::int64_t bytes_per_rank) const;
  // These take fp16, bf16 or fp32. `own` may be this rank's place in `parts`.
  void sum_for_owners(void* own, const void* parts, std::int64_t count_per_rank, DType dtype) const;
  void sum_for_all(void* values, std::int64_t count, DType dtype) const;

 private:
  int ask(Nccl::Query query) const;
  void finish(int result, const char* doing) const;

  const char* op_;
  const Nccl& nccl_;
  ncclComm* handle_;
  Stream stream_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace ridgeline::gpu
