// From tenants and their demands to a target for each flow.
#pragma once

#include "controller/engine/tenants.hpp"

namespace weir::controller {

/// What a flow keeps whatever its demand: only what unresponsive nodes were promised, or every promise.
enum class Holding : uint8_t { of_silent_nodes, of_all };

/// Sets the target of every flow. `roots` are the shares, in order.
void set_targets(const Policies& policies, std::span<Tenant> roots, Holding holding);

}  // namespace weir::controller
