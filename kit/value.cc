#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <weir/value.hpp>

namespace weir {
namespace {

std::vector<const Value*> sorted_by_key(const Value& map) {
  std::vector<const Value*> entries;
  entries.reserve(map.items.size());
  for (const Value& entry : map.items) entries.push_back(&entry);
  std::sort(entries.begin(), entries.end(),
            [](const Value* left, const Value* right) { return left->key < right->key; });
  return entries;
}

}  // namespace

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;
Value::Value(std::string scalar) : type{Type::text}, text{std::move(scalar)} {}
Value::Value(std::string_view scalar) : type{Type::text}, text{scalar} {}
Value::Value(const char* scalar) : Value{std::string_view{scalar}} {}
Value::Value(bool scalar) : Value{scalar ? "true" : "false"} { type = Type::boolean; }

// JSON has no infinity and no NaN, so they become null.
Value::Value(double scalar) {
  if (!std::isfinite(scalar)) return;
  std::array<char, 32> digits{};
  type = Type::number;
  text.assign(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), scalar).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
}

Value Value::list(std::vector<Value> items) {
  Value list;
  list.type = Type::list;
  list.items = std::move(items);
  return list;
}

Value Value::map(std::initializer_list<std::pair<std::string_view, Value>> entries) {
  Value map;
  map.type = Type::map;
  map.items.reserve(entries.size());
  for (const auto& [name, entry] : entries) map.add(name, entry);
  return map;
}

const Value* Value::find(std::string_view name) const {
  if (!is_map()) return nullptr;
  const auto found = std::find_if(items.begin(), items.end(), [&](const Value& entry) { return entry.key == name; });
  return found == items.end() ? nullptr : &*found;
}

Value* Value::find(std::string_view name) { return const_cast<Value*>(std::as_const(*this).find(name)); }

Value& Value::set(std::string_view name, Value entry) {
  Value* existing = find(name);
  if (existing == nullptr) return add(name, std::move(entry));
  entry.key = name;
  return *existing = std::move(entry);
}

Value& Value::add(std::string_view name, Value entry) {
  if (is_null()) type = Type::map;
  entry.key = name;
  return items.emplace_back(std::move(entry));
}

void Value::erase(std::string_view name) {
  if (const Value* entry = find(name)) items.erase(items.begin() + (entry - items.data()));
}

bool operator==(const Value& left, const Value& right) {
  if (left.is_scalar() && right.is_scalar()) return left.text == right.text;
  if (left.type != right.type || left.items.size() != right.items.size()) return false;
  if (!left.is_map()) return left.items == right.items;
  const auto left_entries = sorted_by_key(left);
  const auto right_entries = sorted_by_key(right);
  return std::equal(left_entries.begin(), left_entries.end(), right_entries.begin(),
                    [](const Value* one, const Value* other) { return one->key == other->key && *one == *other; });
}

}  // namespace weir
