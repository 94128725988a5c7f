#include <weir/options.hpp>

#include "base/json.hpp"
#include "base/yaml.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

struct Sample {
  uint32_t depth = 2;
  ByteRate rate;
  bool create = true;
  std::vector<std::string> names;
  static constexpr auto fields =
      std::tuple{field("depth", &Sample::depth, ""), required_field("rate", &Sample::rate, ""),
                 field("create", &Sample::create, ""), field("names", &Sample::names, "")};
};

class Options : public testing::Test {
 protected:
  Result<Sample> read(const char* yaml) { return Codec<Sample>::read(must(parse_yaml(yaml)), warnings); }
  Warnings warnings;
};

TEST_F(Options, AreWrittenWithTheirDefaultsInOneSpelling) {
  EXPECT_EQ(to_json(Codec<Sample>::write(must(read("{names: a, rate: 1024k, create: no}")))),
            R"({"depth":2,"rate":"1MiB/s","create":false,"names":["a"]})");
}

TEST_F(Options, AQuotedNumberIsANumber) { EXPECT_EQ(must(read("{rate: 1M, depth: '8'}")).depth, 8U); }

TEST_F(Options, AnErrorHasThePlaceAndTheKey) {
  EXPECT_THAT(error_of(read("rate: 1M\ndepth: 4294967296")), StartsWith("2:8: depth: "));
  EXPECT_THAT(error_of(read("rate: 1M\ndepth: 1.5")), HasSubstr("not a whole number"));
  EXPECT_EQ(error_of(read("rate:\n\ndepth: 1")), "1:1: rate: expected a rate such as 50MiB/s, but found nothing");
  EXPECT_EQ(error_of(read("rate: 1M\ndetph: 1")), R"(2:1: unknown key "detph"; did you mean "depth"?)");
  EXPECT_EQ(error_of(read("depth: 1")), R"(1:1: missing key "rate")");
  EXPECT_THAT(error_of(read("{rate:1M}")), HasSubstr("space after the colon"));
}

TEST_F(Options, ARateThatRsyncWouldReadAsKibibytesGetsAWarning) {
  EXPECT_EQ(must(read("rate: 5000")).rate.per_second, 5000);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_THAT(warnings.front().text(), AllOf(StartsWith("1:7: "), HasSubstr("rsync")));
}

TEST(Value, MapsAreEqualInAnyOrderAndListsAreNot) {
  EXPECT_EQ(Value::map({{"a", 1}, {"b", "2"}}), Value::map({{"b", 2}, {"a", 1}}));
  EXPECT_NE(Value::map({{"a", 1}}), Value::map({{"b", 1}}));
  EXPECT_NE(Value::list({1, 2}), Value::list({2, 1}));
  EXPECT_NE(Value{}, Value{""});
}

}  // namespace
}  // namespace weir::test
