#include <weir/text.hpp>

#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

TEST(Printable, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("a\x1b[2J\nb"), R"(a\x1b[2J\nb)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)");
}

TEST(Printable, KeepsUtf8AndEscapesWhatIsNot) {
  EXPECT_EQ(printable("größe 日本 🌊"), "größe 日本 🌊");
  EXPECT_EQ(printable("\xff \xc0\xaf \xed\xa0\x80 \xe6\x97"), R"(\xff \xc0\xaf \xed\xa0\x80 \xe6\x97)");
}

TEST(InQuotes, ShortensALongTextBetweenCharacters) {
  std::string text;
  for (int count = 0; count < 1000; ++count) text += "日";
  EXPECT_THAT(in_quotes(text), testing::EndsWith("日...\""));
  EXPECT_LT(in_quotes(text).size(), 300U);
}

TEST(Suggestion, NamesTheClosestWordOrElseAll) {
  const std::vector<std::string> known{"rate", "read", "token_bucket"};
  EXPECT_EQ(suggestion("raet", known), R"(; did you mean "rate"?)");
  EXPECT_EQ(suggestion("READ", known), R"(; did you mean "read"?)");
  EXPECT_EQ(suggestion("token", known), R"(; did you mean "token_bucket"?)");
  EXPECT_EQ(suggestion("zebra", known), "; known: rate, read, token_bucket");
}

TEST(Error, LeavesOutThePartsOfItsPlaceThatAreNotKnown) {
  EXPECT_EQ((Error{"bad", Fault::failed, {7, 11}, "a.yaml"}.text()), "a.yaml:7:11: bad");
  EXPECT_EQ((Error{"bad", Fault::failed, {}, "a\n.yaml"}.text()), R"(a\n.yaml: bad)");
  EXPECT_EQ(Error{"bad"}.text(), "bad");
}

}  // namespace
}  // namespace weir::test
