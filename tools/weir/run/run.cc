#include "tools/weir/run/run.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/fields.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"
#include "base/random.hpp"
#include "guest/attach/filter.hpp"
#include "guest/attach/launch.hpp"
#include "guest/attach/probe.hpp"
#include "guest/shared/symbols.hpp"
#include "tools/weir/backoff/backoff.hpp"
#include "tools/weir/cache/options.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/child_process.hpp"
#include "tools/weir/run/link_text.hpp"
#include "tools/weir/run/process_tree.hpp"
#include "tools/weir/run/progress.hpp"
#include "tools/weir/run/run_stores.hpp"
#include "tools/weir/run/stacks.hpp"
#include "tools/weir/run/unseen.hpp"
#include "tools/weir/statistics_table.hpp"

namespace weir::cli {
namespace {

using guest::own_failure;
constexpr int cannot_execute = 126;
constexpr int not_found = 127;

int explain_exec_failure(std::string_view program, int error) {
  say(fmt::format("cannot run {}: {}", in_quotes(program), std::generic_category().message(error)));
  return error == ENOENT ? not_found : cannot_execute;
}

bool may_have_started(int status) {
  return !WIFEXITED(status) || WEXITSTATUS(status) < own_failure || WEXITSTATUS(status) > not_found;
}

/// Calls each of some functions at its own interval, from one tick.
class Ticker {
 public:
  void add(Duration interval, std::function<void()> action) {
    entries_.push_back({interval, std::move(action)});
    shortest_ = std::min(shortest_, interval);
  }
  [[nodiscard]] Duration interval() const { return entries_.empty() ? Duration{} : shortest_; }
  /// Empty if there is nothing to call.
  std::function<void()> tick() {
    if (entries_.empty()) return {};
    return [this, count = int64_t{0}]() mutable {
      ++count;
      for (const auto& [interval, action] : entries_) {
        if (count % (interval / shortest_) == 0) action();
      }
    };
  }

 private:
  std::vector<std::pair<Duration, std::function<void()>>> entries_;
  Duration shortest_ = Duration::max();
};

class Run {
 public:
  Run(const Arguments& arguments, RunWatcher* watcher) : arguments_{arguments}, watcher_{watcher} {}

