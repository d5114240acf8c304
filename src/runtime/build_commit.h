#pragma once

#include <string_view>

namespace ridgeline {

// The commit that this program was built from, with "-dirty" if it had been edited; "unknown" outside a checkout.
// Defined by the target ridgeline_build_commit, so that a commit does not relink the kernels.
std::string_view build_commit();

}  // namespace ridgeline
