// The module types that this program was linked with, and those from libraries.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <weir/module.hpp>

namespace weir {

class Library;

/// The types that are linked in, in order of name.
std::span<const ModuleType* const> module_types();

/// Also loads `NAME.so` or `libNAME.so` from the module path. An error says which type was probably meant.
Result<const ModuleType*> find_module_type(const Located<std::string>& name);

/// Whether the module needs no running stack: it declares `runs_inline`, though it may come from a library.
bool runs_unstarted(const ModuleType& type);

/// The types for which a directory of the module path has a library: WEIR_MODULE_PATH, then the installed tree's.
std::vector<std::string> types_on_module_path();

/// Makes `name` mean `library`, and returns the earlier library. Null stands for the linked type, or that on the path.
std::shared_ptr<Library> install_library(const std::string& name, std::shared_ptr<Library> library);

/// Until a library is installed for it, `name` is an error with this message.
void set_type_aside(const std::string& name, std::string message);
std::vector<std::string> messages_of_types_set_aside();

inline const char* role_name(Role role) {
  return std::array{"none", "classifies", "limits", "schedules", "driver"}.at(static_cast<size_t>(role));
}

/// For people: "file", "key-value or block", "any".
std::string kinds_text(Kind kinds);

}  // namespace weir
