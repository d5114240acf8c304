#include "ops/attention/check/score_spec.h"

#include <array>

#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

std::string text_of(const MaskSpec& mask) {
  constexpr std::array kHidden{"nothing", "scattered", "few",     "most",      "tiles",
                               "rows",    "columns",   "padding", "everything"};
  constexpr std::array kPenalties{"-inf", "-1e9", "lowest"};
  std::string text = concat(mask.dtype, " over '", mask.spans, "' hiding ", kHidden.at(static_cast<int>(mask.hidden)));
  if (mask.added()) text += concat(" by ", kPenalties.at(static_cast<int>(mask.penalty)));
  if (mask.expanded) text += ", expanded";
  if (mask.frozen) text += ", frozen";
  return mask.layout == Layout{} ? text : concat(text, ", ", mask.layout);
}

}  // namespace

std::string text_of(const ScoreSpec& spec) {
  std::string text;
  if (spec.window_left) text += concat(", left ", *spec.window_left);
  if (spec.window_right) text += concat(", right ", *spec.window_right);
  if (spec.softcap) text += concat(", softcap ", *spec.softcap);
  if (spec.alibi) text += concat(", slopes near ", *spec.alibi, spec.slopes_each_sequence ? " for each sequence" : "");
  if (spec.mask) text += concat(", mask (", text_of(*spec.mask), ')');
  if (spec.dropout != 0) text += concat(", dropout ", spec.dropout);
  return text;
}

}  // namespace ridgeline::workloads
