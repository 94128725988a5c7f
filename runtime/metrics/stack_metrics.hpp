#pragma once

#include <string>
#include <weir/value.hpp>

namespace weir::metrics {

/// The page for a daemon, from the result of `activity`.
std::string stack_metrics(const Value& collected);

}  // namespace weir::metrics
