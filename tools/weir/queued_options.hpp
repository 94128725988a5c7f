// The options of `weir daemon` that say how queued stacks are served.
#pragma once

#include "runtime/queues/options.hpp"
#include "tools/weir/command.hpp"

namespace weir::cli {

/// `others`, and then these.
std::vector<Option> with_queued_options(std::vector<Option> others);
Result<QueuedOptions> queued_options(const Arguments& arguments);

}  // namespace weir::cli
