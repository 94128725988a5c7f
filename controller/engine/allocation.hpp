// From tenants and their demands to a target for each flow.
#pragma once

#include "controller/algorithms/io_sets.hpp"
#include "controller/engine/tenants.hpp"

namespace weir::controller {

/// What a flow keeps whatever its demand: only what unresponsive nodes were promised, or every promise.
enum class Holding : uint8_t { of_silent_nodes, of_all };

/// Sets the target of every flow. `roots` are the shares, in order.
void set_targets(const Policies& policies, std::span<Tenant> roots, Holding holding);

using Declarations = std::map<std::string, Declaration>;

/// The algorithms other than max_min. Each turns a share's capacity into limits for some tenants, before set_targets.
void schedule_tail_latency(const Share& share, Tenant& root);
void schedule_io_sets(const Share& share, Tenant& root, IoSets& sets, const Declarations& declarations, double now);

}  // namespace weir::controller
