#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace ridgeline::report {

constexpr std::size_t kLargestFile = std::size_t{512} << 20;

// The bytes of a file or a pipe. Throws InvalidArgument with the cause, but not the name.
std::string read_bytes(const std::filesystem::path& path, std::size_t limit = kLargestFile);

// UTF-8 with LF line ends, from UTF-8, UTF-16 or UTF-32 with any line ends. No-break spaces become spaces, and
// colour codes go. Throws InvalidArgument.
std::string decoded(std::string bytes);

// Walks a text's lines, without their ends.
class Lines {
 public:
  explicit Lines(std::string_view text) : rest_(text) {}

  // Moves to the next line, if there is one. Throws BadLine if that is longer than any table's.
  bool advance();
  std::string_view text() const { return line_; }
  std::size_t number() const { return number_; }

 private:
  std::string_view rest_;
  std::string_view line_;
  std::size_t number_ = 0;
};

}  // namespace ridgeline::report
