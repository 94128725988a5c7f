// What other programs need to know of Weir, made from the declarations of its commands and options.
#pragma once

#include "tools/weir/command.hpp"

namespace weir::cli {

std::string overview_man_page();
std::string man_page_of(const Command& command);
std::string mount_labstack_man_page();

std::string bash_completion();
std::string zsh_completion();
std::string fish_completion();

/// JSON Schemas. They check keys and shapes; only `weir check` knows whether the values make sense.
Value stack_file_schema();
Value policy_file_schema();
Value workload_file_schema();

}  // namespace weir::cli
