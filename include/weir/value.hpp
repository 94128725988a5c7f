// The tree that a YAML file, a JSON message or a command line becomes.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weir/result.hpp>

namespace weir {

/// A scalar keeps its text, and the reader decides what the text means: `"50"` and `50` are the same rate. A scalar's
/// type only decides how JSON prints it. A map keeps its order, and each entry carries its key.
struct Value {
  enum class Type : uint8_t { null, boolean, number, text, list, map };

  Value() = default;
  // Not inline: nearly every file copies and destroys values, and compiling that each time is slow.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();
  // NOLINTBEGIN(google-explicit-constructor): scalars convert, so that a tree can be written as a literal.
  Value(std::string scalar);
  Value(std::string_view scalar);
  Value(const char* scalar);
  Value(bool scalar);
  Value(double scalar);
  template <std::integral Integer>
  Value(Integer scalar) : type{Type::number}, text{std::to_string(scalar)} {}
  // NOLINTEND(google-explicit-constructor)

  static Value list(std::vector<Value> items = {});
  static Value map(std::initializer_list<std::pair<std::string_view, Value>> entries = {});

  [[nodiscard]] bool is_null() const { return type == Type::null; }
  [[nodiscard]] bool is_list() const { return type == Type::list; }
  [[nodiscard]] bool is_map() const { return type == Type::map; }
  [[nodiscard]] bool is_scalar() const { return !is_null() && !is_list() && !is_map(); }

  /// The entry of a map, or null.
  [[nodiscard]] const Value* find(std::string_view name) const;
  [[nodiscard]] Value* find(std::string_view name);
  /// Replaces or appends an entry. If this Value is null, it first becomes a map.
  Value& set(std::string_view name, Value entry);
  /// Appends an entry whose key the caller knows to be new, in constant time.
  Value& add(std::string_view name, Value entry);
  void erase(std::string_view name);

  /// Compares content, not positions.
  friend bool operator==(const Value& left, const Value& right);

  Type type = Type::null;
  std::string text;
  std::vector<Value> items;
  std::string key;
  Position where{};
  Position key_where{};
};

}  // namespace weir
