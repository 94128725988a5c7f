#include "tools/weir/run/group_witness.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>
#include <weir/units.hpp>

#include "client/guest/kernel.hpp"

namespace weir::cli {
namespace {

constexpr Duration time_for_others = 30ms;
/// It may have been stopped.
constexpr int longest_answer_ms = 2000;
constexpr pid_t nobody = -1;

/// Returns its sender, or `nobody` if it is not pending.
pid_t take_pending(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  siginfo_t information{};
  constexpr timespec no_time{};
  return ::sigtimedwait(&only, &information, &no_time) == signal ? information.si_pid : nobody;
}

/// `pkill weir` and `pkill -f` must not reach it, or the command would seem to have had the signal.
void drop_name() {
  constexpr const char* name = "signal-witness";
  ::prctl(PR_SET_NAME, name);
  const guest::BriefDescriptor words = guest::open_briefly("/proc/self/cmdline", O_RDONLY);
  std::array<char, 4096> piece{};
  size_t size = 0;
  for (long length = 0; (length = system_call(SYS_read, words.get(), piece.data(), piece.size())) > 0;) size += length;
  if (size > 0) std::strncpy(program_invocation_name, name, size - 1);
}

[[noreturn]] void answer_questions(int socket) {
  drop_name();
  ::dup2(socket, 0);
  guest::close_from(1);
  for (int signal = 0; ::recv(0, &signal, sizeof signal, 0) == sizeof signal;) {
    const pid_t sender = take_pending(signal);
    ::send(0, &sender, sizeof sender, MSG_NOSIGNAL);
  }
  ::_exit(0);
}

}  // namespace

GroupWitness::GroupWitness() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  socket_ = Descriptor{ends[0]};
  const Descriptor theirs{ends[1]};
  const pid_t middle = ::fork();
  if (middle == 0) {
    if (::fork() == 0) answer_questions(theirs.get());
    ::_exit(0);
  }
  if (middle > 0) ::waitpid(middle, nullptr, 0);
}

bool GroupWitness::take(int signal, pid_t sender) {
  pollfd answer{socket_.get(), POLLIN, 0};
  pid_t its_sender = nobody;
  if (::send(socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL) < 0 || ::poll(&answer, 1, longest_answer_ms) <= 0 ||
      ::recv(socket_.get(), &its_sender, sizeof its_sender, 0) <= 0) {
    socket_ = Descriptor{};
  }
  return its_sender == sender;
}

bool GroupWitness::has_received(int signal, pid_t sender) {
  if (!take(signal, sender)) {
    if (socket_ && sender != 0) std::this_thread::sleep_for(time_for_others);
    if (!take(signal, sender)) return false;
  }
  // Two in quick succession may have become one there, and still be two here.
  while (signal < SIGRTMIN && take_pending(signal) != nobody) take(signal, sender);
  return true;
}

}  // namespace weir::cli