  Result<int> run() {
    interposer_ = WEIR_TRY(find_interposer());
    if (const auto job = arguments_.value("--job")) WEIR_TRY(set_job(*job));
    scope_ = {.paths = WEIR_TRY(resolved_paths(arguments_, "--path", Existence::required)),
              .excepted = WEIR_TRY(resolved_paths(arguments_, "--except", Existence::optional)),
              .exempt = arguments_.values("--exempt"),
              .is_strict = arguments_.has("--strict"),
              .run = random_text(12)};
    WEIR_TRY(read_interception());
    guest::safe_calls = scope_.safe_calls = guest::find_safe_calls();
    if (arguments_.has("--drop-cache") && !guest::may_call(guest::OptionalCall::mincore)) {
      say("warning: a seccomp filter forbids mincore, so --drop-cache drops only the pages that CMD adds to a file");
    }
    daemon_ = WEIR_TRY(join_daemon());
    WantedStacks wanted = WEIR_TRY(wanted_stacks(arguments_, scope_.paths, daemon_));
    if (arguments_.has("--pace") && wanted.own.empty()) {
      return bad_input({}, "--pace needs a limit or a stack file of the run's own");
    }
    const std::string mount = "fs::" + (scope_.paths.empty() ? "/" : scope_.paths.front());
    if (wanted.own.empty() && !daemon_ && (arguments_.has("--write-back") || arguments_.has("--drop-cache"))) {
      // These options act on governed files, so they need a stack even without a limit.
      wanted.own.push_back({WEIR_TRY(plan_on_real_files(mount, {})), wanted.unused_layer++});
    }
    Joined joined = WEIR_TRY(join_running_stores(wanted.own));
    const std::string joined_links = take_joined(std::move(joined.runtimes), wanted);
    has_own_stacks_ = !wanted.own.empty();
    if (watches_command() && has_own_stacks_ && obstacle_to_watching().empty()) scope_.switches.emplace_back("watched");
    if (watcher_ != nullptr) wanted.own.push_back({WEIR_TRY(watcher_->plan(mount)), wanted.unused_layer});
    redirects_ = may_redirect(wanted);
    WEIR_TRY(attach(std::move(wanted), joined_links));
    joined.opening = {};
    stores_.find_mounts();
    WEIR_TRY(declare_period());

    if (!watches_command() && !stores_.has_private_mount()) return exec();
    Ticker ticker;
    std::optional<Progress> progress;
    if (backs_off(arguments_)) {
      backoff_ = WEIR_TRY(Backoff::start(arguments_, scope_, own_->address.directory));
      ticker.add(Backoff::interval, [this] { backoff_->tick(); });
    }
    if (arguments_.has("--progress")) {
      progress.emplace(reported_runtime().directory);
      ticker.add(Progress::interval, [&] { progress->update(); });
    }
    if (has_own_stacks_ && watches_command()) {
      unseen_ = WEIR_TRY(UnseenBytes::watch(own_->address, scope_, inheritance(), arguments_.has("--pace")));
    }
    if (watcher_ != nullptr) {
      WEIR_TRY(watcher_->start(own_->address.directory));
      ticker.add(watcher_->interval(), [this] { watcher_->tick(); });
    }
    // Orphans become children of this process, which so knows whether anything of the run lives on.
    if (stores_.has_private_mount()) ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    const int status = WEIR_TRY(run_as_child(
        interposer_, [this] { return exec(); }, ticker.tick(), ticker.interval()));
    if (progress) progress->finish();
    if (unseen_) unseen_->finish();
    if (backoff_ && may_have_started(status)) backoff_->finish();
    const Result<> reported = report(status);
    if (::getpid() == 1 && own_) stop_private_runtime(*own_);
    if (stores_.has_private_mount()) leave_stores();
    WEIR_TRY(reported);
    return exit_like(status);
  }

 private:
  /// Whether this process has work to do while the command runs. Process 1 reaps orphans, and its end would kill the
  /// runtime.
  [[nodiscard]] bool watches_command() const {
    const bool reports =
        arguments_.has("--stats") || arguments_.has("--progress") || !scope_.paths.empty() || watcher_ != nullptr;
    return reports || backs_off(arguments_) || arguments_.has("--pace") || ::getpid() == 1;
  }

  /// Whether a module of this run's, of the daemon's or of an enclosing run's redirects calls, or serves copies.
  [[nodiscard]] bool may_redirect(const WantedStacks& wanted) const {
    const auto is_own = [](const LayeredPlan& each) { return changes_paths(each.plan.needs); };
    const auto is_daemons = [](const Value& stack) { return stack.find("redirects") != nullptr; };
    const char* auditors = guest::find_variable(environ, guest::audit_variable);
    return std::ranges::any_of(wanted.own, is_own) ||
           (daemon_ && std::ranges::any_of(daemon_->stacks.items, is_daemons)) ||
           (auditors != nullptr && std::string_view{auditors}.find(guest::auditor_name) != std::string_view::npos);
  }

  Result<> read_interception() {
    if (const auto way = arguments_.value("--intercept")) {
      WEIR_TRY(check_interception(*way));
      scope_.interception = *way;
    }
    for (const std::string name : run_switches) {
      // Unpaced, a limited writer still stalls others at each flush.
      if (arguments_.has("--" + name) || (name == "write-back" && backs_off(arguments_)))
        scope_.switches.push_back(name);
    }
    if (backs_off(arguments_)) scope_.switches.emplace_back("probed");
    return {};
  }

  [[nodiscard]] guest::Inheritance inheritance() const {
    return {.interposer = interposer_, .runtimes = runtimes_->text(), .has_warned = runtimes_->has_warned()};
  }

