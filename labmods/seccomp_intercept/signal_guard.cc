#include "signal_guard.hpp"

#include <dirent.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "copies.hpp"
#include "guest/arch/traced_call.hpp"
#include "guest/door/stop_signals.hpp"
#include "leader_followers.hpp"
#include "task.hpp"
#include "woken_waits.hpp"

namespace weir::supervisor {
namespace {

/// As the kernel has it, which is not as the C library does.
struct KernelSigaction {
  uint64_t handler;
  uint64_t flags;
};

/// These come from the thread's own instructions, so never during a call.
bool is_fault(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL || signal == SIGTRAP;
}

/// A thread that is made meanwhile is either traced by inheritance or found by the next round.
void seize(pid_t process) {
  constexpr long options = PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC;
  for (bool has_found = true; std::exchange(has_found, false);) {
    DIR* threads = ::opendir(("/proc/" + std::to_string(process) + "/task").c_str());
    if (threads == nullptr) return;
    while (const dirent* entry = ::readdir(threads)) {
      const long thread = std::strtol(entry->d_name, nullptr, 10);
      if (thread > 0 && system_call(SYS_ptrace, PTRACE_SEIZE, thread, 0, options) == 0) has_found = true;
    }
    ::closedir(threads);
  }
}

bool would_block(Task& task, int descriptor, Op op) {
  const std::optional<OpenFile> file = task.file(descriptor);
  if (!file || file->is_regular() || S_ISBLK(file->status.st_mode)) return false;
  if ((task.position(descriptor).flags & O_NONBLOCK) != 0) return false;
  const ScopedDescriptor copy = task.borrow(descriptor);
  pollfd readiness{copy.get(), op == Op::read ? short{POLLIN} : short{POLLOUT}, 0};
  return ::poll(&readiness, 1, 0) <= 0;
}

bool would_send_block(Task& task, long number, const std::array<uint64_t, 6>& arguments) {
  const auto socket = static_cast<int>(arguments[0]);
  const uint64_t flags = arguments[number == SYS_sendmmsg ? 3 : 2];
  if ((flags & MSG_DONTWAIT) != 0 || (task.position(socket).flags & O_NONBLOCK) != 0) return false;
  // A local receiver's full queue blocks a send to its address, and a poll does not show that.
  const msghdr message = task.read<msghdr>(arguments[1]).value_or(msghdr{});
  const sa_family_t family = task.read<sa_family_t>(reinterpret_cast<uint64_t>(message.msg_name)).value_or(AF_INET);
  return (family != AF_INET && family != AF_INET6) || would_block(task, socket, Op::write);
}

/// The inodes of the sockets whose connect has lately reached the kernel.
constinit std::array<std::atomic<ino_t>, 4096> connecting{};

bool is_connecting(Task& task, int descriptor) {
  const std::optional<OpenFile> socket = task.file(descriptor);
  return socket && connecting[socket->status.st_ino % connecting.size()] == socket->status.st_ino;
}

/// The threads whose open the supervisor has ended for a signal. The path that such a thread gave leads to no FIFO.
constinit std::array<std::atomic<pid_t>, 1024> interrupted{};

bool was_interrupted_by_supervisor(pid_t thread) {
  return interrupted[static_cast<size_t>(thread) % interrupted.size()].compare_exchange_strong(thread, 0);
}

/// Where the call would not block, a restart is just as if the signal had come a moment sooner.
bool may_be_interrupted(pid_t thread, const CallShape& shape, const std::array<uint64_t, 6>& arguments) {
  const auto descriptor = [&](int8_t index) {
    return index == CallShape::none ? AT_FDCWD : static_cast<int>(arguments[index]);
  };
  Task task{thread};
  task.inspect_quietly();
  switch (shape.family) {
    case CallShape::Family::buffer:
    case CallShape::Family::vector: return would_block(task, descriptor(shape.descriptor), shape.op);
    case CallShape::Family::copy:
      return would_block(task, descriptor(shape.descriptor), Op::read) ||
             would_block(task, descriptor(shape.other_descriptor), Op::write);
    case CallShape::Family::named: {
      if (shape.op == Op::open && was_interrupted_by_supervisor(thread)) return true;
      const auto name = shape.op == Op::open ? task.read_text(arguments[shape.path]) : std::nullopt;
      struct stat status {};
      return name &&
             guest::status_at(AT_FDCWD, task.route_to(descriptor(shape.descriptor), *name).c_str(), status,
                              guest::Freshness::cached) &&
             S_ISFIFO(status.st_mode);
    }
    case CallShape::Family::send: return !allows_copies() || would_send_block(task, shape.number, arguments);
    case CallShape::Family::implied: return shape.number == SYS_connect && is_connecting(task, descriptor(0));
    default: return false;
  }
}

void restart_if_cut_off(pid_t thread) {
  const std::optional<TracedCall> call = TracedCall::of(thread);
  const CallShape* shape = call && call->result == -restart_or_interrupt ? shape_of(call->number) : nullptr;
  if (shape != nullptr && !may_be_interrupted(thread, *shape, call->arguments))
    TracedCall::set_result(thread, -restart);
}

void note_if_handled(pid_t thread, int stop_signal) {
  Task task{thread};
  task.inspect_quietly();
  if ((task.signals().handled_stops & signal_bit(stop_signal)) != 0) {
    note_stop_request(static_cast<pid_t>(task.caller().pid));
  }
}

void resume(pid_t thread, int status, WokenWaits& waits) {
  const int event = status >> 16;
  const int signal = WSTOPSIG(status);
  if (event == 0) restart_if_cut_off(thread);
  if (event == 0) waits.restart_if_ignored(thread, signal);
  if (event == 0 && is_stop_signal(signal)) note_if_handled(thread, signal);
  long request = event == PTRACE_EVENT_EXEC ? PTRACE_DETACH : PTRACE_CONT;
  // Job control: it stays stopped until it is sent SIGCONT.
  if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) request = PTRACE_LISTEN;
  system_call(SYS_ptrace, request, thread, 0, event == 0 ? signal : 0);
}

}  // namespace

