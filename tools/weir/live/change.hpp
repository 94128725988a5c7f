// What the commands that change a stack have in common.
#pragma once

#include "tools/weir/command.hpp"
#include "tools/weir/live/target.hpp"

namespace weir::cli {

inline constexpr Option version_option{"--if-version", "N", "Refuse unless the stack is at this version"};

/// Calls `method` on the module ID of NAME, with the KEY=VALUE operands as its options, and reports the answer.
Result<int> change_module(const Arguments& arguments, const char* method, Value params);

void report_answer_warnings(const Value& answer);

}  // namespace weir::cli
