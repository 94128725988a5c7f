#pragma once

#include <filesystem>
#include <weir/value.hpp>

namespace weir {

inline constexpr size_t max_document_bytes = size_t{1} << 20U;

/// One document, with positions, and with its aliases and merge keys resolved. An empty one is null.
Result<Value> parse_yaml(std::string_view text);

/// The text of a file or a pipe, of at most max_document_bytes. An error names the file.
Result<std::string> read_document(const std::filesystem::path& file);

/// An error names the file.
Result<Value> load_yaml(const std::filesystem::path& file);

/// Names `file` in the error, if there is one.
template <class T>
Result<T> in_file(std::string_view file, Result<T> result) {
  if (!result && result.error().file.empty()) result.error().file = file;
  return result;
}

/// A document that parse_yaml reads back as `value`. Whatever fits on a line is put on one.
std::string to_yaml(const Value& value);

}  // namespace weir
