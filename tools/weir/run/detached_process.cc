#include "tools/weir/run/detached_process.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/threads.hpp"
#include "guest/attach/kernel.hpp"

namespace weir::cli {
namespace {

constexpr int first_kept = STDERR_FILENO + 1;

void ignore_signals_of_command() {
  for (const int signal : {SIGHUP, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM, SIGSTKFLT, SIGXFSZ, SIGVTALRM,
                           SIGPROF, SIGIO, SIGPWR}) {
    std::signal(signal, SIG_IGN);
  }
  for (int signal = SIGRTMIN; signal < SIGRTMAX; ++signal) std::signal(signal, SIG_IGN);
  mask_signals(SIG_BLOCK, signal_set({SIGTERM, SIGINT, SIGRTMAX}));
}

void keep_only(std::vector<Descriptor*> kept) {
  // In this order no descriptor is moved onto one that has yet to move.
  std::ranges::sort(kept, {}, &Descriptor::get);
  int number = first_kept;
  for (Descriptor* each : kept) {
    if (!*each) continue;
    if (each->get() != number) ::dup3(each->get(), number, O_CLOEXEC);
    each->release();
    *each = Descriptor{number++};
  }
  guest::close_from(number);
  const int null = ::open("/dev/null", O_RDWR);
  for (int stream = 0; stream < first_kept; ++stream) {
    if (::dup2(null, stream) < 0) ::close(stream);
  }
  if (null >= number) ::close(null);
}

void reap(pid_t child) {
  while (::waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
}

}  // namespace

Pipe Pipe::create() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  return {Descriptor{ends[0]}, Descriptor{ends[1]}};
}

bool start_detached(const char* name, const std::vector<Descriptor*>& kept, const std::function<void()>& work) {
  // Forks twice, so that a command which waits for all its children does not wait for this process.
  const pid_t intermediate = ::fork();
  if (intermediate < 0) return false;
  if (intermediate == 0) {
    if (::fork() != 0) ::_exit(0);
    ::setsid();
    ::prctl(PR_SET_NAME, name);
    ignore_signals_of_command();
    keep_only(kept);
    // An exception must not return this process to its parent's code.
    [&]() noexcept { work(); }();
    ::_exit(0);
  }
  reap(intermediate);
  return true;
}

bool succeeds_in_child(const std::function<bool()>& attempt) {
  // There is no exit status to read if this process was started with SIGCHLD ignored.
  Pipe answer = Pipe::create();
  const pid_t child = answer.reading ? ::fork() : -1;
  if (child < 0) return false;
  char letter = 0;
  if (child == 0) {
    keep_only({&answer.writing});
    const rlimit no_core{0, 0};
    ::setrlimit(RLIMIT_CORE, &no_core);
    if (attempt()) std::ignore = ::write(answer.writing.get(), &letter, 1);
    ::_exit(0);
  }
  answer.writing = Descriptor{};
  reap(child);
  return ::read(answer.reading.get(), &letter, 1) == 1;
}

}  // namespace weir::cli
