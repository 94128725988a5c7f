// The released names of <weir/stack_environment.hpp>.
#pragma once

#include <weir/stack_environment.hpp>

namespace weir {

using Entrance = LocalPort;
using Surroundings = StackEnvironment;
inline constexpr const char* tethers_name = liveness_directory_name;

}  // namespace weir
