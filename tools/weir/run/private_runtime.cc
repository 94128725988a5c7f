#include "tools/weir/run/private_runtime.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <weir/path.hpp>

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/random.hpp"
#include "base/segment.hpp"
#include "base/threads.hpp"
#include "runtime/control/server.hpp"
#include "runtime/mount/background.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "runtime/mount/runtime.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/detached_process.hpp"
#include "tools/weir/run/mount_namespace.hpp"
#include "tools/weir/run/mount_points.hpp"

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

/// The one signal that stops the runtime, and only if process 1 has queued it. `start_detached` blocks it.
int stop_signal() { return SIGRTMAX; }

void await_stop_signal() {
  const sigset_t only = signal_set({stop_signal()});
  for (siginfo_t order{}; ::sigwaitinfo(&only, &order) < 0 || order.si_code != SI_QUEUE || order.si_pid != 1;) continue;
}

void send(Descriptor report, const Value& message) {
  const std::string text = to_json(message);
  std::ignore = ::write(report.get(), text.data(), text.size());
}

Value report_of(const Error& error) {
  return Value::map({{"error", error.text()}, {"is_bad_input", error.fault == Fault::bad_input}});
}

/// What the runtime's process is given.
struct Launch {
  std::vector<LayeredPlan> plans;
  const RunRecord& record;
  const HostedService& service;
  fs::path directory;
  bool is_under_process_one = ::getpid() == 1;
  std::vector<MountName> stores{};
  MountPoints mount_points{};
  std::string outer_mount_namespace{};
  Descriptor stores_lock{};
  Descriptor report{};
};

/// A mount must not cover what Weir itself opens by its path: a later run would look for the image inside the store.
std::set<std::string> wanted_mount_points(const Launch& launch) {
  std::vector<std::string> needed{launch.directory, find_interposer().value_or("")};
  std::multiset<std::string> all;
  for (const auto& [plan, layer] : launch.plans) {
    if (plan.holds_files) all.insert(resolved_path_of(plan.mount));
    for (const Value& module : is_store(plan) ? items_at(plan.document, "modules") : std::vector<Value>{}) {
      for (const Value& option : module.items) {
        std::error_code unknown;
        if (option.text.starts_with('/')) needed.push_back(fs::weakly_canonical(option.text, unknown));
      }
    }
  }
  std::set<std::string> wanted;
  for (const auto& [plan, layer] : launch.plans) {
    if (!plan.holds_files || plan.refuses_vfs) continue;
    const std::string path = resolved_path_of(plan.mount);
    const auto is_covered = [&](const std::string& file) { return is_within(file, path); };
    if (all.count(path) == 1 && std::ranges::none_of(needed, is_covered)) wanted.insert(path);
  }
  return wanted;
}

void prepare_stores(Launch& launch) {
  for (const auto& [plan, layer] : launch.plans) {
    if (is_store(plan)) launch.stores.push_back(plan.mount);
  }
  if (launch.stores.empty()) return;
  launch.stores_lock = lock_until_stores_close(launch.directory);
  const std::string mount_namespace = own_mount_namespace();
  launch.mount_points = prepare_mount_points(wanted_mount_points(launch), launch.directory, launch.stores_lock);
  if (own_mount_namespace() != mount_namespace) launch.outer_mount_namespace = mount_namespace;
  for (auto& [plan, layer] : launch.plans) {
    plan.refuses_vfs = !plan.holds_files || !launch.mount_points.paths.contains(resolved_path_of(plan.mount));
  }
}

/// A store has yet to write the end of its log. Stores are unmounted in reverse order, since one may link to an
/// earlier.
void close_stores(Launch& launch, Runtime& runtime) {
  // A store lets go of its image first. The next run must not take the mount that is then left for another store's.
  const NamedLocks locks = lock_mount_points(launch.mount_points.paths, brief_lock_timeout);
  for (; !launch.stores.empty(); launch.stores.pop_back()) {
    // The stack of the run's limits may have the same name.
    while (runtime.unmount(launch.stores.back(), true)) continue;
  }
}

