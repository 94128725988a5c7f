#include "base/yaml_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/json.hpp"

namespace weir {
namespace {

constexpr size_t line_width = 100;

std::string scalar_text(const std::string& text) {
  const auto is_word = [](char byte) { return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '/'; };
  const auto is_plain = [&](char byte) {
    return is_word(byte) || byte == '_' || byte == '-' || byte == '.' || byte == ':';
  };
  const bool needs_no_quotes = !text.empty() && is_word(text.front()) && text.back() != ':' &&
                               std::all_of(text.begin(), text.end(), is_plain) && text != "null" && text != "Null" &&
                               text != "NULL";
  return needs_no_quotes ? text : to_json(text);
}

/// Gives up, with a text that is too long, as soon as it is wider than a line.
std::string on_one_line(const Value& value) {
  if (value.is_null()) return "null";
  if (value.is_scalar()) return scalar_text(value.text);
  std::string text = value.is_map() ? "{" : "[";
  for (const Value& item : value.items) {
    if (text.size() > line_width) break;
    if (text.size() > 1) text += ", ";
    if (value.is_map()) text += scalar_text(item.key) + ": ";
    text += on_one_line(item);
  }
  return text + (value.is_map() ? '}' : ']');
}

/// The first line is already indented.
void append_block(std::string& out, const Value& container, size_t indent) {
  for (const Value& item : container.items) {
    if (&item != container.items.data()) out.append(indent, ' ');
    const std::string lead = container.is_map() ? scalar_text(item.key) + ':' : "-";
    const std::string line = on_one_line(item);
    const bool lists_maps = item.is_list() && !item.items.empty() && item.items.front().is_map();
    out += lead;
    if (item.items.empty() || (!lists_maps && indent + lead.size() + line.size() < line_width)) {
      out += fmt::format(" {}\n", line);
      continue;
    }
    out += container.is_map() ? '\n' + std::string(indent + 2, ' ') : " ";
    append_block(out, item, indent + 2);
  }
}

}  // namespace

std::string to_yaml(const Value& value) {
  if (value.items.empty()) return on_one_line(value) + '\n';
  std::string out;
  append_block(out, value, 0);
  return out;
}

}  // namespace weir
