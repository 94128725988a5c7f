#include "base/json.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/prettywriter.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <array>

#include "base/messages.hpp"
#include "base/tree.hpp"

namespace weir {
namespace {

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

Position position_in(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const size_t line_start = before.rfind('\n') + 1;
  return {static_cast<uint32_t>(std::count(before.begin(), before.end(), '\n') + 1),
          static_cast<uint32_t>(before.size() - line_start + 1)};
}

std::string cause_of(rapidjson::ParseErrorCode code, std::string_view rest) {
  if (code == rapidjson::kParseErrorValueInvalid || code == rapidjson::kParseErrorDocumentEmpty) {
    if (rest.empty()) return "unexpected end";
    return fmt::format("unexpected '{}'", printable(rest.substr(0, std::max<size_t>(character_length(rest), 1))));
  }
  if (code == rapidjson::kParseErrorNumberMissFraction || code == rapidjson::kParseErrorNumberMissExponent)
    return "a number lacks a digit here";
  if (code == rapidjson::kParseErrorStringEscapeInvalid) return "a bad escape, or a control character, in a string";
  std::string cause = rapidjson::GetParseError_En(code);
  cause.front() = static_cast<char>(std::tolower(cause.front()));
  cause.pop_back();
  return cause;
}

/// RapidJSON accepts the second half of a surrogate pair on its own. Only those that escape a byte are allowed.
bool has_surrogate(std::string_view text) {
  for (size_t at = 0; (at = text.find('\xed', at)) != std::string_view::npos; ++at) {
    if (character_length(text.substr(at)) == 0 && text[at + 1] != '\xb2' && text[at + 1] != '\xb3') return true;
  }
  return false;
}

class TreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TreeBuilder> {
 public:
  TreeBuilder(FunctionRef<bool(Value&)> takes, JsonLimits limits) : takes_{takes}, limits_{limits} {}

  // NOLINTBEGIN(readability-identifier-naming): the library calls these.
  bool Null() { return put(Value::Type::null, ""); }
  bool Bool(bool scalar) { return put(Value::Type::boolean, scalar ? "true" : "false"); }
  bool RawNumber(const char* text, unsigned size, bool /*copy*/) { return put(Value::Type::number, {text, size}); }
  bool String(const char* text, unsigned size, bool /*copy*/) {
    std::string_view scalar{text, size};
    return decode(scalar) && put(Value::Type::text, scalar);
  }
  bool Key(const char* text, unsigned size, bool /*copy*/) { return decode(key_ = {text, size}); }
  bool StartObject() { return open(Value::Type::map); }
  bool StartArray() { return open(Value::Type::list); }
  bool EndObject(unsigned /*size*/) { return close(); }
  bool EndArray(unsigned /*size*/) { return close(); }
  // NOLINTEND(readability-identifier-naming)

  Result<Value> take() { return std::move(result_); }

 private:
  bool refuse(Failure failure) {
    result_ = std::move(failure);
    return false;
  }

  /// Unescapes in place: the text lies in the parser's own copy, and only gets shorter.
  bool decode(std::string_view& text) {
    if (std::ranges::none_of(text, [](char byte) { return byte == '\xed' || byte == '\xee'; })) return true;
    if (has_surrogate(text)) return refuse(bad_input({}, "not valid JSON: half of a surrogate pair"));
    text = text.substr(0, with_bytes_unescaped(text).copy(const_cast<char*>(text.data()), text.size()));
    return true;
  }

  bool count_value() {
    const bool is_item_too_large = ++values_in_item_ > limits_.values_in_item;
    if (!is_item_too_large && values_before_item_ + values_in_item_ <= limits_.values) return true;
    const size_t most = is_item_too_large ? limits_.values_in_item : limits_.values;
    return refuse(bad_input({}, "the JSON has more than {} values; send it in parts", most));
  }

