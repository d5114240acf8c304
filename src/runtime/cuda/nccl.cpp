#include "runtime/cuda/nccl.h"

#include <dlfcn.h>

#include <thread>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::gpu {
namespace {

Nccl find_nccl() {
  // A program that links NCCL has its names in scope. A library's private copy, as torch's is, goes by its file's name.
  void* library = RTLD_DEFAULT;
  if (dlsym(library, "ncclCommCount") == nullptr) {
    library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr)
      fail<Unsupported>("this process has not loaded libnccl.so.2; link NCCL as a shared library");
  }
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) fail<Unsupported>("the NCCL in this process lacks ", name, "; use 2.10 or later");
  };
  Nccl nccl{};
  find(nccl.count, "ncclCommCount");
  find(nccl.user_rank, "ncclCommUserRank");
  find(nccl.cuda_device, "ncclCommCuDevice");
  find(nccl.async_error, "ncclCommGetAsyncError");
  find(nccl.all_gather, "ncclAllGather");
  find(nccl.all_reduce, "ncclAllReduce");
  find(nccl.reduce_scatter, "ncclReduceScatter");
  find(nccl.error_string, "ncclGetErrorString");
  return nccl;
}

ncclDataType_t type_of(DType dtype) {
  if (dtype == DType::fp32) return ncclFloat32;
  return dtype == DType::fp16 ? ncclFloat16 : ncclBfloat16;
}

}  // namespace

const Nccl& loaded_nccl() {
  static const Nccl nccl = find_nccl();
  return nccl;
}

Communicator::Communicator(const char* op, const Nccl& nccl, ncclComm* handle, const Context& context)
    : op_(op), nccl_(nccl), handle_(handle), stream_(context.stream) {
  if (handle == nullptr) fail<InvalidArgument>(op, ": the communicator is null");
  rank_ = ask(nccl.user_rank);
  size_ = ask(nccl.count);
  if (context.device.kind == Device::Kind::cpu) return;
  if (const Device own = cuda_device(ask(nccl.cuda_device)); own != context.device) {
    fail<InvalidArgument>(op, ": the communicator is on ", own, " but the context's device is ", context.device);
  }
}

int Communicator::ask(decltype(Nccl::count) query) const {
  int answer = 0;
  finish(query(handle_, &answer), "reading the communicator");
  return answer;
}

void Communicator::finish(ncclResult_t result, const char* doing) const {
  // A non-blocking communicator queues its work from another thread, and our next kernel must come after that work.
  while (result == ncclInProgress) {
    std::this_thread::yield();
    if (const ncclResult_t failure = nccl_.async_error(handle_, &result); failure != ncclSuccess) result = failure;
  }
  if (result != ncclSuccess) fail<DeviceError>(op_, ": ", doing, " failed in NCCL: ", nccl_.error_string(result));
}

void Communicator::gather(std::byte* parts, std::int64_t bytes_per_rank) const {
  const auto count = static_cast<std::size_t>(bytes_per_rank);
  finish(nccl_.all_gather(parts + (rank_ * bytes_per_rank), parts, count, ncclUint8, handle_, stream_),
         "an all-gather");
}

void Communicator::sum_for_owners(void* own, const void* parts, std::int64_t count_per_rank, DType dtype) const {
  const auto count = static_cast<std::size_t>(count_per_rank);
  finish(nccl_.reduce_scatter(parts, own, count, type_of(dtype), ncclSum, handle_, stream_), "a reduce-scatter");
}

void Communicator::sum_for_all(void* values, std::int64_t count, DType dtype) const {
  finish(nccl_.all_reduce(values, values, static_cast<std::size_t>(count), type_of(dtype), ncclSum, handle_, stream_),
         "an all-reduce");
}

}  // namespace ridgeline::gpu
