#pragma once

#include <string>
#include <weir/value.hpp>

namespace weir {

/// A document that parse_yaml reads back as `value`. Whatever fits on a line is put on one.
std::string to_yaml(const Value& value);

}  // namespace weir
