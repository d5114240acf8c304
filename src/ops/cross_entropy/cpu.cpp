#include "ops/cross_entropy/kernels.h"
#include "ops/cross_entropy/token.h"
#include "runtime/elements.h"
#include "runtime/parallel.h"

namespace ridgeline::ops::cross_entropy {
namespace {

template <class T>
struct CpuRow {
  const Problem& problem;
  std::int64_t token;
  const T* logits = problem.at<T>(problem.logits, token);

  static bool leads() { return true; }
  float logit(int index) const { return static_cast<float>(logits[index * problem.logits.step]); }
  Summary summarise(const SummaryFormula& formula) const { return summarise(formula, 0, problem.classes); }

  // By halves, or a long sum would lose its small terms.
  Summary summarise(const SummaryFormula& formula, int first, int count) const {  // NOLINT(misc-no-recursion)
    if (const int half = count / 2; half > 16)
      return summarise(formula, first, half).merged_with(summarise(formula, first + half, count - half));
    Summary summary = Summary::none();
    for (int i = 0; i < count; ++i) formula.add(summary, Piece<1>{logit(first + i)});
    return summary;
  }

  void write(const GradientFormula& formula) const {
    T* const dlogits = problem.at<T>(problem.dlogits, token);
    for (int i = 0; i < problem.classes; ++i) {
      Piece<1> piece{logit(i)};
      formula.replace(piece, i);
      dlogits[i * problem.dlogits.step] = static_cast<T>(piece[0]);
    }
  }
};

}  // namespace

void run_cpu(const Problem& problem, const Call& /*call*/) {
  with_float_type(problem.dtype, [&]<class T>(std::type_identity<T>) {
    parallel_for(problem.tokens, (1 << 15) / problem.classes, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t token = begin; token < end; ++token) run_token(problem, token, CpuRow<T>{problem, token});
    });
  });
}

}  // namespace ridgeline::ops::cross_entropy
