// The module types that this program was linked with.
#pragma once

#include <span>
#include <string>
#include <weir/module.hpp>

namespace weir {

/// In order of name.
std::span<const ModuleType* const> module_types();

/// An error says which type was probably meant.
Result<const ModuleType*> find_module_type(const Located<std::string>& name);

/// For people: "file", "key-value or block", "any".
std::string kinds_text(Kind kinds);

}  // namespace weir
