#include "runtime/base/json.hpp"

#include <nlohmann/json.hpp>
#include <weir/text.hpp>

#include "runtime/base/tree.hpp"

namespace weir {
namespace {

Position position_in(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const size_t line_start = before.rfind('\n') + 1;
  return {static_cast<uint32_t>(std::count(before.begin(), before.end(), '\n') + 1),
          static_cast<uint32_t>(before.size() - line_start + 1)};
}

/// Receives nlohmann's SAX events.
class TreeBuilder {
 public:
  TreeBuilder(std::string_view source, FunctionRef<bool(Value&)> takes) : source_{source}, takes_{takes} {}

  bool null() { return put({}); }
  bool boolean(bool scalar) { return put(scalar); }
  bool number_integer(int64_t scalar) { return put(scalar); }
  bool number_unsigned(uint64_t scalar) { return put(scalar); }
  bool number_float(double /*rounded*/, const std::string& written) {
    Value number{written};
    number.type = Value::Type::number;
    return put(std::move(number));
  }
  bool string(std::string& scalar) { return put(scalar); }
  static bool binary(nlohmann::json::binary_t& /*never in JSON text*/) { return false; }
  bool key(std::string& name) {
    key_ = name;
    return true;
  }
  bool start_object(size_t /*size*/) { return open(Value::map()); }
  bool start_array(size_t /*size*/) { return open(Value::list()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool parse_error(size_t characters_read, const std::string& /*token*/, const nlohmann::json::exception& error) {
    // The library's text is "[its code] where: cause; last read: a token of any length".
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    for (const std::string_view separator : {"] ", " - "}) {
      if (const size_t at = cause.find(separator); at != std::string_view::npos)
        cause.remove_prefix(at + separator.size());
    }
    constexpr size_t longest_cause = 160;
    return refuse(bad_input(position_in(source_, std::max<size_t>(characters_read, 1) - 1),
                            "not valid JSON: " + printable(cause.substr(0, longest_cause))));
  }

  Result<Value> take() { return std::move(result_); }

 private:
  bool refuse(Failure failure) {
    result_ = std::move(failure);
    return false;
  }

  bool open(Value container) {
    if (open_.size() == max_nesting) {
      return refuse(bad_input({}, "JSON is nested more than " + std::to_string(max_nesting) + " deep"));
    }
    push(std::move(container));
    open_.push_back(values_.size());
    return true;
  }

  bool close() {
    const auto first = values_.begin() + static_cast<ptrdiff_t>(open_.back());
    Value& container = first[-1];
    container.items.assign(std::make_move_iterator(first), std::make_move_iterator(values_.end()));
    values_.erase(first, values_.end());
    open_.pop_back();
    if (const Result<> keys = container.is_map() ? check_keys_differ(container) : Result<>{}; !keys) {
      return refuse(Failure{keys.error()});
    }
    return finish_value();
  }

  bool put(Value&& value) {
    push(std::move(value));
    return finish_value();
  }

  void push(Value&& value) {
    values_.emplace_back(std::move(value)).key = key_;
    key_.clear();
  }

  bool finish_value() {
    if (open_.empty()) result_ = std::move(values_.back());
    if (open_.size() == 1 && values_.front().is_list() && takes_(values_.back())) values_.pop_back();
    return true;
  }

  std::string_view source_;
  FunctionRef<bool(Value&)> takes_;
  /// Each open container, followed by its items so far. It gets them when it closes, in one allocation.
  std::vector<Value> values_;
  /// Where the items of each begin.
  std::vector<size_t> open_;
  std::string key_;
  Result<Value> result_;
};

void append_code(std::string& out, uint8_t code) {
  constexpr std::string_view digits = "0123456789abcdef";
  switch (code) {
    case '"': out += "\\\""; break;
    case '\\': out += "\\\\"; break;
    case '\n': out += "\\n"; break;
    case '\t': out += "\\t"; break;
    default: out += {'\\', 'u', '0', '0', digits[code >> 4U], digits[code & 0xfU]};
  }
}

void append_string(std::string& out, std::string_view text) {
  const auto is_plain = [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; };
  out += '"';
  while (true) {
    const auto plain = static_cast<size_t>(std::find_if_not(text.begin(), text.end(), is_plain) - text.begin());
    out += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) break;
    const size_t length = character_length(text);
    // JSON allows U+007F to U+009F as they are, but a terminal obeys them.
    const bool is_control = length == 2 && text[0] == '\xc2' && static_cast<uint8_t>(text[1]) < 0xa0;
    if (length == 0) {
      out += "\\ufffd";
    } else if (length == 1 || is_control) {
      append_code(out, static_cast<uint8_t>(text[length - 1]));
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  out += '"';
}

void append_value(std::string& out, const Value& value, JsonStyle style, size_t depth);

void append_container(std::string& out, const Value& container, JsonStyle style, size_t depth) {
  const bool pretty = style == JsonStyle::pretty;
  out += container.is_map() ? '{' : '[';
  for (const Value& item : container.items) {
    if (&item != container.items.data()) out += ',';
    if (pretty) out.append("\n").append(2 * (depth + 1), ' ');
    if (container.is_map()) {
      append_string(out, item.key);
      out += pretty ? ": " : ":";
    }
    append_value(out, item, style, depth + 1);
  }
  if (pretty && !container.items.empty()) out.append("\n").append(2 * depth, ' ');
  out += container.is_map() ? '}' : ']';
}

void append_value(std::string& out, const Value& value, JsonStyle style, size_t depth) {
  if (value.is_null()) {
    out += "null";
  } else if (!value.is_scalar()) {
    append_container(out, value, style, depth);
  } else if (value.type == Value::Type::boolean) {
    out += value.text == "true" ? "true" : "false";
  } else if (value.type == Value::Type::number && is_json_number(value.text)) {
    out += value.text;
  } else {
    append_string(out, value.text);
  }
}

}  // namespace

Result<Value> parse_json(std::string_view text) {
  return parse_json_items(text, [](Value& /*item*/) { return false; });
}

Result<Value> parse_json_items(std::string_view text, FunctionRef<bool(Value& item)> takes) {
  // The library would take a NUL for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    return bad_input(position_in(text, nul), "not valid JSON: a NUL character");
  }
  TreeBuilder builder{text, takes};
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
  return builder.take();
}

void append_json(std::string& out, const Value& value) { append_value(out, value, JsonStyle::compact, 0); }

std::string to_json(const Value& value, JsonStyle style) {
  std::string out;
  append_value(out, value, style, 0);
  return out;
}

}  // namespace weir
