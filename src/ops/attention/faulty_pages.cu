#include "ops/attention/offsets.h"
#include "ops/attention/scalar.h"
#include "ops/steps.cuh"

namespace ridgeline::ops::attention {
namespace {

// An item is a sequence.
struct SpoilSequences {
  Problem problem;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return problem.sequences.count; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const Sequence sequence = problem.sequence_at(static_cast<int>(item));
    if (sequence.queries == 0 || has_its_pages(problem, sequence.index, lanes)) return;
    for (int head = 0; head < problem.heads; ++head) {
      for (int query = 0; query < sequence.queries; ++query) Query(problem, sequence, head, query).spoil(lanes);
    }
  }
};

}  // namespace

void spoil_sequences_without_pages(const Problem& problem, const Context& context) {
  if (problem.pages.present()) run_or_launch(SpoilSequences{problem}, 0, context);
}

}  // namespace ridgeline::ops::attention
