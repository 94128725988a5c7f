#include "base/yaml.hpp"

#include <fcntl.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"
#include "base/tree.hpp"

namespace weir {
namespace {

constexpr size_t max_copied_bytes = size_t{32} << 20U;
constexpr size_t max_open_brackets = 1000;
constexpr std::string_view merge_key = "<<";

Failure too_large() { return bad_input({1, 1}, "the file is larger than 1 MiB"); }

Failure too_deep(Position where) { return bad_input(where, "nesting is deeper than {} levels", max_nesting); }

Position position_of(const YAML::Mark& mark) {
  if (mark.is_null()) return {1, 1};
  return {static_cast<uint32_t>(mark.line + 1), static_cast<uint32_t>(mark.column + 1)};
}

/// Removes a BOM and carriage returns, and refuses what the parser would misread or spend long on.
Result<std::string> clean_text(std::string_view text) {
  if (text.size() > max_document_bytes) return too_large();
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string clean;
  clean.reserve(text.size());
  Position at{1, 1};
  size_t open_brackets = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    if (text.substr(index).starts_with("\r\n")) continue;
    const char byte = text[index] == '\r' ? '\n' : text[index];
    if (static_cast<uint8_t>(byte) < ' ' && byte != '\n' && byte != '\t') {
      return bad_input(at, "control character {}; the file must be UTF-8 text", in_quotes({&byte, 1}));
    }
    // The parser reads to the end of a bracket before it reports the start.
    if ((byte == '[' || byte == '{') && ++open_brackets > max_open_brackets) return too_deep(at);
    if ((byte == ']' || byte == '}') && open_brackets > 0) --open_brackets;
    clean += byte;
    at = byte == '\n' ? Position{at.line + 1, 1} : Position{at.line, at.column + 1};
  }
  // The parser would take an unclosed quotation for a closed one if white space followed it.
  clean.erase(clean.find_last_not_of(" \t\n") + 1);
  return clean;
}

/// Replaces the merge key of `map` with those entries of the maps that it gives which `map` lacks.
Result<> resolve_merge(Value& map) {
  Value* const entry = map.find(merge_key);
  if (entry == nullptr) return {};
  Value sources = std::move(*entry);
  map.items.erase(map.items.begin() + (entry - map.items.data()));
  std::unordered_set<std::string> keys;
  for (const Value& own : map.items) keys.insert(own.key);
  for (Value& source : sources.is_list() ? std::span{sources.items} : std::span{&sources, 1}) {
    if (!source.is_map()) return bad_input(sources.key_where, R"("<<" merges a map, or a list of maps)");
    for (Value& merged : source.items) {
      if (keys.insert(merged.key).second) map.items.push_back(std::move(merged));
    }
  }
  return {};
}

/// An exception is the only way to stop the parser. This exception never leaves this file.
struct Refusal : std::exception {
  explicit Refusal(Error cause) : error{std::move(cause)} {}
  Error error;
};

[[noreturn]] void refuse(const Failure& failure) { throw Refusal{failure.value()}; }

class TreeBuilder final : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (root_) refuse(bad_input(position_of(mark), "more follows the end of the document; a file holds only one"));
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Node node{.anchor = anchor};
    // An absent value is marked at whatever follows it, often on another line.
    node.value.where = !open_.empty() && open_.back().key ? open_.back().key->where : position_of(mark);
    put(std::move(node));
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    check_tag(mark, tag);
    // The file is most likely in another encoding. A name with such bytes is written with escapes.
    for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(character_length(rest))) {
      if (character_length(rest) == 0) refuse(bad_input(position_of(mark), "{} is not UTF-8", in_quotes(text)));
    }
    Node node{.value = with_bytes_unescaped(text), .anchor = anchor, .bytes = sizeof(Value) + text.size()};
    node.value.where = position_of(mark);
    const bool is_plain = tag == "?";
    if (is_plain && is_json_number(text)) node.value.type = Value::Type::number;
    if (is_plain && (text == "true" || text == "false")) node.value.type = Value::Type::boolean;
    put(std::move(node));
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) refuse(bad_input(position_of(mark), "an alias is inside its own anchor"));
    if (open_.size() + found->second.height > max_nesting) refuse(too_deep(position_of(mark)));
    Node node = copy(found->second, position_of(mark));
    node.value.where = position_of(mark);
    put(std::move(node));
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Value::list(), mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Value::map(), mark, tag, anchor);
  }
  void OnMapEnd() override {
    Value& map = open_.back().node.value;
    const Result<> status = check_keys_differ(map).and_then([&] { return resolve_merge(map); });
    if (!status) refuse(Failure{status.error()});
    close();
  }

  Value take() {
    if (root_) return std::move(*root_);
    Value nothing;
    nothing.where = {1, 1};
    return nothing;
  }

 private:
  struct Node {
    Value value{};
    YAML::anchor_t anchor = YAML::NullAnchor;
    size_t bytes = sizeof(Value);
    size_t height = 0;
  };
  struct Container {
    Node node;
    std::optional<Value> key{};  ///< Read, and waiting for its value.
  };

  static void check_tag(const YAML::Mark& mark, const std::string& tag) {
    if (tag.empty() || tag == "?" || tag == "!" || tag.starts_with("tag:yaml.org,2002:")) return;
    refuse(bad_input(position_of(mark), R"(unknown tag {}; text that begins with "!" needs quotes)", in_quotes(tag)));
  }

  Node copy(const Node& node, Position where) {
    copied_bytes_ += node.bytes;
    if (copied_bytes_ > max_copied_bytes) refuse(bad_input(where, "anchors and aliases expand to more than 32 MiB"));
    return {.value = node.value, .bytes = node.bytes, .height = node.height};
  }

  void open(Value container, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    check_tag(mark, tag);
    if (open_.size() == max_nesting) refuse(too_deep(position_of(mark)));
    container.where = position_of(mark);
    open_.push_back({.node = {.value = std::move(container), .anchor = anchor, .height = 1}});
  }

  void close() {
    Node node = std::move(open_.back().node);
    open_.pop_back();
    put(std::move(node));
  }

  void put(Node node) {
    if (node.anchor != YAML::NullAnchor) anchored_[node.anchor] = copy(node, node.value.where);
    if (open_.empty()) {
      root_ = std::move(node.value);
      return;
    }
    auto& [parent, key] = open_.back();
    parent.bytes += node.bytes;
    parent.height = std::max(parent.height, node.height + 1);
    if (parent.value.is_list()) {
      parent.value.items.push_back(std::move(node.value));
    } else if (key) {
      parent.value.add(key->text, std::move(node.value)).key_where = key->where;
      key.reset();
    } else if (node.value.is_scalar()) {
      key = std::move(node.value);
    } else {
      refuse(bad_input(node.value.where, "a key must be text, and not null, a list or a map"));
    }
  }

  std::vector<Container> open_;
  std::unordered_map<YAML::anchor_t, Node> anchored_;
  std::optional<Value> root_;
  size_t copied_bytes_ = 0;
};

