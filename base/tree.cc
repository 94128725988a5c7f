#include "base/tree.hpp"

#include <unordered_map>

#include "base/messages.hpp"

namespace weir {
namespace {

constexpr size_t most_keys_compared_in_pairs = 16;

Failure duplicate(const Value& entry, const Value& first) {
  const uint32_t line = first.key_where.line;
  return bad_input(entry.key_where, "duplicate key {}{}", in_quotes(entry.key),
                   line == 0 ? "" : fmt::format("; it is first given on line {}", line));
}

bool take_one_of(std::string_view& text, std::string_view characters) {
  if (text.empty() || characters.find(text.front()) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

bool take_digits(std::string_view& text) {
  const size_t before = text.size();
  while (!text.empty() && text.front() >= '0' && text.front() <= '9') text.remove_prefix(1);
  return text.size() < before;
}

}  // namespace

Result<> check_keys_differ(const Value& map) {
  if (map.items.size() <= most_keys_compared_in_pairs) {
    for (const Value& entry : map.items) {
      if (const Value* first = map.find(entry.key); first != &entry) return duplicate(entry, *first);
    }
    return {};
  }
  std::unordered_map<std::string_view, const Value*> seen(map.items.size());
  for (const Value& entry : map.items) {
    if (const auto [first, is_new] = seen.emplace(entry.key, &entry); !is_new) return duplicate(entry, *first->second);
  }
  return {};
}

bool is_json_number(std::string_view text) {
  take_one_of(text, "-");
  if (!take_one_of(text, "0") && !take_digits(text)) return false;
  if (take_one_of(text, ".") && !take_digits(text)) return false;
  if (take_one_of(text, "eE")) {
    take_one_of(text, "+-");
    if (!take_digits(text)) return false;
  }
  return text.empty();
}

}  // namespace weir
