// The answer to `history`, for people.
#pragma once

#include <weir/value.hpp>

namespace weir::cli {

/// `by` is the call's parameter, or empty.
std::string history_table(const Value& history, std::string_view by);

/// What the table cannot show: that the record is shorter or coarser than was asked for, or that nothing happened.
std::vector<std::string> history_remarks(const Value& history);

}  // namespace weir::cli
