// Collectives on a caller's NCCL communicator. Nothing here links against NCCL.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>

#include "ridgeline/context.h"
#include "ridgeline/dtype.h"

namespace ridgeline::gpu {

// NCCL's functions. Tests fill in their own.
struct Nccl {
  decltype(&ncclCommCount) count;
  decltype(&ncclCommUserRank) user_rank;
  decltype(&ncclCommCuDevice) cuda_device;
  decltype(&ncclCommGetAsyncError) async_error;
  decltype(&ncclAllGather) all_gather;
  decltype(&ncclAllReduce) all_reduce;
  decltype(&ncclReduceScatter) reduce_scatter;
  decltype(&ncclGetErrorString) error_string;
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
  int ask(decltype(Nccl::count) query) const;
  void finish(ncclResult_t result, const char* doing) const;

  const char* op_;
  const Nccl& nccl_;
  ncclComm* handle_;
  Stream stream_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace ridgeline::gpu