void note_connect(Task& task, int descriptor) {
  if (const auto socket = task.file(descriptor))
    connecting[socket->status.st_ino % connecting.size()] = socket->status.st_ino;
}

void note_interrupted_open(const Task& task) {
  interrupted[static_cast<size_t>(task.thread()) % interrupted.size()] = task.thread();
}

SignalGuard::SignalGuard(Record& record) : record_{record}, bell_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {}

Reply SignalGuard::serve(Call& call) {
  Task& task = call.task();
  if (task.is_guarded || is_fault(call.descriptor(0))) return proceed;
  const std::optional<KernelSigaction> action = task.read<KernelSigaction>(call.argument(1));
  // 0 and 1 are SIG_DFL and SIG_IGN.
  if (!action || action->handler <= 1 || (action->flags & SA_RESTART) != 0) return proceed;
  protect(task);
  return proceed;
}

void SignalGuard::protect(Task& task) {
  if (std::exchange(task.is_guarded, true)) return;
  const auto process = static_cast<pid_t>(task.caller().pid);
  protect(process);
  record_[task.caller().pid % record_.size()] = process;
}

void SignalGuard::forget(const Task& task) {
  auto process = static_cast<pid_t>(task.caller().pid);
  record_[task.caller().pid % record_.size()].compare_exchange_strong(process, 0);
}

void SignalGuard::protect(pid_t process) {
  const auto serve = [](void* guard) -> void* {
    static_cast<SignalGuard*>(guard)->run();
    return nullptr;
  };
  if (!TracedCall::can_be_changed) return;
  std::unique_lock lock{mutex_};
  is_running_ = is_running_ || (bell_ && guest::may_call(guest::OptionalCall::ptrace) && start_thread(serve, this));
  if (!is_running_) return;
  wanted_.push_back(process);
  ::eventfd_write(bell_.get(), 1);
  is_served_.wait(lock, [&] { return std::ranges::count(wanted_, process) == 0; });
}

void SignalGuard::run() {
  sigset_t only_children;
  sigemptyset(&only_children);
  sigaddset(&only_children, SIGCHLD);
  const ScopedDescriptor signals{::signalfd(-1, &only_children, SFD_CLOEXEC | SFD_NONBLOCK)};
  for (WokenWaits waits;;) {
    std::array<pollfd, 2> sources{{{bell_.get(), POLLIN, 0}, {signals.get(), POLLIN, 0}}};
    ::poll(sources.data(), sources.size(), -1);
    if (eventfd_t rings = 0; sources[0].revents != 0 && ::eventfd_read(bell_.get(), &rings) == 0) {
      const std::scoped_lock lock{mutex_};
      std::ranges::for_each(std::exchange(wanted_, {}), seize);
      is_served_.notify_all();
    }
    signalfd_siginfo unused{};
    std::ignore = ::read(signals.get(), &unused, sizeof unused);
    int status = 0;
    for (pid_t thread = 0; (thread = ::waitpid(-1, &status, WNOHANG | __WALL | __WNOTHREAD)) > 0;) {
      WIFSTOPPED(status) ? resume(thread, status, waits) : waits.forget(thread);
    }
  }
}

}  // namespace weir::supervisor
