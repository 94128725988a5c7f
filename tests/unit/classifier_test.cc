#include "labmods/classifier/classifier.hpp"

#include <fnmatch.h>
#include <rapidcheck.h>

#include <weir/glob.hpp>
#include <weir/harness.hpp>

#include "simulation.hpp"

namespace weir::test {
namespace {

std::string made_of(const std::vector<std::string>& parts, int least, int most) {
  std::string text;
  for (int count = *rc::gen::inRange(least, most + 1); count > 0; --count) text += *rc::gen::elementOf(parts);
  return text;
}

TEST(Glob, AgreesWithTheCLibrary) {
  EXPECT_TRUE(rc::check([] {
    const std::string pattern = made_of({"a", "b", "/", "*a", "*/", "b*b", "?", "[ab]", "[!a]", "[a-c]", "\\?"}, 0, 4);
    for (int trial = 0; trial < 20; ++trial) {
      const std::string text = made_of({"a", "b", "c", "/", "?"}, 0, 6);
      RC_ASSERT(glob_matches_text(pattern, text) == (::fnmatch(pattern.c_str(), text.c_str(), 0) == 0));
      RC_ASSERT(glob_matches_path(pattern, text) == (::fnmatch(pattern.c_str(), text.c_str(), FNM_PATHNAME) == 0));
    }
  }));
}

TEST(Glob, TwoStarsCrossDirectories) {
  EXPECT_TRUE(glob_matches_path("/a/**", "/a/b/c"));
  EXPECT_TRUE(glob_matches_path("/a/**/c", "/a/c"));
  EXPECT_TRUE(glob_matches_path("/a/**/*.log", "/a/b/c/d.log"));
  EXPECT_FALSE(glob_matches_path("/a/**/c", "/a/bc"));
  EXPECT_FALSE(glob_matches_path("/a/*", "/a/b/c"));
}

TEST(Glob, ManyStarsDoNotTakeExponentialTime) {
  std::string pattern;
  for (int star = 0; star < 40; ++star) pattern += "**a*a";
  EXPECT_FALSE(glob_matches_path(pattern + "b", std::string(4000, 'a')));
}

TEST(Classifier, TheIndexFindsTheFirstRuleThatMatches) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::string> patterns(*rc::gen::inRange<size_t>(1, 20));
    Value rules = Value::list();
    for (std::string& pattern : patterns) {
      pattern = made_of({"a", "b", "ab", "*", "?"}, 1, 3);
      rules.items.push_back(Value::map(
          {{"match", Value::map({{"job", pattern}})}, {"channel", "c" + std::to_string(rules.items.size())}}));
    }
    Harness<labmods::Classifier> classifier{Value::map({{"rules", rules}})};
    const std::string job = made_of({"a", "b"}, 1, 4);
    classifier.caller.job = job;
    Request request = classifier.request(Op::read);
    classifier.submit(request);
    const auto first =
        std::ranges::find_if(patterns, [&](auto& each) { return ::fnmatch(each.c_str(), job.c_str(), 0) == 0; });
    const std::string expected = first == patterns.end() ? "default" : "c" + std::to_string(first - patterns.begin());
    RC_ASSERT(uint32_t(request.channel) == uint32_t(classifier.channel(expected)));
  }));
}

TEST(Classifier, ALeaseIsNotHonouredForASizeThatAnotherRuleTakes) {
  Simulation stack{"{type: classifier, rules: [{match: {size: '>=64KiB'}, channel: large}]}"};
  stack.start([](Simulation::Client& self) {
    for (int round = 0; round < 50; ++round) {
      for (const Bytes size : {4_KiB, 64_KiB - 1_B, 4_KiB, 64_KiB, 128_KiB}) self.call(Op::read, size);
    }
  });
  stack.run_for(1s);
  EXPECT_EQ(stack.totals().read_ops, 150);
  EXPECT_EQ(stack.totals("large").read_bytes, 50 * (192_KiB).count);
}

}  // namespace
}  // namespace weir::test