Result<> serve(Launch& launch) {
  const fs::path& directory = launch.directory;
  const bool is_under_process_one = launch.is_under_process_one;
  const Result<DirectoryLock> lock = DirectoryLock::take(directory);
  if (!lock) return Failure{lock.error()};
  const auto runtime = WEIR_TRY(Runtime::create(directory, Runtime::Scope::one_run, {}, fuse_door_opener()));
  for (auto& [plan, layer] : launch.plans) WEIR_TRY(runtime->mount(std::move(plan), layer));
  const std::string token = random_text(32);
  const auto server = WEIR_TRY(control::Server::create(
      *runtime, {.directory = directory, .token = token, .abstract_name = runtime->abstract_name()}));
  WEIR_TRY(launch.record.write(directory));
  if (!launch.stores.empty()) {
    const RuntimeAddress address{directory, runtime->abstract_name(), token, "", true};
    WEIR_TRY((JoinRecord{address, ::getpid(), launch.outer_mount_namespace}.write()));
  }
  std::ignore = ::chdir("/");

  runtime->namespace_segment().as<NamespaceSegment>().arriving = 1;
  const Value address = Value::map(
      {{"directory", directory.string()}, {"socket", runtime->abstract_name()}, {"token", token}, {"pid", ::getpid()}});
  const Ready ready = [&](const Result<>& outcome) {
    send(std::move(launch.report), outcome ? address : report_of(outcome.error()));
    if (!outcome) server->stop();
  };
  if (launch.service) {
    std::thread{launch.service, directory, ready}.detach();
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
  close_stores(launch, *runtime);
  std::error_code ignored;
  fs::remove_all(directory, ignored);
  launch.stores_lock = Descriptor{};
  launch.mount_points.liveness = Descriptor{};
  remove_abandoned_runtimes(directory.parent_path(), private_directory_prefix);
  if (!is_under_process_one) BackgroundThreads::await_idle(longest_background_work);
  ::_exit(0);
}

/// Returns the runtime's report. It has closed this process's copies of what the runtime holds.
Result<Value> launch_runtime(Launch launch) {
  Pipe report = Pipe::create();
  launch.report = std::move(report.writing);
  const auto become_runtime = [&] {
    if (const Result<> served = serve(launch); !served) send(std::move(launch.report), report_of(served.error()));
  };
  if (!report.reading ||
      !start_detached(runtime_name, {&launch.report, &launch.stores_lock, &launch.mount_points.liveness},
                      become_runtime)) {
    return system_failure("cannot start a runtime");
  }
  launch.report = Descriptor{};

  // The report is one short write, which a pipe delivers whole.
  std::array<char, PIPE_BUF> text{};
  const ssize_t length = TEMP_FAILURE_RETRY(::read(report.reading.get(), text.data(), text.size()));
  Result<Value> answer = parse_json({text.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))});
  if (!answer) return fail("the runtime ended before it was ready");
  if (const Value* error = answer->find("error"))
    return fail(error->text, flag_at(*answer, "is_bad_input") ? Fault::bad_input : Fault::failed);
  return answer;
}

/// A new runtime takes its namespace's lock for an instant now and then, while it waits for its first process.
std::optional<RuntimeHold> hold_new_runtime(const JoinRecord& record) {
  constexpr int most_tries = 2000;
  for (int tries = 0; tries < most_tries; ++tries) {
    if (std::optional<RuntimeHold> hold = RuntimeHold::take(record)) return hold;
    std::this_thread::sleep_for(1ms);
  }
  return {};
}

}  // namespace

Result<PrivateRuntime> start_private_runtime(std::vector<LayeredPlan> plans, const RunRecord& record,
                                             const HostedService& service) {
  PrivateDirectory directory{private_directory_prefix};
  if (directory.path.empty())
    return system_failure("cannot make a directory in {}", in_quotes(private_directories_parent().native()));
  Launch launch{std::move(plans), record, service, directory.path};
  prepare_stores(launch);
  std::vector<MountName> stores = launch.stores;
  const Result<Value> report = launch_runtime(std::move(launch));
  if (!report) {
    await_stores_closed(directory.path);
    return Failure{report.error()};
  }
  // From here on the runtime removes its directory.
  const RuntimeAddress address{std::exchange(directory.path, {}), text_at(*report, "socket"), text_at(*report, "token"),
                               std::to_string(::geteuid()), true};
  PrivateRuntime runtime{address, std::stoi(text_at(*report, "pid")), std::move(stores)};
  if (runtime.stores.empty()) return runtime;
  runtime.hold = hold_new_runtime({address, runtime.pid});
  if (!runtime.hold) return fail("the runtime ended before it was ready");
  return runtime;
}

void stop_private_runtime(const PrivateRuntime& runtime) {
  if (::sigqueue(runtime.pid, stop_signal(), {}) == 0) ::waitpid(runtime.pid, nullptr, 0);
}

}  // namespace weir::cli
