// What the library knows of the process and the thread that call it.
#pragma once

#include <array>
#include <string>
#include <weir/request.hpp>
#include <weir/result.hpp>

#include "base/processes.hpp"

namespace weir::native {

const CallerNames& process_names();
std::string_view thread_context();

using ThreadName = std::array<char, 16>;
std::string_view thread_name(ThreadName& room);

/// Goes up in the child of each fork.
uint32_t fork_count();

/// Leave a message for weir_last_error, and return a negated errno.
int refuse(int error_number, std::string message);
int refuse(const Error& error);

}  // namespace weir::native
