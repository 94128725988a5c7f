// The options by which daemons and controllers find and trust each other.
#pragma once

#include "controller/cluster/uplink.hpp"
#include "tools/weir/command.hpp"

namespace weir::cli {

inline constexpr Option certificates_option{"--certificates", "DIR", "This side's folder from `weir certificates`"};
inline constexpr Option etcd_option{"--etcd", "URL", "A member of the etcd that elects the controller", true};
inline constexpr Option etcd_prefix_option{"--etcd-prefix", "KEY", "Where in etcd; by default /weir"};
inline constexpr Option etcd_certificates_option{"--etcd-certificates", "DIR",
                                                 "ca.pem, cert.pem and key.pem for an https etcd"};
inline constexpr Option controller_option{"--controller", "HOST:PORT", "Dial this controller"};
inline constexpr Option node_name_option{"--name", "NAME",
                                         "What the controller calls this node; by default the host's name"};

controller::EtcdOptions etcd_options_in(const Arguments& arguments);

/// The link that a daemon's options ask for, or null.
Result<std::unique_ptr<controller::Uplink>> start_uplink(const Arguments& arguments,
                                                         std::function<std::string(std::string)> call,
                                                         std::function<void(const std::string&)> log);

inline constexpr Operand run_operand{"RUN", "The pid or job of a `weir run --policy`", Operand::Count::optional};

/// Makes one call to the controller of the run RUN, or else to the controller in the runtime's directory.
Result<Value> call_controller(const Arguments& arguments, std::string_view method);

}  // namespace weir::cli
