#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/workloads/catalog.h"

namespace ridgeline::workloads {

// What the user asked `bench` for, as typed.
struct Selection {
  std::vector<std::string> names = {};   // suites or ops; none means the default suites
  std::vector<std::string> shapes = {};  // these replace the suites' own
  std::vector<std::string> dtypes = {};  // so do these
  bool quick = false;                    // only the first, middle and last of a suite's shapes
  bool on_cpu = false;
  Options options = {};                    // for the cases that have them, or whose op has them as settings
  std::optional<std::uint64_t> seed = {};  // draws other shapes, in the suites whose shapes are random
};

// "--kv-heads" for kv_heads.
std::string flag_of(std::string option);

// Throws InvalidArgument, with the choices, for whatever is mistyped or that nothing chosen takes.
std::vector<Case> select_cases(const Catalog& catalog, const Selection& selection);

}  // namespace ridgeline::workloads