/// The parser's message, with the usual cause where there is one.
std::string explained(const std::string& message) {
  const std::array<std::pair<std::string_view, std::string_view>, 8> causes{{
      {YAML::ErrorMsg::UNKNOWN_ANCHOR, R"(; a pattern that begins with "*" needs quotes)"},
      {YAML::ErrorMsg::ALIAS_NOT_FOUND, R"(; a pattern that begins with "*" needs quotes)"},
      {YAML::ErrorMsg::CHAR_IN_BLOCK, R"(; text that begins with ">" or "|" needs quotes)"},
      {YAML::ErrorMsg::UNKNOWN_TOKEN, "; text that begins with punctuation needs quotes"},
      {YAML::ErrorMsg::EOF_IN_SCALAR, "; a quotation mark is not closed"},
      {YAML::ErrorMsg::END_OF_MAP_FLOW, R"(; a "}" or a comma is missing)"},
      {YAML::ErrorMsg::END_OF_SEQ_FLOW, R"(; a "]" or a comma is missing)"},
      {YAML::ErrorMsg::MAP_VALUE, "; check the indentation"},
  }};
  std::string text = fmt::format("not valid YAML: {}", printable(message));
  for (const auto& [start, cause] : causes) {
    if (message.starts_with(start)) text += cause;
  }
  return text;
}

