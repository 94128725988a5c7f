// What is written can be read back, and no text makes a reader misbehave.
#include <rapidcheck.h>

#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "base/json.hpp"
#include "base/yaml.hpp"
#include "tests/unit/support.hpp"

// After GoogleTest, whose macros it uses.
#include <rapidcheck/gtest.h>

namespace weir::test {
namespace {

uint64_t pick(uint64_t least, uint64_t most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

std::string awkward_text(uint64_t most_pieces) {
  constexpr std::array pieces{"a",  "null", "1", "1e3", " ", ": ", ":", "- ", "-",   "#", "\n",
                              "\t", "\"",   "'", "\\",  "[", "]",  "{", "}",  ",",   "*", "&a ",
                              "*a", "!",    "|", ">",   "?", "é",  "/", "~",  "\x1b"};
  std::string text;
  for (uint64_t left = pick(0, most_pieces); left > 0; --left) text += pieces.at(pick(0, pieces.size() - 1));
  return text;
}

Value any_tree(int depth) {
  const uint64_t form = pick(0, depth == 0 ? 2 : 6);
  if (form == 0) return {};
  if (form == 1) return pick(0, 1000);
  if (form == 2) return awkward_text(4);
  Value tree = form % 2 == 0 ? Value::map() : Value::list();
  for (uint64_t left = pick(0, 4); left > 0; --left) {
    tree.is_map() ? tree.set(awkward_text(3), any_tree(depth - 1)) : tree.items.emplace_back(any_tree(depth - 1));
  }
  return tree;
}

RC_GTEST_PROP(Formats, QuantitiesSurviveBeingPrinted, (uint64_t bits)) {
  const uint64_t count = bits << pick(0, 63);
  RC_ASSERT(must(parse_bytes(to_text(Bytes{count}))).count == count);
  const ByteRate rate{static_cast<double>(count % (uint64_t{1} << 44U) + 1)};
  RC_ASSERT(must(parse_byte_rate(to_text(rate))).per_second == rate.per_second);
  const CallRate calls{static_cast<double>(count % 900'000'000'000 + 1) / 999};
  RC_ASSERT(must(parse_call_rate(to_text(calls))).per_second == calls.per_second);
  const Duration duration{static_cast<int64_t>(count >> 1U)};
  RC_ASSERT(must(parse_duration(to_text(duration))).count() == duration.count());
}

RC_GTEST_PROP(Formats, TreesSurviveJsonAndYaml, ()) {
  const Value tree = any_tree(3);
  RC_LOG() << to_yaml(tree);
  RC_ASSERT(must(parse_json(to_json(tree))) == tree);
  RC_ASSERT(must(parse_json(to_json(tree, JsonStyle::pretty))) == tree);
  RC_ASSERT(must(parse_yaml(to_yaml(tree))) == tree);
}

RC_GTEST_PROP(Formats, AnyBytesBecomeValidJsonAndPrintableText, (const std::string& bytes)) {
  RC_ASSERT(parse_json(to_json(bytes)).has_value());
  const std::string shown = printable(bytes);
  RC_ASSERT(must(parse_json(to_json(shown))).text == shown);
  RC_ASSERT(printable(shown) == shown);
}

RC_GTEST_PROP(Formats, YamlIsReadOrRefusedWithAPlace, ()) {
  const Result<Value> read = parse_yaml(awkward_text(20));
  RC_ASSERT((read ? read->where : read.error().where).line > 0U);
}

}  // namespace
}  // namespace weir::test
