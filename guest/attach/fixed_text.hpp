// Text without allocation.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <string_view>
#include <weir/path.hpp>

#include "base/numbers.hpp"

namespace weir::guest {

/// What does not fit is cut off. Always ends in a null.
template <size_t capacity>
class FixedText {
 public:
  FixedText() { letters_[0] = '\0'; }

  FixedText& operator<<(std::string_view text) {
    const size_t length = std::min(text.size(), capacity - 1 - size_);
    if (length > 0) std::memcpy(letters_.data() + size_, text.data(), length);
    resize(size_ + length);
    return *this;
  }

  FixedText& operator<<(char letter) {
    if (size_ + 1 < capacity) letters_[size_++] = letter;
    letters_[size_] = '\0';
    return *this;
  }

  FixedText& operator<<(long number) {
    const auto [end, error] = std::to_chars(data() + size_, data() + max_size, number);
    resize(error == std::errc{} ? static_cast<size_t>(end - data()) : size_);
    return *this;
  }

  /// Appends `text` so that it is safe inside a JSON string, and on a terminal.
  FixedText& append_escaped(std::string_view text) {
    for (const char letter : text) {
      const auto byte = static_cast<unsigned char>(letter);
      if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\') {
        *this << letter;
      } else {
        *this << '%' << "0123456789ABCDEF"[byte / 16] << "0123456789ABCDEF"[byte % 16];
      }
    }
    return *this;
  }

  void resize(size_t size) {
    size_ = size;
    letters_[size] = '\0';
  }

  [[nodiscard]] char* data() { return letters_.data(); }
  [[nodiscard]] const char* c_str() const { return letters_.data(); }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::string_view view() const { return {letters_.data(), size_}; }
  static constexpr size_t max_size = capacity - 1;

 private:
  size_t size_ = 0;
  std::array<char, capacity> letters_;
};

using PathText = FixedText<4096>;

// string_view::substr can throw, which would need the C++ library.

constexpr std::string_view head_of(std::string_view text, size_t size) {
  return {text.data(), std::min(size, text.size())};
}

constexpr std::string_view tail_of(std::string_view text, size_t skipped) {
  text.remove_prefix(std::min(skipped, text.size()));
  return text;
}

/// Takes the text before the first of `separators` off the front of `rest`, and the separator too.
constexpr std::string_view take_until(std::string_view& rest, std::string_view separators) {
  const std::string_view taken{rest.data(), std::min(rest.find_first_of(separators), rest.size())};
  rest = tail_of(rest, taken.size() + 1);
  return taken;
}

constexpr std::string_view base_name(std::string_view path) { return tail_of(path, path.rfind('/') + 1); }

/// Whether the path that /proc gives for a descriptor names no storage.
constexpr bool is_pseudo_file(std::string_view path) {
  return !path.starts_with('/') || is_within(path, "/proc") || is_within(path, "/sys") || path.starts_with("/memfd:");
}

/// /proc ends the path of a file that has no name with this.
inline constexpr std::string_view deleted_mark = " (deleted)";

/// For a std::string or a FixedText.
template <class Text>
void remove_deleted_mark(Text& path) {
  if (std::string_view{path.c_str(), path.size()}.ends_with(deleted_mark))
    path.resize(path.size() - deleted_mark.size());
}

/// The value on the line that begins with `name`, such as "Uid:", in a file of /proc.
constexpr std::string_view proc_field(std::string_view text, std::string_view name) {
  while (!text.empty()) {
    if (const std::string_view line = take_until(text, "\n"); line.starts_with(name))
      return tail_of(line, name.size() + 1);
  }
  return {};
}

}  // namespace weir::guest
