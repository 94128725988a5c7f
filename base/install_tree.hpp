// Weir's other files, found from the running program, so that an installed tree can be moved.
#pragma once

#include <filesystem>
#include <vector>
#include <weir/result.hpp>

namespace weir {

/// Resolves `relative` from the directory that holds the running program.
Result<std::filesystem::path> beside_program(const std::filesystem::path& relative);

/// The names of the ready stacks, or of the files in a folder beside them, in order.
std::vector<std::string> ready_files(const std::filesystem::path& folder = {});

/// The file `name` if it exists, or else the ready file of that name. An error suggests the closest name.
Result<std::filesystem::path> find_ready_file(const std::string& name, const std::filesystem::path& folder,
                                              const std::string& kind);
inline Result<std::filesystem::path> find_stack_file(const std::string& name) {
  return find_ready_file(name, {}, "stack");
}

}  // namespace weir
