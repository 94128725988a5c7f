#pragma once

#include <weir/value.hpp>

namespace weir::cli {

/// What the `stats` method answers, for people: a row for each channel, then the programs that were not governed.
std::string statistics_table(const Value& statistics);

/// What the modules of these stacks have counted; empty if none counts anything.
std::string counters_table(const Value& stacks);

}  // namespace weir::cli
