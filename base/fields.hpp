// Reads a message that may come from another version of Weir, or be malformed.
#pragma once

#include <weir/value.hpp>

namespace weir {

/// The entry of a map, or a null value.
inline const Value& field_of(const Value& map, std::string_view key) {
  static const Value nothing;
  const Value* entry = map.find(key);
  return entry != nullptr ? *entry : nothing;
}

}  // namespace weir
