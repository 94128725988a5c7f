#pragma once

#include <weir/value.hpp>

namespace weir::metrics {

/// The page for a daemon, from the result of `activity`.
std::string stack_metrics(const Value& collected);

/// From the answer to `list`.
std::string state_metrics(const Value& listed);

}  // namespace weir::metrics
