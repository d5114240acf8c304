#include "harness/cublaslt.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <vector>

#include "harness/library_search.h"
#include "ridgeline/error.h"
#include "runtime/elements.h"
#include "runtime/text.h"

namespace ridgeline::harness {
namespace {

constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;
constexpr int kHeuristics = 8;

// Never closed, since it registers handlers that run at exit.
void* open_library() {
  if (const char* path = std::getenv("RIDGELINE_CUBLASLT")) {
    if (void* library = dlopen(path, RTLD_LAZY)) return library;
    fail<Unsupported>("RIDGELINE_CUBLASLT cannot be loaded: ", dlerror());
  }
  for (const char* name : {"libcublasLt.so.13", "libcublasLt.so.12"}) {
    for (const std::string& path : library_candidates(name)) {
      if (void* library = dlopen(path.c_str(), RTLD_LAZY)) return library;
    }
  }
  fail<Unsupported>("cuBLASLt was not found; pip install nvidia-cublas, or set RIDGELINE_CUBLASLT to its file");
}

void* function_in(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) fail<Unsupported>("this cuBLASLt lacks ", name);
  return function;
}

struct Api {
  void* library = open_library();

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a member
#define RIDGELINE_LOAD(name) \
  decltype(&cublasLt##name) name = reinterpret_cast<decltype(&cublasLt##name)>(function_in(library, "cublasLt" #name))
  RIDGELINE_LOAD(Create);
  RIDGELINE_LOAD(Destroy);
  RIDGELINE_LOAD(GetVersion);
  RIDGELINE_LOAD(GetStatusString);
  RIDGELINE_LOAD(Matmul);
  RIDGELINE_LOAD(MatmulAlgoGetHeuristic);
  RIDGELINE_LOAD(MatmulDescCreate);
  RIDGELINE_LOAD(MatmulDescDestroy);
  RIDGELINE_LOAD(MatmulDescSetAttribute);
  RIDGELINE_LOAD(MatmulPreferenceCreate);
  RIDGELINE_LOAD(MatmulPreferenceDestroy);
  RIDGELINE_LOAD(MatmulPreferenceSetAttribute);
  RIDGELINE_LOAD(MatrixLayoutCreate);
  RIDGELINE_LOAD(MatrixLayoutDestroy);
#undef RIDGELINE_LOAD
  // NOLINTEND(bugprone-macro-parentheses)
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

template <class Exception = Unsupported>
void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail<Exception>("cuBLASLt: ", api().GetStatusString(status));
}

template <class Object>
using Owned = std::unique_ptr<Object, cublasStatus_t (*)(Object*)>;

template <class Object, class Create, class... Arguments>
Owned<Object> make_owned(Create create, cublasStatus_t (*destroy)(Object*), Arguments... arguments) {
  Object* object = nullptr;
  check(create(&object, arguments...));
  return {object, destroy};
}

cudaDataType type_of(DType dtype) {
  using enum DType;
  static const std::map<DType, cudaDataType> types{{fp16, CUDA_R_16F}, {bf16, CUDA_R_16BF},    {fp32, CUDA_R_32F},
                                                   {fp64, CUDA_R_64F}, {e4m3, CUDA_R_8F_E4M3}, {e5m2, CUDA_R_8F_E5M2},
                                                   {int8, CUDA_R_8I}};
  return types.contains(dtype) ? types.at(dtype) : CUDA_R_32I;
}

// How cuBLASLt is to multiply and sum, and a 1 of the type in which it then scales.
struct Computation {
  cublasComputeType_t kind;
  cudaDataType scale_type;
  const void* one;
};

Computation computation_for(const workloads::MatmulCall& call) {
  static constexpr float kFloatOne = 1;
  static constexpr double kDoubleOne = 1;
  static constexpr std::int32_t kIntegerOne = 1;
  static constexpr std::uint16_t kHalfOne = 0x3C00;
  if (call.a.dtype() == DType::int8) return {CUBLAS_COMPUTE_32I, CUDA_R_32I, &kIntegerOne};
  if (call.a.dtype() == DType::fp64) return {CUBLAS_COMPUTE_64F, CUDA_R_64F, &kDoubleOne};
  if (call.options.accumulation == Accumulation::fast && call.a.dtype() == DType::fp16 &&
      call.out.dtype() == DType::fp16)
    return {CUBLAS_COMPUTE_16F, CUDA_R_16F, &kHalfOne};
  const bool tf32 = call.options.allow_tf32 && call.a.dtype() == DType::fp32;
  return {tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F, &kFloatOne};
}

// cuBLASLt is column-major, so it sees a row-major matrix as its transpose, and computes out' = b' a'.
struct Operand {
  explicit Operand(const TensorView& view) {
    const bool column_major = view.strides()[1] != 1;
    const TensorView stored = column_major ? view.transposed() : view;
    const std::int64_t length = stored.shape()[1];
    const std::int64_t leading = stored.shape()[0] > 1 ? stored.strides()[0] : length;
    if (stored.strides()[1] != 1 || leading < length) fail<Unsupported>("cuBLASLt takes no strides ", view.strides());
    operation = column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
    layout = make_owned(api().MatrixLayoutCreate, api().MatrixLayoutDestroy, type_of(view.dtype()), length,
                        stored.shape()[0], leading);
  }

