#include "probe/command/processes.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <list>

#include "runtime/collections.h"
#include "runtime/text.h"

namespace ridgeline::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kTimeToEnd = std::chrono::seconds(3);
constexpr std::size_t kErrorBytes = 8192;
constexpr int kCannotRun = 127;  // as a shell has it

// A pipe from a child. Reading never waits.
class Pipe {
 public:
  Pipe() {
    if (pipe2(ends_.data(), O_CLOEXEC) == 0) fcntl(ends_[0], F_SETFL, O_NONBLOCK);
  }
  ~Pipe() {
    close_end(0);
    close_end(1);
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  int reader() const { return ends_[0]; }
  int writer() const { return ends_[1]; }
  void close_writer() { close_end(1); }

  // Takes what a full pipe holds, at most, so that a child that prints without end cannot hold up the others.
  void read_into(std::string& text) {
    constexpr int kPiecesInLargestPipe = 16;
    std::array<char, 1 << 16> buffer;
    for (int piece = 0; piece < kPiecesInLargestPipe && reader() >= 0; ++piece) {
      const ssize_t count = read(reader(), buffer.data(), buffer.size());
      if (count == 0) close_end(0);
      if (count <= 0) return;
      text.append(buffer.data(), static_cast<std::size_t>(count));
    }
  }

 private:
  void close_end(std::size_t end) {
    if (ends_[end] >= 0) close(ends_[end]);
    ends_[end] = -1;
  }

  std::array<int, 2> ends_{-1, -1};
};

class Child {
 public:
  Child(const Job& job, std::size_t index) : index_(index) {
    auto words = transformed(job.command, [](const std::string& word) { return const_cast<char*>(word.c_str()); });
    words.push_back(nullptr);
    const std::string complaint = concat("cannot run ", job.command.front(), "; is it installed?\n");

    if (out_.writer() >= 0 && err_.writer() >= 0) pid_ = fork();
    if (pid_ == 0) {
      // The parent's handlers would swallow a signal that came before exec.
      std::signal(SIGTERM, SIG_DFL);
      setsid();  // which leaves it no terminal to prompt on
      prctl(PR_SET_PDEATHSIG, SIGTERM);
      dup2(out_.writer(), STDOUT_FILENO);
      dup2(err_.writer(), STDERR_FILENO);
      const int input = open(job.input.c_str(), O_RDONLY);
      if (dup2(input, STDIN_FILENO) >= 0) execvp(words.front(), words.data());
      [[maybe_unused]] const auto written = write(STDERR_FILENO, complaint.data(), complaint.size());
      _exit(kCannotRun);
    }
    if (pid_ < 0) result_.trouble = concat("could not start: ", std::strerror(errno));
    out_.close_writer();
    err_.close_writer();
  }

  std::size_t index() const { return index_; }
  const JobResult& result() const { return result_; }

  void add_to(std::vector<pollfd>& watched) const {
    for (const Pipe* pipe : {&out_, &err_}) watched.push_back({pipe->reader(), POLLIN, 0});
  }

  // Returns whether it is over.
  bool advance(const JobLimits& limits, bool interrupted) {
    if (pid_ < 0) return true;
    int status = 0;
    const pid_t ended = waitpid(pid_, &status, WNOHANG);
    // The pipes need not end with the process: ssh can leave a shared connection behind that holds them.
    out_.read_into(result_.out);
    err_.read_into(result_.err);
    if (result_.err.size() > kErrorBytes) result_.err.erase(0, result_.err.size() - kErrorBytes);
    if (result_.out.size() > limits.output_bytes) {
      result_.out.clear();
      ask_to_end(concat("printed more than ", limits.output_bytes, " bytes"));
    }
    if (ended != 0) {
      if (ended == pid_ && WIFEXITED(status)) result_.exit_code = WEXITSTATUS(status);
      if (WIFSIGNALED(status) && !asked_) result_.trouble = concat("crashed: ", strsignal(WTERMSIG(status)));
      return true;
    }
    if (interrupted) ask_to_end("interrupted");
    if (Clock::now() - started_ > std::chrono::duration<double>(limits.seconds)) {
      ask_to_end(concat("timed out after ", limits.seconds, " s"));
    }
    if (!asked_ || Clock::now() < *asked_ + kTimeToEnd) return false;
    send(SIGKILL);
    // A process that is stuck in a dead card's driver outlives even that, so it is not waited for long.
    return Clock::now() > *asked_ + (2 * kTimeToEnd);
  }

 private:
  void send(int signal) const {
    if (kill(-pid_, signal) != 0) kill(pid_, signal);
  }

  void ask_to_end(const std::string& why) {
    if (asked_) return;
    asked_ = Clock::now();
    result_.trouble = why;
    send(SIGTERM);
  }

  std::size_t index_;
  Pipe out_;
  Pipe err_;
  pid_t pid_ = -1;
  Clock::time_point started_ = Clock::now();
  std::optional<Clock::time_point> asked_;
  JobResult result_;
};

}  // namespace

JobRunner::JobRunner()
    : interruption_([this] {
        interrupted_ = true;
        destroyed_.get_future().wait_for(5 * kTimeToEnd);
      }) {}

JobRunner::~JobRunner() { destroyed_.set_value(); }

void JobRunner::run(std::span<const Job> jobs, const JobLimits& limits,
                    const std::function<void(std::size_t, const JobResult&)>& finished) {
  constexpr int kPollMilliseconds = 20;
  std::list<Child> running;
  for (std::size_t next = 0; next < jobs.size() || !running.empty();) {
    for (; next < jobs.size() && running.size() < limits.at_once; ++next) {
      if (interrupted_) {
        finished(next, {.trouble = "interrupted"});
      } else {
        running.emplace_back(jobs[next], next);
      }
    }
    std::vector<pollfd> watched;
    for (const Child& child : running) child.add_to(watched);
    poll(watched.data(), watched.size(), kPollMilliseconds);
    running.remove_if([&](Child& child) {
      const bool over = child.advance(limits, interrupted_);
      if (over) finished(child.index(), child.result());
      return over;
    });
  }
}

}  // namespace ridgeline::cli
