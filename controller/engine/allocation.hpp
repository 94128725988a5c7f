// From tenants and their demands to a target for each flow.
#pragma once

#include "controller/algorithms/io_sets.hpp"
#include "controller/engine/tenants.hpp"

namespace weir::controller {

/// Which nodes' flows keep the rates that they were promised, whatever their demand.
enum class Reserved : uint8_t { unresponsive_nodes, all_nodes };

/// Sets the target of every flow. `roots` are the shares, in order.
void set_targets(const Policies& policies, std::span<Tenant> roots, Reserved reserved);

using JobDeclarations = std::map<std::string, JobDeclaration>;

/// The algorithms other than max_min. Each turns a share's capacity into limits for some tenants, before set_targets.
void schedule_tail_latency(const Share& share, Tenant& root);
void schedule_io_sets(const Share& share, Tenant& root, IoSets& sets, const JobDeclarations& declarations, double now);

}  // namespace weir::controller
