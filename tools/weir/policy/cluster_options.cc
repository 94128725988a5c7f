#include "tools/weir/policy/cluster_options.hpp"

#include "base/directory.hpp"
#include "base/messages.hpp"
#include "controller/cluster/service.hpp"
#include "tools/weir/live/target.hpp"

namespace weir::cli {

controller::EtcdOptions etcd_options_in(const Arguments& arguments) {
  return {arguments.values(etcd_option.name), arguments.value(etcd_prefix_option.name).value_or("/weir"),
          arguments.value(etcd_certificates_option.name)};
}

Result<std::unique_ptr<controller::Uplink>> start_uplink(const Arguments& arguments,
                                                         std::function<std::string(std::string)> call,
                                                         std::function<void(const std::string&)> log) {
  const bool dials = arguments.has(controller_option.name);
  if (!dials && !arguments.has(etcd_option.name)) return nullptr;
  if (dials && arguments.has(etcd_option.name)) return bad_input({}, "give --controller or --etcd, not both");
  return controller::Uplink::start(
      {arguments.value(controller_option.name), etcd_options_in(arguments), arguments.value(certificates_option.name),
       arguments.value(node_name_option.name).value_or(host_name()), std::move(call), std::move(log)});
}

Result<Value> call_controller(const Arguments& arguments, std::string_view method) {
  const auto connect = [&](const std::filesystem::path& place) -> Result<control::Client> {
    const std::filesystem::path socket = place / controller::controller_socket_name;
    control::Client client =
        WEIR_TRY(control::Client::connect_socket(socket, control::default_timeout(), "the controller"));
    if (method != "reload") return client;
    // A reload may have a device to calibrate, so it gets longer, once the controller is known to be alive.
    WEIR_TRY(client.call("status"));
    return control::Client::connect_socket(socket, 2min, "the controller");
  };
  if (const auto run = arguments.value(run_operand.name)) {
    Result<control::Client> hosted = connect(WEIR_TRY(find_run(*run)).directory);
    if (!hosted && hosted.error().fault == Fault::not_found) return fail("that run has no --policy", Fault::not_found);
    return WEIR_TRY(std::move(hosted)).call(method);
  }
  const std::filesystem::path directory = WEIR_TRY(find_runtime_directory());
  Result<control::Client> client = connect(directory);
  if (!client && client.error().fault == Fault::not_found && std::getenv("WEIR_DIR") == nullptr) {
    // Root's controller has its socket in the system's directory, even on a machine with no daemon.
    if (Result<control::Client> systems = connect(system_directory)) client = std::move(systems);
  }
  if (!client && client.error().fault == Fault::not_found) {
    return fail("no controller at {}; start one with `weir controller FILE`", printable(directory.native()));
  }
  return WEIR_TRY(std::move(client)).call(method);
}

}  // namespace weir::cli
