#pragma once

#include <weir/value.hpp>

#include "base/function_ref.hpp"

namespace weir {

/// Refuses duplicate keys and deep nesting. The values have no positions, but a syntax error has one.
Result<Value> parse_json(std::string_view text);

/// How many values a text may have in memory at once.
struct JsonLimits {
  /// The limit for each item if the text is a list, and otherwise for the whole text.
  size_t values_in_item = SIZE_MAX;
  size_t values = SIZE_MAX;
};

/// As parse_json, but if the text is a list, each item is offered to `takes` as soon as it is read. The result lacks
/// the items that were taken, so a long list need never be in memory at once.
Result<Value> parse_json_items(std::string_view text, FunctionRef<bool(Value& item)> takes, JsonLimits limits = {});

enum class JsonStyle : uint8_t { compact, pretty };

/// Always valid JSON, with no newline at the end: see tree.hpp for what is not UTF-8. Compact text is one line.
std::string to_json(const Value& value, JsonStyle style = JsonStyle::compact);

/// Writes JSON without building a tree first, for messages that are large or frequent. It escapes as to_json does.
class JsonWriter {
 public:
  virtual void object(FunctionRef<void()> write_members) = 0;
  virtual void list(FunctionRef<void()> write_items) = 0;
  virtual void text(std::string_view text) = 0;
  virtual void value(const Value& value) = 0;
  /// A value that is JSON already.
  virtual void raw(std::string_view json) = 0;
  /// Starts a member of an object: `json.key("name").text("bulk")`.
  JsonWriter& key(std::string_view name) {
    text(name);
    return *this;
  }

 protected:
  ~JsonWriter() = default;
};

using WriteJson = FunctionRef<void(JsonWriter& json)>;

/// Appends the one value that `write` writes, as compact text.
void append_json(std::string& out, WriteJson write);

}  // namespace weir
