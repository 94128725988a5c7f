// What an operator can ask of `weir daemon`.
#pragma once

#include "base/metrics_endpoint.hpp"
#include "runtime/control/server.hpp"
#include "runtime/queues/options.hpp"
#include "tools/weir/command.hpp"

namespace weir::cli {

inline constexpr Option config_option{"--config", "DIR", "Mount the stack files in DIR at the start"};
inline constexpr Option admin_group_option{"--admin-group", "GROUP",
                                           "Its members may do all that the daemon's user may"};
inline constexpr Option metrics_option{"--metrics", "[HOST:]PORT", "Serve Prometheus metrics; by default on loopback"};

Result<std::optional<uint32_t>> admin_group_in(const Arguments& arguments);

/// In order of name. Without `--config` and WEIR_DIR, the files come from the system's or the user's folder.
Result<std::vector<std::filesystem::path>> configured_stack_files(const Arguments& arguments);

/// Null without `--metrics`. The server must have been run before the endpoint is destroyed.
Result<std::unique_ptr<metrics::Endpoint>> serve_metrics(const Arguments& arguments, control::Server& server);

/// `others`, followed by the options that say how queued stacks are served.
std::vector<Option> with_queued_options(std::vector<Option> others);
Result<QueuedOptions> queued_options(const Arguments& arguments);

}  // namespace weir::cli
