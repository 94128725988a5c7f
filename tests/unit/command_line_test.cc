#include "tools/weir/command_line.hpp"

#include "tests/unit/support.hpp"
#include "tools/weir/table.hpp"

namespace weir::test {
namespace {

using cli::Operand;

Result<cli::Arguments> parse(Operand::Count count, const std::vector<std::string>& words) {
  const cli::Command command{
      .name = "try",
      .summary = "",
      .example = "",
      .options = {{"--limit", "RATE", ""}, {"--path", "DIR", "", true}, {"--strict", nullptr, ""}},
      .operands = {{"CMD", "", count}},
      .run = nullptr,
  };
  return parse_command_line(command, words);
}

TEST(CommandLine, AnotherProgramsArgumentsPassUntouched) {
  const auto given = must(parse(Operand::Count::rest, {"--strict", "ls", "--limit", "--help", "--", "", "[a,b]"}));
  EXPECT_THAT(given.values("CMD"), ElementsAre("ls", "--limit", "--help", "--", "", "[a,b]"));
  EXPECT_TRUE(given.has("--strict"));
  EXPECT_FALSE(given.has("--limit"));
  EXPECT_THAT(must(parse(Operand::Count::rest, {"--", "--strict"})).values("CMD"), ElementsAre("--strict"));
}

TEST(CommandLine, AValueMayLookLikeAnything) {
  const auto given = must(parse(Operand::Count::optional, {"--path", "-1", "--path=", "--path", "[a,b]", "--path=a=b",
                                                           "--path", "--strict", "--path", "-", "--path", "%%"}));
  EXPECT_THAT(given.values("--path"), ElementsAre("-1", "", "[a,b]", "a=b", "--strict", "-", "%%"));
}

TEST(CommandLine, OptionsMayFollowAnOrdinaryOperand) {
  const auto given = must(parse(Operand::Count::one, {"file", "--limit", "5M"}));
  EXPECT_EQ(given.value("CMD"), "file");
  EXPECT_EQ(given.value("--limit"), "5M");
}

TEST(CommandLine, WrongUsageSaysWhatIsWrong) {
  const auto refusal_of = [](const std::vector<std::string>& words) {
    return error_of(parse(Operand::Count::one, words));
  };
  EXPECT_EQ(refusal_of({"--limt=1", "a"}), R"(unknown option "--limt"; did you mean "--limit"?)");
  EXPECT_EQ(refusal_of({"--limit", "--", "a"}), "--limit needs its RATE");
  EXPECT_EQ(refusal_of({"--limit=1", "--limit=2", "a"}), "--limit may be given only once");
  EXPECT_EQ(refusal_of({"--strict=no", "a"}), "--strict takes no value");
  EXPECT_EQ(refusal_of({}), "CMD is missing");
  EXPECT_EQ(refusal_of({"a", "b"}), R"(unexpected argument "b")");
}

TEST(Table, AlignsFiguresRightAndKeepsEachRowOnItsLine) {
  cli::Table table{1};
  table.add({"é", "100"});
  table.add({"a\nb", "2"});
  EXPECT_EQ(table.text(), "é     100\na\\nb    2\n");
}

}  // namespace
}  // namespace weir::test
