// The globs of a rule's match, without allocation or recursion. Freestanding.
#pragma once

#include <cstdint>
#include <string_view>

namespace weir {
namespace detail {

/// Reads one UTF-8 character, or one byte of invalid UTF-8, as a number that sorts as the character does.
inline uint32_t next_character(std::string_view text, size_t& at) {
  uint32_t character = static_cast<uint8_t>(text[at++]);
  if (character < 0xc0) return character;
  for (int more = 0; more < 3 && at < text.size() && (static_cast<uint8_t>(text[at]) & 0xc0U) == 0x80; ++more) {
    character = character << 8U | static_cast<uint8_t>(text[at++]);
  }
  return character;
}

inline uint32_t next_literal(std::string_view pattern, size_t& at) {
  if (pattern[at] == '\\' && at + 1 < pattern.size()) ++at;
  return next_character(pattern, at);
}

/// Matches the `[...]` set that starts at `at`, and moves `at` past it. An unclosed bracket is a literal `[`.
inline bool set_matches(std::string_view pattern, size_t& at, uint32_t character) {
  size_t scan = at + 1;
  const bool is_negated = scan < pattern.size() && (pattern[scan] == '!' || pattern[scan] == '^');
  if (is_negated) ++scan;
  bool is_member = false;
  for (const size_t first = scan; scan < pattern.size() && (pattern[scan] != ']' || scan == first);) {
    const uint32_t low = next_literal(pattern, scan);
    const bool is_range = scan + 1 < pattern.size() && pattern[scan] == '-' && pattern[scan + 1] != ']';
    const uint32_t high = is_range ? next_literal(pattern, ++scan) : low;
    is_member = is_member || (low <= character && character <= high);
  }
  if (scan == pattern.size()) {
    ++at;
    return character == '[';
  }
  at = scan + 1;
  return is_member != is_negated;
}

/// Backtracks only to the latest `*` and the latest `**`, so the time is polynomial for any pattern.
class GlobMatcher {
 public:
  GlobMatcher(std::string_view pattern, std::string_view text, bool is_path)
      : pattern_{pattern}, text_{text}, is_path_{is_path} {}

  bool run() {
    while (at_.pattern < pattern_.size() || at_.text < text_.size()) {
      if (at_.pattern < pattern_.size() && pattern_[at_.pattern] == '*') {
        open_star();
      } else if (!step() && !widen_star() && !widen_deep_star()) {
        return false;
      }
    }
    return true;
  }

 private:
  static constexpr size_t none = std::string_view::npos;

  struct Place {
    size_t pattern = none;
    size_t text = 0;
  };

  void open_star() {
    const size_t start = at_.pattern;
    while (at_.pattern < pattern_.size() && pattern_[at_.pattern] == '*') ++at_.pattern;
    if (is_path_ && at_.pattern - start == 1) {
      star_ = at_;
      return;
    }
    skips_directories_ = is_path_ && (start == 0 || pattern_[start - 1] == '/') && at_.pattern < pattern_.size() &&
                         pattern_[at_.pattern] == '/';
    if (skips_directories_) ++at_.pattern;
    deep_star_ = at_;
    star_ = {};
  }

  bool step() {
    if (at_.pattern == pattern_.size() || at_.text == text_.size()) return false;
    const uint32_t character = next_character(text_, at_.text);
    const bool is_wild = !is_path_ || character != '/';
    if (pattern_[at_.pattern] == '[') return set_matches(pattern_, at_.pattern, character) && is_wild;
    if (pattern_[at_.pattern] != '?') return next_literal(pattern_, at_.pattern) == character;
    ++at_.pattern;
    return is_wild;
  }

  bool widen_star() {
    if (star_.pattern == none || star_.text == text_.size() || text_[star_.text] == '/') return false;
    next_character(text_, star_.text);
    at_ = star_;
    return true;
  }

  bool widen_deep_star() {
    if (deep_star_.pattern == none || deep_star_.text == text_.size()) return false;
    if (skips_directories_) {
      const size_t slash = text_.find('/', deep_star_.text);
      if (slash == none) return false;
      deep_star_.text = slash + 1;
    } else {
      next_character(text_, deep_star_.text);
    }
    at_ = deep_star_;
    star_ = {};
    return true;
  }

  std::string_view pattern_;
  std::string_view text_;
  bool is_path_;
  bool skips_directories_ = false;
  Place at_{0, 0};
  Place star_;
  Place deep_star_;
};

}  // namespace detail

/// Supports `*`, `?`, `[a-z]`, `[!a-z]`, and `\` to make the next character literal.
[[gnu::noinline]] inline bool glob_matches_text(std::string_view pattern, std::string_view text) {
  return detail::GlobMatcher{pattern, text, false}.run();
}

/// As glob_matches_text, but only `**` matches a slash. `**/` also matches no directory at all.
[[gnu::noinline]] inline bool glob_matches_path(std::string_view pattern, std::string_view path) {
  return detail::GlobMatcher{pattern, path, true}.run();
}

/// The part of `pattern` before its first special character.
inline std::string_view glob_prefix(std::string_view pattern) {
  return pattern.substr(0, pattern.find_first_of("*?[\\"));
}

}  // namespace weir
