#pragma once

#include <weir/value.hpp>

namespace weir::cli {

/// A controller's status in Prometheus's text format.
std::string status_metrics(const Value& status);

}  // namespace weir::cli