  /// Returns the links to the runtimes that this process is not linked to anyway.
  std::string take_joined(std::vector<JoinedRuntime> runtimes, const WantedStacks& wanted) {
    // Every path is excepted, so that only the stores apply, and no other run's limits.
    RunScope scope = scope_;
    scope.paths = {};
    scope.excepted = {"/"};
    std::string links;
    for (JoinedRuntime& runtime : runtimes) {
      const bool is_daemon = daemon_ && daemon_->address.socket == runtime.address.socket;
      if (!is_daemon && !is_inherited_runtime(runtime.address.directory)) links += link_text(runtime.address, scope);
      if (wanted.controller) {
        say(fmt::format("warning: {} was already running, so --policy does not govern it",
                        in_quotes(runtime.stores.front().text())));
      }
      joined_ = runtime.address;
      stores_.add(std::move(runtime));
    }
    return links;
  }

  /// A script's next command must find no mount, and the image free.
  void leave_stores() {
    unseen_.reset();
    // Each mapping holds its runtime.
    for (size_t link = 0; link < runtimes_->links().size(); ++link) {
      if (NamespaceSegment* names = runtimes_->segment(link)) ::munmap(names, sizeof *names);
    }
    stores_.leave();
  }

  Result<> attach(WantedStacks wanted, const std::string& joined_links) {
    const char* inherited = guest::find_variable(environ, guest::runtimes_variable);
    if (wanted.own.empty() && !daemon_ && !joined_ && (inherited == nullptr || *inherited == '\0')) {
      return no_daemon(", or give a limit: `weir run --limit 50M -- CMD`");
    }
    if (wanted.own.empty() && daemon_ && !joined_ && daemon_->stacks.items.empty()) {
      say("the daemon has no stack that you may use, so nothing is governed until one is mounted");
    }
    WEIR_TRY(open_statistics_file());

    std::string links = (daemon_ ? daemon_links(wanted) : links_to_crashed_daemons()) + joined_links;
    // With no stack of its own, a private runtime still learns which paths were touched.
    if (!wanted.own.empty() || !scope_.paths.empty() || !daemon_) {
      own_ = WEIR_TRY(start_private_runtime(std::move(wanted.own), RunRecord::of_command(arguments_.values("CMD")),
                                            wanted.controller));
      if (own_->hold) stores_.add({own_->address, std::move(own_->hold), own_->stores});
      RunScope scope = scope_;
      scope.bound_stack = scope.paths.empty() ? "" : "all";
      links += link_text(own_->address, scope);
    }
    const Result<std::string> all_links = with_inherited_links(links);
    runtimes_->attach(all_links.value_or(links), guest::find_variable(environ, guest::warned_variable) != nullptr);
    if (NamespaceSegment* names = own_namespace()) names->arriving = 0;
    return all_links.map([](const std::string& /*text*/) {});
  }

  /// `--path` and `--except` narrow the daemon's stacks only when those are all that the run has: limits add up.
  [[nodiscard]] std::string daemon_links(const WantedStacks& wanted) const {
    RunScope scope = scope_;
    std::string links;
    for (const std::string& id : scope.paths.empty() ? std::vector<std::string>{} : wanted.mounted) {
      scope.bound_stack = id;
      links += link_text(daemon_->address, scope);
    }
    if (!wanted.own.empty() || !links.empty()) scope.paths = scope.excepted = {};
    scope.bound_stack.clear();
    return links + link_text(daemon_->address, scope);
  }

  [[nodiscard]] Result<> declare_period() const {
    const std::optional<std::string> period = arguments_.value("--period");
    if (!period) return {};
    const std::string_view job = guest::own_label(guest::job_variables).name;
    const bool is_hosted = arguments_.has("--policy");
    if (job.empty()) return bad_input({}, "--period needs --job");
    if (!daemon_ && !is_hosted) return bad_input({}, "--period needs a daemon, or --policy");
    control::Client client =
        WEIR_TRY(control::Client::connect((is_hosted ? own_->address : daemon_->address).directory));
    const Result<Value> answer = client.call("declare_job", Value::map({{"job", job}, {"period", *period}}));
    return answer ? Result<>{} : fail(answer.error().fault, "--period: {}", answer.error().message);
  }

