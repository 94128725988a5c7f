#include <fmt/core.h>

#include <csignal>
#include <future>

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/metrics_endpoint.hpp"
#include "base/prometheus.hpp"
#include "base/resource_limits.hpp"
#include "controller/cluster/service.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/policy/cluster_options.hpp"
#include "tools/weir/policy/files.hpp"
#include "tools/weir/service_manager.hpp"

namespace weir::cli {
namespace {

using controller::Service;

/// The status in Prometheus's text format.
std::string status_metrics(const Value& status) {
  metrics::Writer writer;
  const auto gauge = [&](const std::string& name, const char* help) {
    writer.family(name, metrics::Writer::Type::gauge, help);
  };
  const auto single = [&](const char* name, const char* help, double value) {
    gauge(name, help);
    writer.sample({}, value);
  };
  single("weir_controller_leader", "1 if this controller leads.", text_at(status, "role") == "leader" ? 1 : 0);
  single("weir_controller_nodes", "Nodes that are connected.", number_at(status, "nodes"));
  single("weir_controller_round_seconds", "How long the last round took.", number_at(status, "round_seconds"));
  single("weir_controller_problems", "Things that stacks cannot enforce.",
         static_cast<double>(items_at(status, "problems").size()));

  const auto figures = [&](const char* list, const std::string& label, const std::string& figure, const char* help) {
    gauge(fmt::format("weir_{}_{}", label, figure), help);
    for (const Value& each : items_at(status, list)) {
      for (const Value& meter : items_at(each, "meters")) {
        writer.sample({{label, text_at(each, "name")}, {"meter", meter.key}},
                      field_of(meter, figure).is_null() ? controller::unbounded : number_at(meter, figure));
      }
    }
  };
  figures("shares", "share", "capacity", "What all nodes together may use, a second.");
  figures("shares", "share", "used", "What all nodes together use, a second.");
  figures("policies", "policy", "min", "The promised minimum, a second.");
  figures("policies", "policy", "limit", "The limit, a second.");
  figures("policies", "policy", "demand", "The estimated demand, a second; infinite while it is held back.");
  figures("policies", "policy", "allocated", "What its channels are allowed, a second.");
  figures("policies", "policy", "used", "What it uses, a second.");
  for (const auto& [flag, help] :
       {std::pair{"met", "1 if its promise is being kept."}, {"matched", "1 if any request has matched it."}}) {
    gauge(fmt::format("weir_policy_{}", flag), help);
    for (const Value& policy : items_at(status, "policies")) {
      writer.sample({{"policy", text_at(policy, "name")}}, flag_at(policy, flag) ? 1 : 0);
    }
  }
  for (const auto& [name, key, help] :
       {std::tuple{"weir_policy_latency_seconds", "p99_seconds", "The p99 of its recent calls."},
        {"weir_policy_latency_target_seconds", "target_seconds", "The p99 that it asks for."}}) {
    gauge(name, help);
    for (const Value& policy : items_at(status, "policies")) {
      const Value& seconds = field_of(field_of(policy, "latency"), key);
      if (!seconds.is_null()) writer.sample({{"policy", text_at(policy, "name")}}, number_of(seconds));
    }
  }
  gauge("weir_share_delivered_bytes_per_second", "What the storage is found to deliver, if less than was typed.");
  for (const Value& share : items_at(status, "shares")) {
    if (share.find("delivered") != nullptr)
      writer.sample({{"share", text_at(share, "name")}}, number_at(share, "delivered"));
  }
  return writer.text();
}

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
