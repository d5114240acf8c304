#include "report/reading/text_file.h"

#include <fcntl.h>
#include <poll.h>
#include <rapidjson/encodedstream.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

#include "report/reading/refusal.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

constexpr std::size_t kLongestLine = std::size_t{1} << 20;

// A plain open would wait for ever on a named pipe that nobody writes to. Such a pipe then reads as empty.
std::FILE* open_without_hanging(const std::filesystem::path& path) {
  constexpr int kMillisecondsForWriter = 2000;
  pollfd file{open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), POLLIN, 0};
  if (file.fd < 0) return nullptr;
  poll(&file, 1, kMillisecondsForWriter);
  fcntl(file.fd, F_SETFL, 0);
  return fdopen(file.fd, "rb");
}

std::size_t last_line_of(std::string_view text) { return 1 + std::ranges::count(text, '\n'); }

// RapidJSON's streams tell UTF-8, UTF-16 and UTF-32 apart and check them. They need no tables, at build or run time.
std::string as_utf8(std::string_view bytes) {
  rapidjson::MemoryStream raw(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> in(raw);
  struct {
    std::string text;
    void Put(char byte) { text += byte; }
  } out;
  out.text.reserve(bytes.size());
  const auto refuse = [&](const char* cause) { refuse_line(last_line_of(out.text), cause); };
  while (in.Peek() != 0) {
    if (!rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(in, out)) {
      refuse("this is not UTF-8, UTF-16 or UTF-32; save the file as UTF-8, which Excel calls 'CSV UTF-8'");
    }
  }
  if (raw.Tell() < bytes.size()) refuse("there is a zero byte, so this is not text, or it mixes encodings");
  if (in.GetType() != rapidjson::kUTF8 && bytes.size() % 2 == 1) refuse("the file is cut short inside a character");
  return std::move(out.text);
}

// A log that was saved from a terminal has them.
void remove_colour_codes(std::string& text) {
  if (!contains(text, "\x1B[")) return;
  std::string plain;
  std::size_t done = 0;
  for (std::size_t at = 0; (at = text.find("\x1B[", done)) != std::string::npos;) {
    plain.append(text, done, at - done);
    done = std::min(text.find_first_not_of("0123456789;?", at + 2), text.size());
    if (is_letter(text[done])) ++done;
  }
  text = std::move(plain.append(text, done));
}

}  // namespace

std::string read_bytes(const std::filesystem::path& path, std::size_t limit) {
  const auto refuse_size = [&] { fail<InvalidArgument>("it is larger than the limit of ", limit >> 20, " MiB"); };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(open_without_hanging(path), std::fclose);
  if (!file) fail<InvalidArgument>("cannot open it: ", std::strerror(errno));
  std::string bytes;
  std::error_code no_size;
  if (const std::uintmax_t size = std::filesystem::file_size(path, no_size); !no_size) {
    if (size > limit) refuse_size();
    bytes.reserve(size);
  }
  std::array<char, 1 << 16> piece;
  while (const std::size_t count = std::fread(piece.data(), 1, piece.size(), file.get())) {
    if (bytes.size() + count > limit) refuse_size();
    bytes.append(piece.data(), count);
  }
  if (std::ferror(file.get()) != 0) fail<InvalidArgument>("cannot read it: ", std::strerror(errno));
  if (bytes.empty() && std::filesystem::is_fifo(path, no_size)) {
    fail<InvalidArgument>("it is a pipe, and nothing was written to it");
  }
  return bytes;
}

std::string decoded(std::string bytes) {
  if (bytes.starts_with("PK\3\4")) fail<InvalidArgument>("it is a workbook or an archive; save the table as CSV");
  std::string text = as_utf8(std::exchange(bytes, {}));  // frees them before the copies below
  if (text.ends_with('\x1A')) text.pop_back();           // the end mark of DOS's `copy`
  replace_all(text, "\uFEFF", "");                       // joined files have several
  replace_all(text, "\r\r\n", "\n");                     // Python's csv module on Windows
  replace_all(text, "\r\n", "\n");
  replace_all(text, "\r", "\n");
  replace_all(text, "\u00A0", " ");
  remove_colour_codes(text);
  return text;
}

bool Lines::advance() {
  if (rest_.empty()) return false;
  line_ = rest_.substr(0, rest_.find('\n'));
  rest_.remove_prefix(std::min(rest_.size(), line_.size() + 1));
  ++number_;
  if (line_.size() > kLongestLine) refuse_line(number_, "it is longer than the limit of 1 MiB");
  return true;
}

}  // namespace ridgeline::report
