#include "base/yaml.hpp"

#include "base/json.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

std::string as_json(std::string_view yaml) { return to_json(must(parse_yaml(yaml))); }

std::string repeated(std::string_view text, size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

TEST(Yaml, OnlyPlainScalarsHaveTypes) {
  EXPECT_EQ(as_json("[1, '1', true, 'true', ~, 'null', 007, fs::/data]"),
            R"([1,"1",true,"true",null,"null","007","fs::/data"])");
}

TEST(Yaml, CrlfAndABomChangeNeitherContentNorPositions) {
  const Value document = must(parse_yaml("\xef\xbb\xbfz: x\r\nb:\r\n  c: 'y'\r\n"));
  EXPECT_EQ(to_json(document), R"({"z":"x","b":{"c":"y"}})");
  EXPECT_EQ(document.find("z")->where.column, 4U);
  EXPECT_EQ(document.find("b")->find("c")->key_where.line, 3U);
  EXPECT_EQ(document.find("b")->find("c")->key_where.column, 3U);
}

TEST(Yaml, AMapsOwnKeysWinOverMergedOnesAndEarlierMergesOverLater) {
  const Value document = must(parse_yaml("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}"));
  EXPECT_EQ(*document.find("c"), Value::map({{"x", 3}, {"y", 1}, {"z", 2}}));
  EXPECT_THAT(error_of(parse_yaml("<<: 1")), StartsWith("1:1: \"<<\" merges a map"));
}

TEST(Yaml, ADuplicateKeyNamesBothPlaces) {
  EXPECT_EQ(error_of(parse_yaml("a: 1\nb: 2\na: 3")), R"(3:1: duplicate key "a"; it is first given on line 1)");
  std::string many;
  for (int key = 0; key < 100; ++key) many += "k" + std::to_string(key) + ": 0\n";
  EXPECT_THAT(error_of(parse_yaml(many + "k5: 0")), StartsWith("101:1: duplicate key"));
}

TEST(Yaml, AFileHoldsOneDocument) {
  EXPECT_EQ(as_json("---\na: 1\n...\n"), R"({"a":1})");
  EXPECT_EQ(as_json("# nothing\n"), "null");
  EXPECT_THAT(error_of(parse_yaml("a: 1\n---\nb: 2")), AllOf(StartsWith("2:1: "), HasSubstr("only one")));
  EXPECT_THAT(error_of(parse_yaml(",")), HasSubstr("only one"));
}

TEST(Yaml, CommonSlipsAreExplained) {
  EXPECT_THAT(error_of(parse_yaml("path: *.log")), AllOf(StartsWith("1:7: "), HasSubstr("needs quotes")));
  EXPECT_THAT(error_of(parse_yaml("size: >=1MiB")), HasSubstr("needs quotes"));
  EXPECT_THAT(error_of(parse_yaml("job: !etl x")), HasSubstr("needs quotes"));
  EXPECT_THAT(error_of(parse_yaml("a: \"open\nb: 1\n")), HasSubstr("not closed"));
  EXPECT_THAT(error_of(parse_yaml(std::string_view{"a: b\0", 5})), StartsWith("1:5: control character"));
  EXPECT_THAT(error_of(parse_yaml("[a]: b")), HasSubstr("a key must be text"));
}

TEST(Yaml, DeepNestingIsRefusedHoweverItIsWritten) {
  std::string aliases = "- &a0 []\n";
  for (int level = 1; level < 100; ++level) {
    aliases += "- &a" + std::to_string(level) + " [*a" + std::to_string(level - 1) + "]\n";
  }
  for (const std::string& text :
       {repeated("[", 500'000), repeated("{a: ", 100) + repeated("}", 100), repeated("- ", 100'000), aliases}) {
    EXPECT_THAT(error_of(parse_yaml(text)), HasSubstr("nesting is deeper"));
  }
  EXPECT_THAT(error_of(parse_yaml("&a [*a]")), HasSubstr("inside its own anchor"));
}

TEST(Yaml, WhiteSpaceThatOnlyLooksRightIsNamed) {
  EXPECT_EQ(error_of(parse_yaml("a:\n\t- b\n")), "2:1: not valid YAML: indent with spaces and not tabs");
  EXPECT_THAT(error_of(parse_yaml("a:\u00a0b\nc: d\n")), StartsWith("1:3: not valid YAML: this is a no-break space"));
}

TEST(Yaml, TextThatIsNotUtf8IsRefusedButSuchACommentIsNot) {
  EXPECT_THAT(error_of(parse_yaml("a: caf\xe9\n")), AllOf(StartsWith("1:4: "), HasSubstr("is not UTF-8")));
  EXPECT_EQ(error_of(parse_yaml("a: b # caf\xe9\n")), "(no error)");
}

TEST(Yaml, AnAliasBombIsRefused) {
  std::string bomb = "- &a0 x\n";
  for (int level = 1; level < 20; ++level) {
    bomb += "- &a" + std::to_string(level) + " [" + repeated("*a" + std::to_string(level - 1) + ", ", 9) + "x]\n";
  }
  EXPECT_THAT(error_of(parse_yaml(bomb)), HasSubstr("aliases expand"));
}

TEST(Yaml, AFileThatCannotBeADocumentIsNamed) {
  EXPECT_EQ(error_of(load_yaml("/dev/zero")), "/dev/zero:1:1: the file is larger than 1 MiB");
  EXPECT_EQ(error_of(load_yaml("/")), "/: cannot read it: Is a directory");
  EXPECT_EQ(as_json(repeated("#", 1'048'576)), "null");
  EXPECT_THAT(error_of(parse_yaml(repeated("#", 1'048'577))), HasSubstr("larger than 1 MiB"));
}

}  // namespace
}  // namespace weir::test
