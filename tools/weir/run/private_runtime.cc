#include "tools/weir/run/private_runtime.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/random.hpp"
#include "base/segment.hpp"
#include "base/threads.hpp"
#include "guest/attach/kernel.hpp"
#include "runtime/control/server.hpp"
#include "runtime/mount/background.hpp"
#include "runtime/mount/runtime.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

namespace fs = std::filesystem;

/// How long a process may take from exec to attaching. A process that is killed meanwhile never attaches.
constexpr Duration longest_arrival = 5s;
constexpr Duration arrival_poll = 5ms;
/// How long modules may go on after the last program, as a cache does to finish its copies. Nobody waits for that.
constexpr Duration longest_background_work = 10s;

/// Every attached process holds a shared lock on the namespace.
void await_last_process(const Segment& names) {
  const std::atomic<uint32_t>& arriving = names.as<NamespaceSegment>().arriving;
  for (Duration waited{};; waited += arrival_poll) {
    if (::flock(names.descriptor(), LOCK_EX | LOCK_NB) != 0) waited = {};
    while (::flock(names.descriptor(), LOCK_EX) != 0 && errno == EINTR) continue;
    if (arriving == 0 || waited > longest_arrival) return;
    ::flock(names.descriptor(), LOCK_UN);
    std::this_thread::sleep_for(arrival_poll);
  }
}

/// The one signal that stops the runtime, and only if process 1 has queued it.
int stop_signal() { return SIGRTMAX; }

void await_stop_signal() {
  const sigset_t only = signal_set({stop_signal()});
  for (siginfo_t order{}; ::sigwaitinfo(&only, &order) < 0 || order.si_code != SI_QUEUE || order.si_pid != 1;) continue;
}

/// Gives up the command's terminal and descriptors, and ignores the signals that are meant for the command.
void detach(Descriptor& report) {
  ::setsid();
  ::prctl(PR_SET_NAME, "weir-runtime");
  for (const int signal : {SIGHUP, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM, SIGSTKFLT, SIGXFSZ, SIGVTALRM,
                           SIGPROF, SIGIO, SIGPWR}) {
    std::signal(signal, SIG_IGN);
  }
  for (int signal = SIGRTMIN; signal < stop_signal(); ++signal) std::signal(signal, SIG_IGN);
  mask_signals(SIG_BLOCK, signal_set({SIGTERM, SIGINT, stop_signal()}));

  constexpr int report_number = 3;
  ::dup2(report.release(), report_number);
  report = Descriptor{report_number};
  guest::close_from(report_number + 1);
  const int null = ::open("/dev/null", O_RDWR);
  for (int stream = 0; stream < report_number; ++stream) {
    if (::dup2(null, stream) < 0) ::close(stream);
  }
  if (null > report_number) ::close(null);
}

void send(Descriptor report, const Value& message) {
  const std::string text = to_json(message);
  std::ignore = ::write(report.get(), text.data(), text.size());
}

