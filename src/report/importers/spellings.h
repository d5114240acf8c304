// How other tools and people write units, dtypes and shapes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "harness/workloads/case.h"
#include "report/reading/numbers.h"

namespace ridgeline::report {

// Of a name that ends in its unit, such as "Median (ms)". Throws BadLine.
double microseconds_in_unit_of(std::string name, std::size_t line);

// "torch.bfloat16" gives "bf16".
std::string dtype_spelt_as_ours(std::string_view text);

// "32 x 127", "32×127" or "(32, 127)". Throws BadLine.
workloads::Shape shape_from(const std::string& cell, const NumberStyle& numbers, std::size_t line);

// A whole number is held as one, and a space becomes an underscore, so that a row's options read back from CSV.
workloads::OptionValue option_from(std::string_view text);

}  // namespace ridgeline::report
