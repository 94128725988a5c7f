#pragma once

namespace weir::cli {

/// Tells the service manager that started this process, if one did, that it now serves. See sd_notify(3).
void announce_readiness();

}  // namespace weir::cli