Result<> serve(std::vector<LayeredPlan>& plans, const RunRecord& record, const HostedService& service,
               bool is_under_process_one, Descriptor& report) {
  const PrivateDirectory own{private_directory_prefix};
  const fs::path& directory = own.path;
  if (directory.empty())
    return system_failure("cannot make a directory in {}", in_quotes(private_directories_parent().native()));
  const Result<DirectoryLock> lock = DirectoryLock::take(directory);
  if (!lock) return Failure{lock.error()};
  const auto runtime = WEIR_TRY(Runtime::create(directory, Runtime::Scope::one_run));
  // Stores are unmounted in reverse order, since a store may link to an earlier one.
  std::vector<MountName> stores;
  for (auto& [plan, layer] : plans) {
    if (plan.holds_files || plan.mount.kind == Kind::key_value) stores.insert(stores.begin(), plan.mount);
    WEIR_TRY(runtime->mount(std::move(plan), layer));
  }
  const std::string token = random_text(32);
  const auto server = WEIR_TRY(control::Server::create(
      *runtime, {.directory = directory, .token = token, .abstract_name = runtime->abstract_name()}));
  WEIR_TRY(record.write(directory));
  std::ignore = ::chdir("/");

  runtime->namespace_segment().as<NamespaceSegment>().arriving = 1;
  const Value address = Value::map(
      {{"directory", directory.string()}, {"socket", runtime->abstract_name()}, {"token", token}, {"pid", ::getpid()}});
  const Ready ready = [&](const Result<>& outcome) {
    send(std::move(report), outcome ? address : Value::map({{"error", outcome.error().text()}}));
    if (!outcome) server->stop();
  };
  if (service) {
    std::thread{service, directory, ready}.detach();
  } else {
    ready({});
  }
  std::thread{[&] {
    // A service manager signals all of a service's processes, and the command needs its stacks until it has ended.
    // The call returns once the server has installed its own handlers.
    server->call(control::request_line("version"));
    for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, SIG_IGN);
    await_last_process(runtime->namespace_segment());
    server->stop();
  }}.detach();
  if (is_under_process_one) {
    std::thread{[&] {
      await_stop_signal();
      server->stop();
    }}.detach();
  }
  std::ignore = server->run();

  // The other threads may still be running, so nothing that they use is destroyed.
  runtime->namespace_segment().as<NamespaceSegment>().is_stopped = 1;
  // But a store has yet to write the end of its log.
  for (const MountName& store : stores) std::ignore = runtime->unmount(store, true);
  std::error_code ignored;
  fs::remove_all(directory, ignored);
  remove_abandoned_runtimes(directory.parent_path(), private_directory_prefix);
  if (!is_under_process_one) BackgroundThreads::await_idle(longest_background_work);
  ::_exit(0);
}

[[noreturn]] void become_runtime(std::vector<LayeredPlan>& plans, const RunRecord& record, const HostedService& service,
                                 bool is_under_process_one, Descriptor report) {
  detach(report);
  const Result<> served = serve(plans, record, service, is_under_process_one, report);
  if (!served) send(std::move(report), Value::map({{"error", served.error().text()}}));
  ::_exit(1);
}

}  // namespace

Result<PrivateRuntime> start_private_runtime(std::vector<LayeredPlan> plans, const RunRecord& record,
                                             const HostedService& service) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return system_failure("cannot start a runtime");
  const Descriptor reading{ends[0]};
  Descriptor writing{ends[1]};
  const bool is_process_one = ::getpid() == 1;
  // Forks twice, so that a command which waits for all its children does not wait for the runtime.
  const pid_t intermediate = ::fork();
  if (intermediate < 0) return system_failure("cannot start a runtime");
  if (intermediate == 0) {
    if (::fork() == 0) become_runtime(plans, record, service, is_process_one, std::move(writing));
    ::_exit(0);
  }
  writing = Descriptor{};
  while (::waitpid(intermediate, nullptr, 0) < 0 && errno == EINTR) continue;

  // The report is one short write, which a pipe delivers whole.
  std::array<char, PIPE_BUF> text{};
  const ssize_t length = TEMP_FAILURE_RETRY(::read(reading.get(), text.data(), text.size()));
  const Result<Value> report = parse_json({text.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))});
  if (!report) return fail("the runtime ended before it was ready");
  if (const Value* error = report->find("error")) return fail(error->text);
  return PrivateRuntime{{text_at(*report, "directory"), text_at(*report, "socket"), text_at(*report, "token"),
                         std::to_string(::geteuid()), true},
                        std::stoi(text_at(*report, "pid"))};
}

void stop_private_runtime(const PrivateRuntime& runtime) {
  if (::sigqueue(runtime.pid, stop_signal(), {}) == 0) ::waitpid(runtime.pid, nullptr, 0);
}

}  // namespace weir::cli
