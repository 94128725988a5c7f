// What the readers of JSON and YAML have in common.
#pragma once

#include <string_view>
#include <weir/value.hpp>

namespace weir {

/// Trees are copied, compared and destroyed by recursion, so none may be deeper than this.
inline constexpr size_t max_nesting = 64;

/// Fails at the first entry of `map` whose key an earlier one has.
Result<> check_keys_differ(const Value& map);

/// Whether `text` is a number in JSON's grammar.
bool is_json_number(std::string_view text);

}  // namespace weir
