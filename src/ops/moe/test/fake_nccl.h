// NCCL for host memory, whose ranks are threads.
#pragma once

#include <barrier>
#include <cstring>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "runtime/cuda/nccl.h"
#include "runtime/elements.h"

namespace ridgeline {

class FakeNccl {
 public:
  explicit FakeNccl(int size) : meeting_(size) {
    for (int rank = 0; rank < size; ++rank) members_.push_back({this, rank});
  }

  int size() const { return static_cast<int>(members_.size()); }
  ncclComm* communicator(int rank) { return reinterpret_cast<ncclComm*>(&members_.at(static_cast<std::size_t>(rank))); }

  static const gpu::Nccl& table() {
    static const gpu::Nccl functions{
        .count = [](ncclComm* handle, int* answer) { return reply(answer, member(handle).group->size()); },
        .user_rank = [](ncclComm* handle, int* answer) { return reply(answer, member(handle).rank); },
        .cuda_device = [](ncclComm*, int* answer) { return reply(answer, 0); },
        .async_error = poll,
        .all_gather = all_gather,
        .all_reduce = reduce<false>,
        .reduce_scatter = reduce<true>,
        .error_string = [](ncclResult_t) { return "the fake's failure"; }};
    return functions;
  }

  bool blocking = true;  // or else a collective happens only once its state has been asked for twice
  ncclResult_t failure = ncclSuccess;
  std::vector<std::size_t> bytes_given_by_rank_0;  // to each collective

 private:
  using Bytes = std::vector<std::byte>;

  struct Member {
    FakeNccl* group;
    int rank;
    Bytes given = {};
    std::function<void()> pending = {};
    int polls = 0;
  };

  static Member& member(ncclComm* handle) { return *reinterpret_cast<Member*>(handle); }

  template <class Answer>
  static ncclResult_t reply(Answer* answer, Answer value) {
    *answer = value;
    return ncclSuccess;
  }

  static ncclResult_t poll(ncclComm* handle, ncclResult_t* answer) {
    Member& self = member(handle);
    if (++self.polls % 2 == 1) return reply(answer, ncclInProgress);
    std::exchange(self.pending, {})();
    return reply(answer, ncclSuccess);
  }

  // Calls `receive` once every member has given its bytes.
  static ncclResult_t meet(Member& self, const void* from, std::size_t bytes, const std::function<void()>& receive) {
    FakeNccl& group = *self.group;
    if (group.failure != ncclSuccess) return group.failure;
    if (self.rank == 0) group.bytes_given_by_rank_0.push_back(bytes);
    self.pending = [&self, &group, start = static_cast<const std::byte*>(from), bytes, receive] {
      self.given.assign(start, start + bytes);
      group.meeting_.arrive_and_wait();
      receive();
      group.meeting_.arrive_and_wait();
    };
    if (!group.blocking) return ncclInProgress;
    std::exchange(self.pending, {})();
    return ncclSuccess;
  }

  static ncclResult_t all_gather(const void* from, void* to, std::size_t count, ncclDataType_t /*type*/,
                                 ncclComm* handle, Stream /*stream*/) {
    return meet(member(handle), from, count, [=] {
      for (const Member& other : member(handle).group->members_) {
        std::memcpy(static_cast<std::byte*>(to) + (other.rank * count), other.given.data(), count);
      }
    });
  }

  template <bool kScatters>
  static ncclResult_t reduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t /*op*/,
                             ncclComm* handle, Stream /*stream*/) {
    Member& self = member(handle);
    const DType half = type == ncclFloat16 ? DType::fp16 : DType::bf16;
    const DType dtype = type == ncclFloat32 ? DType::fp32 : half;
    const auto elements = static_cast<std::int64_t>(count);
    const std::int64_t first = kScatters ? self.rank * elements : 0;
    return meet(self, from, (kScatters ? self.group->size() : 1) * count * size_of(dtype), [=, &self] {
      for (std::int64_t i = 0; i < elements; ++i) {
        float sum = 0;
        for (const Member& other : self.group->members_) sum += load_float(other.given.data(), dtype, first + i);
        store_float(to, dtype, i, sum);
      }
    });
  }

  std::deque<Member> members_;
  std::barrier<> meeting_;
};

}  // namespace ridgeline