  cublasOperation_t operation;
  Owned<cublasLtMatrixLayoutOpaque_t> layout{nullptr, nullptr};
};

void require_plain(const workloads::MatmulCall& call) {
  const MatmulOptions& options = call.options;
  const auto fits = [&](const std::optional<TensorView>& scale) {
    return !scale || (scale->element_count() == 1 && is_fp8(call.a.dtype()));
  };
  if (call.out.rank() != 2 || call.out.strides()[1] != 1 || options.bias || options.activation != Activation::none ||
      !fits(options.scale_a) || !fits(options.scale_b)) {
    fail<Unsupported>("the cuBLASLt peer takes only a plain product, and per-tensor scales for fp8");
  }
  if (call.a.dtype() == DType::e5m2 && call.b.dtype() == DType::e5m2) fail<Unsupported>("cuBLASLt has no e5m2 x e5m2");
}

}  // namespace

struct CublasLt::Session {
  explicit Session(Device device) : workspace(device, kWorkspaceBytes) {}

  Owned<cublasLtContext> handle = make_owned(api().Create, api().Destroy);
  workloads::Buffer workspace;
};

class CublasLt::Product {
 public:
  Product(const Session& session, const workloads::MatmulCall& call)
      : first_(call.b),
        second_(call.a),
        out_(call.out),
        computation_(computation_for(call)),
        description_(
            make_owned(api().MatmulDescCreate, api().MatmulDescDestroy, computation_.kind, computation_.scale_type)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, first_.operation);
    set(CUBLASLT_MATMUL_DESC_TRANSB, second_.operation);
    set_scales(call);
    if (is_fp8(call.a.dtype()) && call.options.accumulation == Accumulation::fast) {
      set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
    }
    find_algorithms(session);
  }

  // The call may be on another copy of the tensors.
  void run(const Session& session, const workloads::MatmulCall& call, Stream stream) {
    static constexpr double kZero = 0;  // in every type
    set_scales(call);
    check<DeviceError>(api().Matmul(session.handle.get(), description_.get(), computation_.one, call.b.data(),
                                    first_.layout.get(), call.a.data(), second_.layout.get(), &kZero, call.out.data(),
                                    out_.layout.get(), call.out.data(), out_.layout.get(), &algorithms_[chosen_].algo,
                                    session.workspace.data(), kWorkspaceBytes, stream));
  }

  // It must not outlive this product.
  Knob knob() {
    Knob knob{{}, [this](std::size_t setting) { chosen_ = setting; }};
    for (std::size_t i = 1; i <= algorithms_.size(); ++i)
      knob.settings.push_back(concat("heuristic ", i, " of ", algorithms_.size()));
    return knob;
  }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, const Value& value) {
    check(api().MatmulDescSetAttribute(description_.get(), attribute, static_cast<const void*>(&value), sizeof(value)));
  }

  void set_scales(const workloads::MatmulCall& call) {
    if (call.options.scale_b) set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.options.scale_b->data());
    if (call.options.scale_a) set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.options.scale_a->data());
  }

  void find_algorithms(const Session& session) {
    const auto preference = make_owned(api().MatmulPreferenceCreate, api().MatmulPreferenceDestroy);
    check(api().MatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &kWorkspaceBytes, sizeof(kWorkspaceBytes)));
    int found = 0;
    check(api().MatmulAlgoGetHeuristic(session.handle.get(), description_.get(), first_.layout.get(),
                                       second_.layout.get(), out_.layout.get(), out_.layout.get(), preference.get(),
                                       kHeuristics, algorithms_.data(), &found));
    if (found == 0) fail<Unsupported>("cuBLASLt has no algorithm for this problem");
    algorithms_.resize(static_cast<std::size_t>(found));
  }

  Operand first_;
  Operand second_;
  Operand out_;
  Computation computation_;
  Owned<cublasLtMatmulDescOpaque_t> description_;
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms_ = std::vector<cublasLtMatmulHeuristicResult_t>(kHeuristics);
  std::size_t chosen_ = 0;
};

CublasLt::CublasLt(Device device) : session_(std::make_shared<Session>(device)) {}

std::string CublasLt::version() const {
  const std::size_t number = api().GetVersion();
  return concat(number / 10000, '.', number / 100 % 100, '.', number % 100);
}

Variant CublasLt::variant_for(const workloads::MatmulWorkload& workload) const {
  Variant variant{kName};
  std::vector<std::shared_ptr<Product>> products;
  for (const workloads::MatmulCall& call : workload.calls()) {
    require_plain(call);
    variant.knobs.push_back(products.emplace_back(std::make_shared<Product>(*session_, call))->knob());
  }
  variant.run = [session = session_, products, &workload](const Context& context) {
    for (auto product = products.begin(); const workloads::MatmulCall& call : workload.calls())
      (*product++)->run(*session, call, context.stream);
  };
  return variant;
}

}  // namespace ridgeline::harness
