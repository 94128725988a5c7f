#include "tools/weir/run/signal_probes.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <thread>
#include <vector>
#include <weir/units.hpp>

#include "guest/attach/filter.hpp"
#include "guest/door/signal_probe.hpp"

namespace weir::cli {
namespace {

constexpr Duration time_for_others = 30ms;
/// A probe may have been stopped, and then never answers.
constexpr int longest_answer_ms = 2000;

/// Makes a socket pair, and returns the probe's end.
Descriptor connect(Descriptor& ours) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return {};
  ours = Descriptor{ends[0]};
  const Descriptor theirs{ends[1]};
  // Above the descriptors to which the probes' ends will be moved.
  return Descriptor{::fcntl(theirs.get(), F_DUPFD_CLOEXEC, guest::outer_probe_socket + 1)};
}

/// Whether the probe at `socket` has had the signal from the same sender. The probe then forgets the signal.
bool take(Descriptor& socket, const siginfo_t& signal) {
  pollfd answer{socket.get(), POLLIN, 0};
  pid_t sender = guest::no_sender;
  if (::send(socket.get(), &signal.si_signo, sizeof signal.si_signo, MSG_NOSIGNAL) < 0 ||
      ::poll(&answer, 1, longest_answer_ms) <= 0 || ::recv(socket.get(), &sender, sizeof sender, 0) <= 0) {
    socket = Descriptor{};
  }
  return sender == signal.si_pid;
}

}  // namespace

SignalProbes::SignalProbes(std::string_view interposer) {
  const Descriptor inner = connect(inner_);
  const Descriptor outer = connect(outer_);
  // The probes must not run weir's own file, or `kill $(pidof /usr/bin/weir)` would seem to have reached the command.
  guest::PathText path;
  guest::append_supervisor_path(interposer, path);
  const std::array<const char*, 2> words{guest::signal_probe_name, nullptr};
  std::vector<const char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view{*entry}.starts_with("LD_")) environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  const pid_t intermediate = ::fork();
  if (intermediate == 0) {
    if (::fork() == 0) {
      ::dup2(inner.get(), guest::inner_probe_socket);
      ::dup2(outer.get(), guest::outer_probe_socket);
      guest::close_from(guest::outer_probe_socket + 1);
      system_call(SYS_execve, path.c_str(), words.data(), environment.data());
    }
    ::_exit(0);
  }
  if (intermediate > 0) ::waitpid(intermediate, nullptr, 0);
}

bool SignalProbes::ask(std::span<ReceivedSignal> signals) {
  bool is_settled = true;
  for (auto& [information, has_reached_group, has_reached_others] : signals) {
    if (!has_reached_group && take(inner_, information)) {
      has_reached_group = true;
      // Two signals in quick succession may have merged in the probe, and still be two in this process.
      const int number = information.si_signo;
      while (number < SIGRTMIN && guest::take_pending(number) != guest::no_sender) take(inner_, information);
    }
    has_reached_others = has_reached_others || take(outer_, information);
    is_settled = is_settled && (information.si_pid == 0 || (has_reached_group && has_reached_others));
  }
  return is_settled;
}

void SignalProbes::compare(std::span<ReceivedSignal> signals) {
  if (!ask(signals) && inner_) {
    std::this_thread::sleep_for(time_for_others);
    ask(signals);
  }
}

}  // namespace weir::cli
