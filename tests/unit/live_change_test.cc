#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "base/json.hpp"
#include "runtime/control/dispatcher.hpp"
#include "runtime/mount/live_stack.hpp"
#include "runtime/mount/statistics.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

using testing::Not;

constexpr auto stack_text = R"({"mount":"fs::/data","modules":[
  {"type":"classifier","rules":[{"match":{"job":"own"},"channel":"own"}]},
  {"id":"limit","type":"token_bucket","rate":"10MiB/s","channels":{"own":{"rate":"1MiB/s"}}},
  {"type":"passthrough"}]})";

std::string request(const std::string& method, const std::string& params = "", const std::string& stack = "fs::/data") {
  return R"({"jsonrpc":"2.0","id":1,"method":")" + method + R"(","params":{"stack":")" + stack + '"' +
         (params.empty() ? "" : ",") + params + "}}";
}

std::string rule_for(const std::string& job) { return R"("match":{"job":")" + job + R"("},"queue":")" + job + '"'; }

class LiveChange : public testing::Test {
 protected:
  LiveChange() { must(runtime->mount(must(plan_stack(must(parse_json(stack_text)))))); }

  std::string answer(const std::string& line) { return dispatcher.answer(line, peer).line; }
  std::string call(const std::string& method, const std::string& params = "") {
    return answer(request(method, params));
  }
  void change(const std::string& method, const std::string& params) {
    ASSERT_THAT(call(method, params), HasSubstr("result"));
  }
  LiveStack& stack() { return *must(runtime->stack(peer, "fs::/data")); }
  Value module(size_t index) { return must(stack().in_force(Moment::now())).find("modules")->items.at(index); }
  std::string limit(const OptionPath& path) {
    Value options = module(1);
    return option_at(options, path).text;
  }
  std::vector<std::string> rule_channels() {
    Value classifier = module(0);
    std::vector<std::string> channels;
    for (const Value& rule : rules_of(classifier)) channels.push_back(text_at(rule, "channel"));
    return channels;
  }
  void pass(Duration time) { runtime->poll({Moment::now().steady + time, wall_time() + time / 1s}); }

  static std::string overlay(int term, const std::string& rate) {
    return R"("owner":"c","lease":"1m","term":)" + std::to_string(term) +
           R"(,"rules":[{"match":{"job":"*"},"channel":"jobs","per":"job"}],"limits":{"iops":50},)" +
           R"("channels":{"jobs":{"rate":"2M"},"jobs/etl":{"rate":")" + rate + R"("}})";
  }

  TemporaryDirectory directory;
  std::unique_ptr<Runtime> runtime = must(Runtime::create(directory.path(), Runtime::Scope::daemon));
  control::Dispatcher dispatcher{*runtime, "", {}, 4242};
  Peer peer{.user = ::geteuid()};
};

TEST_F(LiveChange, ANewRateKeepsTheEpochAndANewRuleDoesNot) {
  const uint32_t epoch = stack().view().shape->epoch;
  change("set", R"("module":"limit","options":{"rate":"20M","channels.own.iops":5})");
  EXPECT_EQ(limit({"rate"}), "20MiB/s");
  EXPECT_EQ(limit({"channels", "own", "rate"}), "1MiB/s");
  EXPECT_EQ(stack().view().shape->epoch, epoch);
  change("create_queue_rule", rule_for("etl"));
  EXPECT_EQ(stack().view().shape->epoch, epoch + 1);
}

TEST_F(LiveChange, ARefusedChangeLeavesTheStackAsItWas) {
  const std::string before = call("show");
  for (const char* options : {R"({"rate":"1M","read":"fast"})", R"({"rtae":null})", R"({"type":"noop"})",
                              R"({"rate.x":1})", R"({"next":"classifier"})", R"({"channels":7,"channels.a.rate":1})"}) {
    EXPECT_THAT(call("set", R"("module":"limit","options":)" + std::string{options}), HasSubstr("error")) << options;
  }
  EXPECT_THAT(call("swap", R"("module":"passthrough","type":"noop")"), HasSubstr("not a driver"));
  EXPECT_EQ(call("show"), before);
}

TEST_F(LiveChange, AChangeForAnEarlierVersionIsRefused) {
  EXPECT_THAT(call("create_queue_rule", rule_for("a") + R"(,"version":1)"), HasSubstr(R"("version":2)"));
  EXPECT_THAT(call("create_queue_rule", rule_for("b") + R"(,"version":1)"), HasSubstr("stale"));
  EXPECT_THAT(rule_channels(), ElementsAre("own", "a"));
}

TEST_F(LiveChange, ABatchAppliesWholeOrNotAtAll) {
  must(runtime->mount(must(plan_stack(must(parse_json(R"({"mount":"fs::/b","modules":[{"type":"passthrough"}]})"))))));
  const std::string good = request("create_queue_rule", rule_for("a"));
  for (const std::string& bad : {request("create_queue_rule", R"("match":{"jbo":"b"},"queue":"b")"),
                                 request("swap", R"("module":"passthrough","type":"noop")", "fs::/b"),
                                 request("nonesuch"), request("unmount", "", "fs::/b")}) {
    EXPECT_THAT(answer('[' + good + ',' + bad + ']'), Not(HasSubstr("result"))) << bad;
    EXPECT_THAT(rule_channels(), ElementsAre("own"));
  }
  EXPECT_THAT(answer('[' + good + ',' + request("create_queue_rule", rule_for("b")) + ']'), Not(HasSubstr("error")));
  EXPECT_THAT(rule_channels(), ElementsAre("own", "a", "b"));
  EXPECT_EQ(stack().settings().version, 2U);
}

