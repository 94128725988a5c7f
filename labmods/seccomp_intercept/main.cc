// weir-supervisor, which Weir starts by itself in one of its roles.
#include <poll.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "admission.hpp"
#include "filter_program.hpp"
#include "guest/attach/launch.hpp"
#include "guest/attach/probe.hpp"
#include "guest/door/pacing.hpp"
#include "guest/door/signal_probe.hpp"
#include "guest/shared/machine_clock.hpp"
#include "roles.hpp"

namespace weir::supervisor {
namespace {

constexpr int cannot_execute = 126;
constexpr int not_found = 127;

guest::Runtimes runtimes;
guest::Stacks stacks{runtimes};

std::string_view variable(const char* name) {
  const char* value = guest::find_variable(environ, name);
  return value != nullptr ? value : "";
}

int explain_exec_failure(std::string_view program, int error) {
  guest::MessageText message;
  message << "cannot run \"";
  guest::say((message.append_escaped(program) << "\": " << std::strerror(error)).view());
  return error == ENOENT ? not_found : cannot_execute;
}

std::string interposer_path() {
  guest::PathText own;
  guest::read_link("/proc/self/exe", own);
  // With no /proc no filter is installed, and the program's descendants need the interposer.
  const bool is_usable = own.size() > 0 && guest::suits_ld_preload(own.view());
  std::string path{is_usable ? own.view() : reinterpret_cast<const char*>(::getauxval(AT_EXECFN))};
  return path.erase(path.rfind('/') + 1) + "libweir_intercept.so";
}

/// Stops the processes when the charge first has to wait, and lets them go on when it ends, however it does.
class Pause final : public HeldCaller {
 public:
  /// `task` is the first of `processes`.
  Pause(const Task& task, std::span<const pid_t> processes) : task_{task}, processes_{processes} {}
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() {
    if (has_stopped_) signal_all(SIGCONT);
  }

  bool must_stop_waiting() override {
    if (!std::exchange(has_stopped_, true)) signal_all(SIGSTOP);
    pollfd socket{guest::service_socket, 0, 0};
    return ::poll(&socket, 1, 0) > 0;
  }

  /// A stopped process acts on no signal but SIGKILL, with a handler or without.
  bool is_expedited() override {
    const SignalState signals = has_stopped_ ? task_.signals() : SignalState{};
    return (signals.pending & signals.unignored_stops) != 0;
  }

 private:
  void signal_all(int signal) const {
    for (size_t index = 0; index < processes_.size() && processes_[index] > 0; ++index)
      ::kill(processes_[index], signal);
  }

  const Task& task_;
  std::span<const pid_t> processes_;
  bool has_stopped_ = false;
};

}  // namespace

int launch(const char* path, char** words) {
  const std::string program = path;
  ::unsetenv(guest::launch_variable);
  runtimes.attach(variable(guest::runtimes_variable), !variable(guest::warned_variable).empty());
  runtimes.cancel_arrival();
  const std::string interposer = interposer_path();
  guest::Inheritance inheritance{.interposer = interposer,
                                 .runtimes = runtimes.text(),
                                 .job = guest::own_label(guest::job_variables),
                                 .context = variable(guest::context_variable),
                                 .has_warned = runtimes.has_warned(),
                                 .account = guest::own_label(guest::account_variables)};

  std::string_view obstacle = guest::obstacle_to_filtering();
  if (obstacle.empty()) {
    // A descriptor cannot be moved from a copy to its source in steps that a signal may cut short.
    const bool has_cache =
        guest::has_killable_waits() && stacks.attach("", "") && includes(stacks.needs(), Needs::copies);
    std::vector<sock_filter> filter = whole_filter(has_cache);
    obstacle = filter.empty() ? "libseccomp could not make a filter"
                              : guest::install_filter({static_cast<uint16_t>(filter.size()), filter.data()},
                                                      has_cache ? "calls-and-seeks" : "calls", inheritance);
  }
  const auto exec = [&](const char* /*launcher*/, char* const* environment) {
    ::execvpe(program.c_str(), words, environment);
    return errno;
  };
  guest::MessageText message;
  if (!obstacle.empty() && runtimes.interception() == guest::Interception::seccomp) {
    guest::say((message << "--intercept seccomp: " << obstacle).view());
    return guest::own_failure;
  }
  inheritance.obstacle_to_filter = obstacle;
  const std::optional<int> error =
      obstacle.empty()
          ? exec(nullptr, environ)
          : guest::launch(runtimes, inheritance, {.path = program.c_str(), .arguments = words}, environ, exec);
  return error ? explain_exec_failure(program, *error) : guest::own_failure;
}

int execute(char** words) {
  ::execvp(words[0], words);
  return explain_exec_failure(words[0], errno);
}

int pace() {
  const std::shared_ptr<Attachment> hold = Attachment::of("");
  guest::PacingOrder order;
  while (::recv(guest::service_socket, &order, sizeof order, 0) == sizeof order &&
         order.version == guest::PacingOrder::current_version) {
    Task task{order.processes[0]};
    task.refresh(machine_clock().now());
    const Side side{{order.path.data(), ::strnlen(order.path.data(), order.path.size())}, order.op};
    {
      Pause pause{task, order.processes};
      SupervisedAdmission admission{task, pause, {&side, 1}, order.bytes};
      if (admission.admit({.bytes = order.bytes}) == SupervisedAdmission::Outcome::granted) {
        admission.finish(static_cast<int64_t>(order.bytes.count), SupervisedAdmission::Ending::untimed);
      }
    }
    ::send(guest::service_socket, "", 1, MSG_NOSIGNAL);
  }
  return 0;
}

}  // namespace weir::supervisor

int main(int count, char** words) {
  using namespace weir;
  const char* program = guest::find_variable(environ, guest::launch_variable);
  if (program == nullptr && count == 1 && std::string_view{words[0]} == guest::signal_probe_name)
    return supervisor::probe_signals();
  if (program == nullptr && count > 2 && std::string_view{words[1]} == guest::exec_role)
    return supervisor::execute(words + 2);
  guest::safe_calls = guest::find_safe_calls();
  if (program != nullptr) return supervisor::launch(program, words);
  const std::string_view role = count == 2 ? words[1] : "";
  if (role == "calls") return supervisor::supervise(guest::Filter::whole);
  if (role == "calls-and-seeks") return supervisor::supervise(guest::Filter::whole, true);
  if (role == "rings") return supervisor::supervise(guest::Filter::rings);
  if (role == "standby") return supervisor::stand_by();
  if (role == "pace") return supervisor::pace();
  guest::say("weir-supervisor is not a command; `weir run` starts it where it is needed");
  return 2;
}
