#pragma once

#include <span>
#include <string_view>

namespace weir::cli {

/// Tells the service manager that started this process, if one did, that it now serves. See sd_notify(3).
void announce_readiness();

/// Sends any other notification. False if there is a manager, and it cannot be told.
bool notify_service_manager(std::string_view text, std::span<const int> descriptors = {});

}  // namespace weir::cli
