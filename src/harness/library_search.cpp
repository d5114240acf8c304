#include "harness/library_search.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace ridgeline::harness {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// Only absolute ones: code must not be loaded from wherever the user happens to stand.
Paths paths_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value == nullptr ? "" : value);
  Paths paths;
  for (std::string entry; std::getline(list, entry, ':');) {
    if (entry.starts_with('/')) paths.emplace_back(entry);
  }
  return paths;
}

Paths children_of(const fs::path& folder) {
  Paths children;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    children.push_back(entry->path());
  }
  std::ranges::sort(children);
  return children;
}

bool is_there(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

Paths python_prefixes() {
  Paths prefixes = paths_in("VIRTUAL_ENV");
  for (const fs::path& folder : paths_in("PATH")) {
    if (is_there(folder / "python3")) prefixes.push_back((folder / "..").lexically_normal());
  }
  for (const fs::path& home : paths_in("HOME")) prefixes.push_back(home / ".local");
  prefixes.emplace_back("/usr/local");
  return prefixes;
}

Paths library_folders() {
  Paths toolkits = paths_in("CUDA_HOME");
  toolkits.emplace_back("/usr/local/cuda");
  Paths folders;
  for (const fs::path& toolkit : toolkits) folders.insert(folders.end(), {toolkit / "lib64", toolkit / "lib"});
  for (const fs::path& prefix : python_prefixes()) {
    folders.push_back(prefix / "lib");  // where conda puts it
    for (const fs::path& python : children_of(prefix / "lib")) {
      if (!python.filename().string().starts_with("python3")) continue;
      for (const char* packages : {"site-packages", "dist-packages"}) {
        for (const fs::path& package : children_of(python / packages / "nvidia")) folders.push_back(package / "lib");
      }
    }
  }
  return folders;
}

}  // namespace

std::vector<std::string> library_candidates(const std::string& file_name) {
  std::vector<std::string> candidates{file_name};
  for (const fs::path& folder : library_folders()) {
    if (is_there(folder / file_name)) candidates.push_back(folder / file_name);
  }
  return candidates;
}

}  // namespace ridgeline::harness