/// Looks for a tab or a no-break space, on the line where the parser gave up and on the line before.
std::optional<Failure> invisible_cause(std::string_view text, uint32_t last_line) {
  for (uint32_t number = 1; number <= last_line && !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (number + 1 < last_line) continue;
    if (const size_t tab = line.find_first_not_of(' '); tab != std::string_view::npos && line[tab] == '\t') {
      return bad_input({number, static_cast<uint32_t>(tab + 1)}, "not valid YAML: indent with spaces and not tabs");
    }
    if (const size_t space = line.find(":\u00a0"); space != std::string_view::npos) {
      return bad_input({number, static_cast<uint32_t>(space + 2)},
                       "not valid YAML: this is a no-break space; type a plain one");
    }
  }
  return std::nullopt;
}

Result<std::string> read_bounded(const std::filesystem::path& file) {
  const Descriptor input{::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY)};
  std::optional<std::string> text = input ? read_all(input.get(), max_document_bytes) : std::nullopt;
  if (!text) return bad_input({}, system_failure("cannot read it").value().message);
  if (text->size() > max_document_bytes) return too_large();
  return std::move(*text);
}

constexpr size_t line_width = 100;

std::string scalar_text(const std::string& text) {
  const auto is_word = [](char byte) { return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '/'; };
  const auto is_plain = [&](char byte) {
    return is_word(byte) || byte == '_' || byte == '-' || byte == '.' || byte == ':';
  };
  const bool needs_no_quotes = !text.empty() && is_word(text.front()) && text.back() != ':' &&
                               std::all_of(text.begin(), text.end(), is_plain) && text != "null" && text != "Null" &&
                               text != "NULL";
  return needs_no_quotes ? text : to_json(text);
}

/// Stops as soon as the text is wider than a line, and returns that partial text.
std::string on_one_line(const Value& value) {
  if (value.is_null()) return "null";
  if (value.is_scalar()) return scalar_text(value.text);
  std::string text = value.is_map() ? "{" : "[";
  for (const Value& item : value.items) {
    if (text.size() > line_width) break;
    if (text.size() > 1) text += ", ";
    if (value.is_map()) text += scalar_text(item.key) + ": ";
    text += on_one_line(item);
  }
  return text + (value.is_map() ? '}' : ']');
}

/// The first line is already indented.
void append_block(std::string& out, const Value& container, size_t indent) {
  for (const Value& item : container.items) {
    if (&item != container.items.data()) out.append(indent, ' ');
    const std::string lead = container.is_map() ? scalar_text(item.key) + ':' : "-";
    const std::string line = on_one_line(item);
    const bool lists_maps = item.is_list() && !item.items.empty() && item.items.front().is_map();
    out += lead;
    if (item.items.empty() || (!lists_maps && indent + lead.size() + line.size() < line_width)) {
      out += fmt::format(" {}\n", line);
      continue;
    }
    out += container.is_map() ? '\n' + std::string(indent + 2, ' ') : " ";
    append_block(out, item, indent + 2);
  }
}

}  // namespace

Result<Value> parse_yaml(std::string_view text) {
  std::istringstream input{WEIR_TRY(clean_text(text))};
  TreeBuilder builder;
  try {
    YAML::Parser parser{input};
    // The second call is there to refuse a second document.
    if (parser.HandleNextDocument(builder)) parser.HandleNextDocument(builder);
  } catch (const Refusal& refusal) {
    return Failure{refusal.error};
  } catch (const YAML::Exception& error) {
    const Position where = position_of(error.mark);
    return invisible_cause(input.view(), where.line).value_or(bad_input(where, explained(error.msg)));
  }
  return builder.take();
}

Result<std::string> read_document(const std::filesystem::path& file) {
  return in_file(file.native(), read_bounded(file));
}

Result<Value> load_yaml(const std::filesystem::path& file) {
  return in_file(file.native(), parse_yaml(WEIR_TRY(read_document(file))));
}

std::string to_yaml(const Value& value) {
  if (value.items.empty()) return on_one_line(value) + '\n';
  std::string out;
  append_block(out, value, 0);
  return out;
}

}  // namespace weir
