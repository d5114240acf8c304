#pragma once

#include <string>
#include <vector>

namespace ridgeline::harness {

// What to try with dlopen for one of NVIDIA's libraries, best first: the bare name, for the loader's own paths; then
// the files that exist in CUDA toolkits, and in pip's nvidia/ folders of the Python environments in sight.
std::vector<std::string> library_candidates(const std::string& file_name);

}  // namespace ridgeline::harness
