// Helpers for quoting a user's text in messages.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace weir {

/// The length of the well-formed UTF-8 character that `text` begins with, or 0 if there is none.
size_t character_length(std::string_view text);

/// `text` with control characters and invalid UTF-8 escaped, so that it stays text on a terminal and in a log.
std::string printable(std::string_view text);

/// printable(text) in double quotes, shortened if it is very long.
std::string in_quotes(std::string_view text);

/// The known word of which `word` is probably a misspelling, or null.
const std::string* closest_word(std::string_view word, std::span<const std::string> known);

/// The end of a message about an unknown word: `; did you mean "x"?`, or else a list of what is known.
std::string suggestion(std::string_view word, std::span<const std::string> known);

}  // namespace weir
