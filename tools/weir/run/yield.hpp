// `weir run --yield`: watches the disks from the parent process, and sets the rate of the module `yield`.
#pragma once

#include <functional>

#include "controller/device/yielding.hpp"
#include "tools/weir/command.hpp"

namespace weir::cli {

Result<ByteRate> floor_in(const Arguments& arguments);

/// Returns the function to call every Yielder::interval. `runtime` is the directory of the run's private runtime.
Result<std::function<void()>> start_yielding(const Arguments& arguments, const std::vector<std::string>& paths,
                                             const std::string& runtime);

}  // namespace weir::cli
