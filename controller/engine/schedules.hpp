// The algorithms other than max_min. Each turns a share's capacity into limits for some of its tenants.
#pragma once

#include "controller/algorithms/io_sets.hpp"
#include "controller/engine/tenants.hpp"

namespace weir::controller {

using Declarations = std::map<std::string, Declaration>;

void schedule_tail_latency(const Share& share, Tenant& root);
void schedule_io_sets(const Share& share, Tenant& root, IoSets& sets, const Declarations& declarations, double now);

}  // namespace weir::controller