  [[nodiscard]] const RuntimeAddress& reported_runtime() const {
    if (!has_own_stacks_ && joined_) return *joined_;
    return has_own_stacks_ || !daemon_ ? own_->address : daemon_->address;
  }

  [[nodiscard]] NamespaceSegment* own_namespace() const {
    return own_ ? runtimes_->segment(runtimes_->links().size() - 1) : nullptr;
  }

  /// Called before the command runs, so that a file that cannot be written is not discovered hours later.
  Result<> open_statistics_file() {
    const std::string file = arguments_.value("--stats").value_or("-");
    if (file == "-") return {};
    statistics_file_ = Descriptor{::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
    if (!statistics_file_) return system_failure("--stats: cannot write {}", in_quotes(file));
    return {};
  }

  /// Returns only if the command cannot be started.
  [[nodiscard]] int exec() const {
    std::vector<std::string> words = arguments_.values("CMD");
    if (const Result<> entered = stores_.enter_working_directory(); !entered) {
      say(entered.error().text());
      return own_failure;
    }
    // The supervisor's program then looks for the command, under the interposer.
    if ((redirects_ || stores_.may_hide(words.front())) && runtimes_->interception() != guest::Interception::seccomp) {
      guest::PathText supervisor;
      guest::append_supervisor_path(interposer_, supervisor);
      words.insert(words.begin(), {supervisor.c_str(), guest::exec_role});
    }
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    // Bypasses the interposer of an enclosing run, which would do all this a second time.
    auto* const plain_exec = reinterpret_cast<decltype(&::execvpe)>(symbol_in_libc("execvpe"));
    const std::optional<int> error = guest::launch(
        *runtimes_, inheritance(), {.path = pointers[0], .is_searched_for = true, .arguments = pointers.data()},
        environ, [&](const char* launcher, char* const* environment) {
          plain_exec(launcher != nullptr ? launcher : pointers[0], pointers.data(), environment);
          return errno;
        });
    return error ? explain_exec_failure(words[0], *error) : own_failure;
  }

  Result<> report(int status) {
    const bool has_started = may_have_started(status);
    const NamespaceSegment* names = has_started ? own_namespace() : nullptr;
    for (size_t index = 0; names != nullptr && index < scope_.paths.size(); ++index) {
      if ((names->touched_paths >> std::min<size_t>(index, 63) & 1U) != 0) continue;
      say(fmt::format("warning: nothing under --path {} was touched", in_quotes(scope_.paths[index])));
    }
    if (watcher_ == nullptr && !arguments_.has("--stats")) return {};
    Result<Value> statistics = ask_for_statistics();
    const Result<> watched =
        watcher_ != nullptr ? watcher_->finish(has_started, statistics.value_or(Value{})) : Result<>{};
    if (arguments_.has("--stats")) WEIR_TRY(report_statistics(std::move(statistics)));
    return watched;
  }

  [[nodiscard]] Result<Value> ask_for_statistics() const {
    const RuntimeAddress& address = reported_runtime();
    Result<control::Client> client = control::Client::connect(address.directory);
    if (!client && address.is_private) client = control::Client::connect_abstract(address.socket);
    return client.and_then([](control::Client& each) { return each.call("stats"); });
  }

  Result<> report_statistics(Result<Value> statistics) {
    if (!statistics) {
      say("no statistics: the runtime has gone");
      return {};
    }
    if (unseen_) unseen_->add_to(*statistics);
    if (backoff_) backoff_->add_to(*statistics);
    if (has_own_stacks_ && watcher_ != nullptr) {
      // The watcher's stack was mounted last, and has counted the same calls again.
      Value stacks = field_of(*statistics, "stacks");
      if (stacks.items.size() > 1) stacks.items.pop_back();
      statistics->set("stacks", std::move(stacks));
    }
    const std::string text =
        statistics_file_ ? to_json(*statistics, JsonStyle::pretty) + '\n' : statistics_table(*statistics);
    if (::dprintf(statistics_file_ ? statistics_file_.get() : STDERR_FILENO, "%s", text.c_str()) < 0 &&
        statistics_file_) {
      return system_failure("--stats: cannot write {}", in_quotes(*arguments_.value("--stats")));
    }
    return {};
  }

  const Arguments& arguments_;
  RunWatcher* watcher_;
  std::string interposer_;
  RunScope scope_;
  std::optional<Daemon> daemon_;
  std::optional<PrivateRuntime> own_;
  /// The last runtime whose store this run has joined.
  std::optional<RuntimeAddress> joined_;
  RunStores stores_;
  /// Besides the watcher's.
  bool has_own_stacks_ = false;
  bool redirects_ = false;
  std::unique_ptr<UnseenBytes> unseen_;
  std::unique_ptr<Backoff> backoff_;
  Descriptor statistics_file_;
  std::unique_ptr<guest::Runtimes> runtimes_ = std::make_unique<guest::Runtimes>();
};

}  // namespace

Result<int> run_program(const Arguments& arguments, RunWatcher* watcher) { return Run{arguments, watcher}.run(); }

Command command_that_runs() {
  return {
      .name = "",
      .summary = "",
      .example = "",
      .options = {{"--limit", "RATE",
                   "Bytes read and written together, so a copy counts twice; any rate may be a timetable"},
                  {"--read", "RATE", "Bytes read"},
                  {"--write", "RATE", "Bytes written"},
                  {"--iops", "N", "Read, write and sync calls a second"},
                  {"--meta", "N", "Metadata calls a second"},
                  {"--depth", "N", "The most calls that may be in flight at once"},
                  {"--path", "DIR", "Govern only files under DIR", true},
                  {"--except", "DIR", "Leave the files under DIR alone", true},
                  {"--cache", "DIR", "Keep copies of the files under --path in DIR, on a local disk"},
                  cache_size_option,
                  cache_ttl_option,
                  {"--stack", "FILE|NAME", "A stack file, a ready stack or a mounted one", true},
                  {"--strict", nullptr, "A program that cannot be governed fails to start"},
                  {"--intercept", "WAY", "auto, which decides for each program; preload; or seccomp, for all of them",
                   false, "auto preload seccomp"},
                  {"--refuse-unseen-rings", nullptr, "Fail the set-up of an io_uring ring that Weir cannot see into"},
                  {"--pace", nullptr, "Charge what moves unseen, as through mapped files, by pausing the process"},
                  {"--write-back", nullptr, "Send written data to the device as it is paced, not later in a burst"},
                  {"--drop-cache", nullptr, "Drop the pages that CMD brings into the page cache, and no others"},
                  {"--charge-deletes", nullptr, "Charge unlink and truncate as writes of the bytes that they free"},
                  {"--exempt", "PROGRAM", "Leave this program alone", true},
                  {"--job", "NAME", "The job that rules match; by default WEIR_JOB, then SLURM_JOB_ID"},
                  {"--policy", "FILE", "Host a controller with this policy file, or a ready one, for CMD alone"},
                  {"--latency", "TIME", "Run as fast as keeps the p99 of others' small reads and syncs under TIME"},
                  {"--probe", "DIR", "With --latency: probe in DIR and nowhere else, with a file there if it may",
                   true},
                  {"--yield", nullptr, "Run at full speed on an idle disk, and at the floor while others use it"},
                  {"--floor", "RATE", "The least rate under --latency or --yield; by default 5MiB/s"},
                  {"--period", "DURATION", "For IO-Sets: one iteration of the job, when it runs alone"},
                  {"--progress", nullptr, "Show what has moved, and how fast, on standard error"},
                  {"--stats", "FILE", "Write statistics as JSON when CMD ends; - prints a summary to standard error"}},
      .operands = {{"CMD", "The program and its arguments", Operand::Count::rest}},
      .usage_status = own_failure,
      .failure_status = own_failure,
      .other_statuses = {{"126", "CMD cannot be run"}, {"127", "CMD is not found"}, {"other", "CMD's own"}},
      .run = nullptr,
  };
}

}  // namespace weir::cli