TEST_F(LiveChange, RulesKeepTheirOrderWithTheDefaultLast) {
  change("create_queue_rule", R"("queue":"rest")");
  change("create_queue_rule", rule_for("a"));
  change("create_queue_rule", rule_for("b") + R"(,"position":0)");
  EXPECT_THAT(rule_channels(), ElementsAre("b", "own", "a", "rest"));
}

TEST_F(LiveChange, ARuleIsFoundHoweverItsMatchIsSpelt) {
  change("create_queue_rule", R"("match":{"op":["write","read"],"size":">=1M"},"queue":"a")");
  change("remove_queue_rule", R"("match":{"size":">=1024KiB","op":["read","write"]},"queue":"a")");
  EXPECT_THAT(rule_channels(), ElementsAre("own"));
}

TEST_F(LiveChange, ARuleExpiresAfterItsTimeToLiveAndNoTimerIsLeft) {
  EXPECT_EQ(runtime->due(), Due{});
  change("create_queue_rule", rule_for("brief") + R"(,"lease":"1m")");
  change("create_queue_rule", rule_for("renewed") + R"(,"lease":"1m")");
  change("create_queue_rule", rule_for("renewed") + R"(,"lease":"10m")");
  change("create_queue_rule", rule_for("own") + R"(,"lease":"1m")");
  pass(5min);
  EXPECT_THAT(rule_channels(), ElementsAre("own", "renewed"));
  pass(15min);
  EXPECT_THAT(rule_channels(), ElementsAre("own"));
  EXPECT_EQ(runtime->due(), Due{});
}

TEST_F(LiveChange, AnOverlayReplacesTheLimitsUntilItExpires) {
  change("set_overlay", overlay(1, "3M"));
  EXPECT_THAT(rule_channels(), ElementsAre("jobs", "own"));
  EXPECT_EQ(limit({"rate"}), "");
  EXPECT_EQ(limit({"channels", "own", "rate"}), "");
  EXPECT_THAT(call("collect"), HasSubstr(R"("name":"jobs/etl")"));
  change("set", R"("module":"limit","options":{"rate":"7M"})");
  EXPECT_EQ(limit({"rate"}), "");
  pass(2min);
  EXPECT_THAT(rule_channels(), ElementsAre("own"));
  EXPECT_EQ(limit({"rate"}), "7MiB/s");
}

TEST_F(LiveChange, AnOverlayWithNewRatesMakesNoEpochAndNoVersion) {
  change("set_overlay", overlay(1, "3M"));
  const uint32_t epoch = stack().view().shape->epoch;
  for (int rate = 1; rate < 20; ++rate) change("set_overlay", overlay(1, std::to_string(rate) + "M"));
  EXPECT_EQ(stack().view().shape->epoch, epoch);
  EXPECT_EQ(stack().settings().version, 1U);
}

TEST_F(LiveChange, ADeposedControllerIsRefusedEvenAfterItsOverlayExpires) {
  change("set_overlay", overlay(5, "3M"));
  EXPECT_THAT(call("clear_overlay", R"("owner":"c","term":4)"), HasSubstr("stale term"));
  EXPECT_THAT(call("clear_overlay", R"("owner":"other","term":5)"), HasSubstr(R"("cleared":false)"));
  EXPECT_THAT(call("clear_overlay", R"("owner":"c","term":5)"), HasSubstr(R"("cleared":true)"));
  EXPECT_THAT(call("set_overlay", overlay(4, "3M")), HasSubstr("stale term"));
  EXPECT_EQ(limit({"rate"}), "10MiB/s");
}

TEST_F(LiveChange, ANamedChannelCannotCollideWithAMadeOne) {
  change("create_queue_rule", R"("match":{"op":"read"},"queue":"bulk","per":"user")");
  EXPECT_THAT(call("create_queue_rule", rule_for("bulk/alice")), HasSubstr("a `per` rule makes names like it"));
  change("create_queue_rule", rule_for("own/alice"));
}

TEST_F(LiveChange, ARateSetByHandHoldsUntilTheTimetablesNextSlot) {
  change("set", R"("module":"limit","options":{"rate":"00:00 5M"})");
  change("set", R"("module":"limit","options":{"rate":"9M"})");
  EXPECT_EQ(limit({"rate"}), "9M");
  pass(26h);
  EXPECT_EQ(limit({"rate"}), "5MiB/s");
}

TEST_F(LiveChange, TheAdminGroupMayChangeAndOthersMayNot) {
  peer = {.user = ::geteuid() + 1, .group = 1};
  for (const control::Method& method : control::methods()) {
    if (method.access < control::Access::owner) continue;
    EXPECT_THAT(call(std::string{method.name}), HasSubstr("only the daemon's user")) << method.name;
  }
  peer.other_groups = {4242};
  change("create_queue_rule", rule_for("a"));
}

RC_GTEST_FIXTURE_PROP(LiveChange, RulesComeAndGoAsInAListAndChannelsThatStayKeepTheirCounts, ()) {
  std::vector<std::string> model{"own"};
  stack().view().counters(stack().plan().channels.at("own")).sync_calls = 7;
  for (const int step : *rc::gen::resize(12, rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 10)))) {
    const std::string job = "job" + std::to_string(step / 2);
    const bool is_known = std::ranges::count(model, job) > 0;
    call(step % 2 == 0 ? "create_queue_rule" : "remove_queue_rule", rule_for(job));
    if (step % 2 != 0) std::erase(model, job);
    if (step % 2 == 0 && !is_known) {
      model.push_back(job);
      RC_ASSERT(stack().view().counters(stack().plan().channels.at(job)).sync_calls++ == 0U);
    }
    RC_ASSERT(rule_channels() == model);
  }
  RC_ASSERT(totals_of(stack().view(), stack().plan().channels.at("own")).sync_ops == 7U);
}

}  // namespace
}  // namespace weir::test
