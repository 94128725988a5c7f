#pragma once

#include "tools/weir/command.hpp"

namespace weir::cli {

/// `words` follow the command's name. If they ask for help, the arguments have "--help" and nothing else.
Result<Arguments> parse_command_line(const Command& command, std::span<const std::string> words);

/// "weir mount [OPTIONS] FILE", and "--limit RATE".
std::string usage_of(const Command& command);
std::string usage_of(const Option& option);
std::string help_of(const Option& option);

std::string help_text(const Command& command);

}  // namespace weir::cli
