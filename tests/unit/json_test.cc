#include "base/json.hpp"

#include <cmath>

#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

TEST(Json, KeepsOrderTypesAndDigits) {
  const std::string text = R"({"z":[1,-2,0.10,18446744073709551615,"3"],"a":{"t":true,"n":null},"":{},"e":[]})";
  EXPECT_EQ(to_json(must(parse_json(text))), text);
}

TEST(Json, PrettyTextIsIndentedByTwo) {
  EXPECT_EQ(to_json(Value::map({{"a", Value::list({1, 0.0})}, {"b", Value::list()}}), JsonStyle::pretty),
            "{\n  \"a\": [\n    1,\n    0.0\n  ],\n  \"b\": []\n}");
}

TEST(Json, WhatItCannotHoldIsReplaced) {
  EXPECT_EQ(to_json("a\xff\"\\\n\x1b\xc2\x9b é"), R"("a\uefff\"\\\n\u001b\u009b é")");
  EXPECT_EQ(to_json(Value::list({NAN, INFINITY})), "[null,null]");
}

TEST(Json, AnyBytesComeBackAsTheyWere) {
  for (const std::string bytes :
       {"caf\xe9", "\xee\xbf\xa9", "\xed\xb3\xa9", "\xee\xbe", "\xf0\x9f", "\xee\x80\x80 é"}) {
    const Value sent = Value::map({{bytes, bytes}});
    EXPECT_EQ(must(parse_json(to_json(sent))), sent) << to_json(sent);
  }
  EXPECT_EQ(must(parse_json(R"("caf\udce9")")).text, "caf\xe9");
}

TEST(Json, ItemsThatAreTakenDoNotCountTowardsTheLimitOfValues) {
  const auto parse = [](std::string_view text, bool takes) {
    return parse_json_items(text, [takes](Value& /*item*/) { return takes; }, {.values_in_item = 4, .values = 6});
  };
  EXPECT_TRUE(parse("[[1,2],[3,4],[5,6]]", true));
  EXPECT_THAT(error_of(parse("[[1,2],[3,4],[5,6]]", false)), HasSubstr("more than 6 values"));
  EXPECT_THAT(error_of(parse("[[1],[1,2,3,4]]", true)), HasSubstr("more than 4 values"));
}

TEST(Json, BadTextGetsItsPlace) {
  EXPECT_THAT(error_of(parse_json("{\n  \"a\": }")), StartsWith("2:8: not valid JSON: unexpected '}'"));
  for (const std::string_view text :
       {"", "{} {}", "[1,]", "1e999", "\"\xff\"", "\"\xf0", R"("\udc00")", R"({"\ud800":1})", "01", "1.", "-", "nul"}) {
    EXPECT_THAT(error_of(parse_json(text)), AllOf(StartsWith("1:"), HasSubstr("not valid JSON"))) << text;
  }
  EXPECT_THAT(error_of(parse_json(std::string_view{"{}\0x", 4})), HasSubstr("NUL"));
}

TEST(Json, ReadsEscapesAndAByteOrderMark) {
  EXPECT_EQ(must(parse_json("\xef\xbb\xbf"
                            R"("\u00e9\ud83d\ude00\u0000\ud7ff")"))
                .text,
            std::string("é😀\0\xed\x9f\xbf", 10));
}

TEST(Json, DuplicateKeysAndDeepNestingAreRefused) {
  EXPECT_EQ(error_of(parse_json(R"({"a":1,"a":2})")), R"(1:14: duplicate key "a")");
  EXPECT_THAT(error_of(parse_json(std::string(1'000'000, '['))), HasSubstr("nested"));
}

}  // namespace
}  // namespace weir::test
