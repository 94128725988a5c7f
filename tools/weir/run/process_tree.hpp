// What /proc says of this process and its descendants.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace weir::cli {

/// Why /proc cannot say what a process tree moves; empty if it can.
std::string_view obstacle_to_watching();

/// The path of a process's file in /proc.
std::string proc(pid_t process, std::string_view name);
/// Uses bare system calls, so that an enclosing run does not count these reads. Empty if the file cannot be read.
std::string contents(const std::string& path);

void add_children(pid_t process, std::vector<pid_t>& found);
/// This process first, and each other after its parent.
std::vector<pid_t> process_tree();

/// The bytes that the process and its reaped children have read from devices, and have dirtied in the page cache.
std::array<uint64_t, 2> moved_by(pid_t process, std::string_view file = "io");
/// The same for this process and its descendants, living and reaped.
std::array<uint64_t, 2> moved_by_process_tree();

}  // namespace weir::cli