  bool open(Value::Type type) {
    if (open_.size() == max_nesting) return refuse(bad_input({}, "JSON is nested more than {} deep", max_nesting));
    if (!count_value()) return false;
    push(type);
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

  bool put(Value::Type type, std::string_view text) {
    if (!count_value()) return false;
    push(type).text.append(text);
    return finish_value();
  }

  Value& push(Value::Type type) {
    Value& value = values_.emplace_back();
    value.type = type;
    value.key.append(std::exchange(key_, {}));
    return value;
  }

  bool finish_value() {
    if (open_.empty()) result_ = std::move(values_.back());
    if (open_.size() != 1 || !values_.front().is_list()) return true;
    if (takes_(values_.back())) {
      values_.pop_back();
    } else {
      values_before_item_ += values_in_item_;
    }
    values_in_item_ = 0;
    return true;
  }

  FunctionRef<bool(Value&)> takes_;
  JsonLimits limits_;
  size_t values_in_item_ = 0;
  size_t values_before_item_ = 0;
  /// Each open container, followed by its items so far. The items move into it when it closes, in one allocation.
  std::vector<Value> values_;
  /// The index in `values_` at which each open container's items begin.
  std::vector<size_t> open_;
  std::string_view key_;
  Result<Value> result_;
};

constexpr std::string_view digits = "0123456789abcdef";

void append_code(std::string& out, uint8_t code) {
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
    const size_t length = starts_with_byte_escape(text) ? 0 : character_length(text);
    // JSON allows U+007F to U+009F unescaped, but a terminal takes them for control codes.
    const bool is_control = length == 2 && text[0] == '\xc2' && static_cast<uint8_t>(text[1]) < 0xa0;
    if (length == 0) {
      const auto byte = static_cast<uint8_t>(text[0]);
      out += {'\\', 'u', 'e', 'f', digits[byte >> 4U], digits[byte & 0xfU]};
    } else if (length == 1 || is_control) {
      append_code(out, static_cast<uint8_t>(text[length - 1]));
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  out += '"';
}

struct StringStream {
  // NOLINTBEGIN(readability-identifier-naming): RapidJSON calls these.
  using Ch = char;
  void Put(char byte) const { out += byte; }
  void Flush() const {}
  // NOLINTEND(readability-identifier-naming)
  std::string& out;
};

using Allocator = rapidjson::MemoryPoolAllocator<>;
using CompactWriter = rapidjson::Writer<StringStream, rapidjson::UTF8<>, rapidjson::UTF8<>, Allocator>;
using PrettyWriter = rapidjson::PrettyWriter<StringStream, rapidjson::UTF8<>, rapidjson::UTF8<>, Allocator>;

/// RapidJSON writes the structure. Strings are escaped here, because RapidJSON has no escape for bytes that are not
/// UTF-8.
template <class Writer>
class RapidWriter final : public JsonWriter {
 public:
  explicit RapidWriter(std::string& out) : stream_{out} {
    if constexpr (std::is_same_v<Writer, PrettyWriter>) writer_.SetIndent(' ', 2);
  }

  void object(FunctionRef<void()> write_members) override {
    writer_.StartObject();
    write_members();
    writer_.EndObject();
  }

  void list(FunctionRef<void()> write_items) override {
    writer_.StartArray();
    write_items();
    writer_.EndArray();
  }

  void text(std::string_view text) override { append_string(begin_scalar(), text); }
  void raw(std::string_view json) override { begin_scalar() += json; }

  void value(const Value& tree) override {
    const auto write_items = [&] {
      for (const Value& item : tree.items) (tree.is_map() ? key(item.key) : *this).value(item);
    };
    if (tree.is_null()) return raw("null");
    if (!tree.is_scalar()) return tree.is_map() ? object(write_items) : list(write_items);
    if (tree.type == Value::Type::boolean) return raw(tree.text == "true" ? "true" : "false");
    tree.type == Value::Type::number&& is_json_number(tree.text) ? raw(tree.text) : text(tree.text);
  }

 private:
  /// Has RapidJSON write the separator, and returns the text to which the scalar is to be appended.
  std::string& begin_scalar() {
    writer_.RawValue("", 0, rapidjson::kStringType);
    return stream_.out;
  }

  StringStream stream_;
  /// Holds RapidJSON's stack, so that the writer of a short message allocates nothing.
  alignas(8) std::array<char, 1024> stack_;
  Allocator allocator_{stack_.data(), stack_.size()};
  Writer writer_{stream_, &allocator_};
};

}  // namespace

Result<Value> parse_json(std::string_view text) {
  return parse_json_items(text, [](Value& /*item*/) { return false; });
}

Result<Value> parse_json_items(std::string_view text, FunctionRef<bool(Value& item)> takes, JsonLimits limits) {
  // RapidJSON would take a NUL for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    return bad_input(position_in(text, nul), "not valid JSON: a NUL character");
  }
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  // RapidJSON checks UTF-8 by whole characters, and so may read a few bytes past the end.
  std::string copy;
  copy.reserve(text.size() + 4);
  copy.append(text).append(4, '\0');
  rapidjson::InsituStringStream stream{copy.data()};
  TreeBuilder builder{takes, limits};
  constexpr unsigned flags =
      rapidjson::kParseInsituFlag | rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNumbersAsStringsFlag;
  const rapidjson::ParseResult result = rapidjson::Reader{}.Parse<flags>(stream, builder);
  if (!result.IsError()) return builder.take();
  const size_t offset = std::min(result.Offset(), text.size());
  if (result.Code() == rapidjson::kParseErrorTermination)
    return bad_input(position_in(text, offset), builder.take().error().message);
  return bad_input(position_in(text, offset), "not valid JSON: {}", cause_of(result.Code(), text.substr(offset)));
}

void append_json(std::string& out, WriteJson write) {
  RapidWriter<CompactWriter> writer{out};
  write(writer);
}

std::string to_json(const Value& value, JsonStyle style) {
  std::string out;
  style == JsonStyle::pretty ? RapidWriter<PrettyWriter>{out}.value(value)
                             : RapidWriter<CompactWriter>{out}.value(value);
  return out;
}

}  // namespace weir
