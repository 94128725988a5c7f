#pragma once

#include <string>

namespace weir::cli {

/// For a run that finds no daemon: warns if a killed one has left stacks. Returns links that keep the run out of the
/// directories beneath that daemon's stores.
std::string links_to_crashed_daemons();

}  // namespace weir::cli
