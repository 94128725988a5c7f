#include <malloc.h>

#include "base/directory.hpp"
#include "base/messages.hpp"
#include "base/resource_limits.hpp"
#include "base/threads.hpp"
#include "runtime/mount/sampler.hpp"
#include "tools/weir/live/daemon_options.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/policy/cluster_options.hpp"
#include "tools/weir/service_manager.hpp"

#ifdef WEIR_WITH_FUSE
#include "labmods/fuse/fuse.hpp"
#else
constexpr weir::VfsDoor::Opener open_fuse_door = nullptr;
#endif

namespace weir::cli {
namespace {

void prepare_process() {
  // A closed log and a limit on file size are errors to report, not reasons to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The server unblocks these only while it runs, so the directory is left clean whenever either signal comes.
  mask_signals(SIG_BLOCK, signal_set({SIGTERM, SIGINT}));

  raise_to_hard_limit(RLIMIT_NOFILE);
  // Any thread may run a stack's modules, and each of glibc's arenas, eight to a core, would keep its peak memory.
  ::mallopt(M_ARENA_MAX, static_cast<int>(std::thread::hardware_concurrency()));  // NOLINT(concurrency-mt-unsafe)
}

Result<int> serve(const Arguments& arguments) {
  const QueuedOptions queued = WEIR_TRY(queued_options(arguments));
  const std::optional<uint32_t> admin_group = WEIR_TRY(admin_group_in(arguments));
  const std::vector<std::filesystem::path> stack_files = WEIR_TRY(configured_stack_files(arguments));
  prepare_process();

  const std::filesystem::path directory = WEIR_TRY(make_runtime_directory());
  const Result<DirectoryLock> lock = DirectoryLock::take(directory);
  if (!lock) return Failure{lock.error()};
  const auto runtime = WEIR_TRY(Runtime::create(directory, Runtime::Scope::daemon, queued, open_fuse_door));
  for (const std::string& note : runtime->take_notes()) log_line(note);
  // Cleaning up now would lose the recovered stacks, so the directory is left as a crash leaves it.
  const auto must = [&](auto result) {
    if (!result && runtime->has_recovered()) {
      report(result.error());
      std::_Exit(1);
    }
    return result;
  };
  const auto server = WEIR_TRY(must(control::Server::create(*runtime, {.directory = directory,
                                                                       .abstract_name = runtime->abstract_name(),
                                                                       .log = log_line,
                                                                       .admin_group = admin_group,
                                                                       .on_started = announce_readiness,
                                                                       .stops_runtime = true})));
  runtime->configure(stack_files);
  for (const std::string& note : runtime->take_notes()) log_line(note);
  const auto metrics = WEIR_TRY(must(serve_metrics(arguments, *server)));
  if (metrics) {
    runtime->sampler()->keep_histograms();
    log_line(fmt::format("metrics are at {}", metrics->url()));
  }
  const auto uplink = WEIR_TRY(must(start_uplink(
      arguments, [&](const std::string& line) { return server->call(line); }, log_line)));
  log_line(fmt::format("version {} is listening at {}", WEIR_VERSION, printable((directory / socket_name).native())));
  if (const Result<> served = server->run(); !served) {
    // Some thread may be stuck, so nothing can be destroyed.
    log_line(served.error().text());
    ::unlink((directory / socket_name).c_str());
    std::_Exit(1);
  }
  return 0;
}

const Registration registration{{
    .name = "daemon",
    .summary = "Run the runtime in the foreground, until SIGTERM or SIGINT",
    .example = "export WEIR_DIR=$HOME/weir\nweir daemon &",
    .options =
        with_queued_options({config_option, admin_group_option, metrics_option, controller_option, certificates_option,
                             node_name_option, etcd_option, etcd_prefix_option, etcd_certificates_option}),
    .run = serve,
}};

}  // namespace
}  // namespace weir::cli
