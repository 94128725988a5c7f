#include <fmt/core.h>

#include <csignal>
#include <future>

#include "base/directory.hpp"
#include "base/metrics_endpoint.hpp"
#include "base/resource_limits.hpp"
#include "controller/cluster/service.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/policy/cluster_options.hpp"
#include "tools/weir/policy/files.hpp"
#include "tools/weir/policy/status_metrics.hpp"
#include "tools/weir/readiness.hpp"

namespace weir::cli {
namespace {

using controller::Service;

Result<std::string> render_metrics(Service& service) {
  const auto status = std::make_shared<std::promise<Value>>();
  std::future<Value> answer = status->get_future();
  service.loop().post([&service, status] { status->set_value(service.status()); });
  if (answer.wait_for(2s) != std::future_status::ready) return fail("the controller is busy");
  return status_metrics(answer.get());
}

Result<int> control(const Arguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);
  raise_to_hard_limit(RLIMIT_NOFILE);
  // A controller may start before its daemon, or on a machine with no daemon.
  const Result<std::filesystem::path> made = make_runtime_directory();
  const std::filesystem::path directory = made ? *made : WEIR_TRY(find_runtime_directory());
  controller::ServiceOptions options{.file = WEIR_TRY(find_policy_file(*arguments.value("FILE"))),
                                     .listen = arguments.value("--listen"),
                                     .advertise = arguments.value("--advertise"),
                                     .certificates = arguments.value(certificates_option.name),
                                     .etcd = etcd_options_in(arguments),
                                     .directory = directory,
                                     .log = log_line};
  std::error_code ignored;
  for (const std::string& node : arguments.values("--node")) {
    const std::string whole = std::filesystem::weakly_canonical(std::filesystem::absolute(node, ignored), ignored);
    if (std::ranges::count(options.local_nodes, whole) == 0) options.local_nodes.push_back(whole);
  }
  if (options.local_nodes.empty() && !options.listen) options.local_nodes.push_back(directory);

  const std::unique_ptr<Service> service = WEIR_TRY(Service::create(std::move(options)));
  for (const int signal : {SIGTERM, SIGINT}) service->loop().on_signal(signal, [&] { service->stop(); });
  service->loop().on_signal(SIGHUP, [&] { service->reload([](const Result<>& /*logged*/) {}); });
  std::unique_ptr<metrics::Endpoint> metrics;
  if (const auto address = arguments.value("--metrics")) {
    metrics = WEIR_TRY(metrics::Endpoint::start(*address, [&] { return render_metrics(*service); }));
    log_line(fmt::format("metrics are at {}", metrics->url()));
  }
  announce_readiness();
  service->loop().run();
  log_line("stopping");
  return 0;
}

const Registration registration{{
    .name = "controller",
    .summary = "Keep the policies of a file true, in the foreground; SIGHUP reads the file again",
    .example = "weir controller policies.yaml\n"
               "weir controller policies.yaml --listen 0.0.0.0:7411 --certificates certs/controller",
    .options = {{"--node", "DIR", "Serve the daemon in DIR, instead of the one in WEIR_DIR", true},
                {"--listen", "HOST:PORT", "Serve the daemons that dial this address"},
                certificates_option,
                etcd_option,
                etcd_prefix_option,
                etcd_certificates_option,
                {"--advertise", "HOST:PORT", "The address that daemons find in etcd, if not the one of --listen"},
                {"--metrics", "[HOST:]PORT", "Serve Prometheus metrics, on loopback unless HOST is given"}},
    .operands = {{"FILE", "A policy file, or the name of a ready one"}},
    .run = control,
}};

}  // namespace
}  // namespace weir::cli
