#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>
#include <weir/text.hpp>

namespace weir {
namespace {

constexpr size_t longest_quotation = 256;
constexpr size_t most_words_listed = 16;

char32_t code_point(std::string_view character) {
  const auto first = static_cast<uint8_t>(character.front());
  if (character.size() == 1) return first;
  char32_t code = first & (0x7fU >> character.size());
  for (const char byte : character.substr(1)) code = code << 6U | (static_cast<uint8_t>(byte) & 0x3fU);
  return code;
}

/// Control characters, and those that break a line or reverse its direction.
bool disturbs_display(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

void append_escaped(std::string& out, char byte) {
  constexpr std::string_view digits = "0123456789abcdef";
  const auto code = static_cast<uint8_t>(byte);
  switch (byte) {
    case '\n': out += "\\n"; break;
    case '\r': out += "\\r"; break;
    case '\t': out += "\\t"; break;
    default: out += {'\\', 'x', digits[code >> 4U], digits[code & 0xfU]};
  }
}

bool same_letter(char left, char right) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return lower(left) == lower(right);
}

/// Each insertion, deletion, substitution or swap of neighbours costs 1. Case is ignored.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> older(to.size() + 1);
  std::vector<size_t> previous(to.size() + 1);
  std::vector<size_t> current(to.size() + 1);
  std::iota(current.begin(), current.end(), size_t{0});
  for (size_t row = 1; row <= from.size(); ++row) {
    older.swap(previous);
    previous.swap(current);
    current[0] = row;
    for (size_t column = 1; column <= to.size(); ++column) {
      const size_t change = same_letter(from[row - 1], to[column - 1]) ? 0 : 1;
      current[column] = std::min({previous[column] + 1, current[column - 1] + 1, previous[column - 1] + change});
      if (row > 1 && column > 1 && same_letter(from[row - 1], to[column - 2]) &&
          same_letter(from[row - 2], to[column - 1])) {
        current[column] = std::min(current[column], older[column - 2] + 1);
      }
    }
  }
  return current.back();
}

}  // namespace

size_t character_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto first = static_cast<uint8_t>(text.front());
  if (first < 0x80) return 1;
  if (first < 0xc2 || first > 0xf4) return 0;
  const size_t length = size_t{2} + (first >= 0xe0 ? 1 : 0) + (first >= 0xf0 ? 1 : 0);
  if (text.size() < length) return 0;
  for (const char byte : text.substr(1, length - 1)) {
    if ((static_cast<uint8_t>(byte) & 0xc0U) != 0x80) return 0;
  }
  const char32_t code = code_point(text.substr(0, length));
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return overlong || surrogate || code > 0x10ffff ? 0 : length;
}

std::string printable(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const size_t length = character_length(text);
    const std::string_view character = text.substr(0, std::max<size_t>(length, 1));
    if (length == 0 || disturbs_display(code_point(character))) {
      for (const char byte : character) append_escaped(out, byte);
    } else {
      out += character;
    }
    text.remove_prefix(character.size());
  }
  return out;
}

std::string in_quotes(std::string_view text) {
  size_t kept = 0;
  while (kept < std::min(text.size(), longest_quotation)) {
    kept += std::max<size_t>(character_length(text.substr(kept)), 1);
  }
  return '"' + printable(text.substr(0, kept)) + (kept < text.size() ? "...\"" : "\"");
}

const std::string* closest_word(std::string_view word, std::span<const std::string> known) {
  if (word.empty() || word.size() > longest_quotation) return nullptr;
  const std::string* closest = nullptr;
  size_t to_beat = std::clamp<size_t>((word.size() + 1) / 3, 1, 3) + 1;
  for (const std::string& candidate : known) {
    if (std::max(word.size(), candidate.size()) - std::min(word.size(), candidate.size()) >= to_beat) continue;
    if (const size_t distance = edit_distance(word, candidate); distance < to_beat) {
      to_beat = distance;
      closest = &candidate;
    }
  }
  if (closest != nullptr || word.size() < 3) return closest;
  const auto longer =
      std::find_if(known.begin(), known.end(), [&](const auto& name) { return name.starts_with(word); });
  return longer == known.end() ? nullptr : &*longer;
}

std::string suggestion(std::string_view word, std::span<const std::string> known) {
  if (known.empty()) return {};
  if (const std::string* closest = closest_word(word, known)) return "; did you mean " + in_quotes(*closest) + "?";
  std::string list = "; known: ";
  const size_t listed = std::min(known.size(), most_words_listed);
  for (size_t index = 0; index < listed; ++index) list += (index == 0 ? "" : ", ") + printable(known[index]);
  if (listed < known.size()) list += " and " + std::to_string(known.size() - listed) + " more";
  return list;
}

}  // namespace weir
