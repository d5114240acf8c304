#include "report/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::report {
namespace {

namespace fs = std::filesystem;

// Creates the file, which must be new. Returns errno, or zero.
int write_new(const fs::path& path, std::string_view text) {
  std::FILE* file = std::fopen(path.c_str(), "wx");
  if (file == nullptr) return errno;
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0 &&
                       fsync(fileno(file)) == 0;
  const int cause = written ? 0 : errno;
  return std::fclose(file) == 0 || !written ? cause : errno;
}

}  // namespace

OutputFile::OutputFile(const fs::path& path) {
  const auto refuse = [&](const auto& cause) { fail<InvalidArgument>("cannot write ", path, ": ", cause); };
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) refuse(error.message());
  if (fs::is_directory(status) || !path.has_filename()) refuse("give the name of a file, not of a folder");
  if (fs::exists(status) && !fs::is_regular_file(status)) refuse("it is not a regular file");
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) refuse(std::strerror(errno));

  path_ = path;
  while (fs::is_symlink(path_, error)) path_ = path_.parent_path() / fs::read_symlink(path_);
  draft_ = path_.parent_path() / concat(".ridgeline-", std::random_device()(), ".tmp");
  const int cause = write_new(draft_, "\n");
  fs::remove(draft_, error);
  if (cause != 0) refuse(cause == ENOENT ? "its folder does not exist" : std::strerror(cause));
}

void OutputFile::write(std::string_view text) const {
  std::error_code error(write_new(draft_, text), std::generic_category());
  std::error_code ignored;
  if (const fs::file_status old = fs::status(path_, ignored); fs::exists(old)) {
    fs::permissions(draft_, old.permissions(), ignored);
  }
  if (!error) fs::rename(draft_, path_, error);
  if (!error) return;
  fs::remove(draft_, ignored);
  fail<Error>("cannot write ", path_, ": ", error.message());
}

}  // namespace ridgeline::report
