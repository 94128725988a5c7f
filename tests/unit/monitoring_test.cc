#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <weir/unmatched.hpp>

#include "base/json.hpp"
#include "base/prometheus.hpp"
#include "runtime/mount/runtime.hpp"
#include "runtime/mount/statistics.hpp"
#include "runtime/mount/transaction.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

RC_GTEST_PROP(Activity, ALatencyIsRoundedUpByAtMostAQuarter, ()) {
  const int64_t doublings = *rc::gen::resize(100, rc::gen::inRange<int64_t>(0, 28));
  const Duration latency{*rc::gen::resize(100, rc::gen::inRange<int64_t>(128, 1000)) << doublings};
  const Duration top = Activity::top_of(Activity::bucket_of(latency));
  RC_ASSERT(latency.count() < top.count() && top.count() <= latency.count() * 5 / 4);
}

TEST(Activity, GatheringEndsByItself) {
  const auto activity = std::make_unique<Activity>();
  activity->watched_until_ns = 100;
  activity->note({}, {.calls = 1}, 1us, Instant{101ns});
  EXPECT_FALSE(activity->is_watched());
}

TEST(UnmatchedCallers, ACallerKeepsItsFirstTimeAndOnlyOldOnesMakeRoom) {
  const auto callers = std::make_unique<UnmatchedCallers>();
  const Instant start{1h};
  for (uint32_t user = 0; user < 5000; ++user) callers->note({.user = user}, start);
  EXPECT_EQ(callers->note({.user = 0}, start + 1s), start);
  EXPECT_EQ(callers->note({.job = "late"}, start + 1s), std::nullopt);
  EXPECT_EQ(callers->note({.job = "late"}, start + 2min), start + 2min);
}

TEST(Prometheus, ALabelStaysOneValue) {
  metrics::Writer writer;
  writer.family("x_total", metrics::Writer::Type::counter, "Help.");
  writer.sample({{"a", "q\"\n"}, {"b", ""}}, 1.5);
  EXPECT_EQ(writer.text(), "# HELP x_total Help.\n# TYPE x_total counter\nx_total{a=\"q\\\"\\\\n\",b=\"\"} 1.5\n");
}

class Watching : public testing::Test {
 protected:
  Watching() {
    must(runtime->mount(must(plan_stack(must(parse_json(R"({"mount":"fs::/data","modules":[
      {"type":"classifier","rules":[{"channel":"jobs","per":"job"}]},
      {"type":"token_bucket","channels":{"jobs/named":{"rate":"1M"}}},{"type":"passthrough"}]})"))))));
    stack = must(runtime->stack({}, "fs::/data"));
  }

  ChannelCounters& counters_of(const std::string& job) {
    const StackView& view = stack->view();
    return view.counters(view.channel_for(stack->plan().channels.at("jobs"), Per::job, {.job = job}));
  }

  TemporaryDirectory directory;
  std::unique_ptr<Runtime> runtime = must(Runtime::create(directory.path(), Runtime::Scope::daemon));
  LiveStack* stack = nullptr;
  Instant start{1h};
};

TEST_F(Watching, IdleMadeChannelsAreFreedIntoTheirParentAndBusyOrNamedOnesStay) {
  for (int job = 0; job < 600; ++job) counters_of(std::to_string(job)).sync_calls = 1;
  stack->reclaim_channels(start);
  for (Duration time = 1s; time <= 70s; time += 1s) {
    ++counters_of("7").sync_calls;
    runtime->poll({start + time});
  }
  std::vector<std::string> names;
  for (const auto& [name, channel] : all_channels(stack->mounted())) names.push_back(name);
  EXPECT_THAT(names, ElementsAre("default", "jobs", "jobs/7", "jobs/named"));
  EXPECT_EQ(totals_of(stack->view(), stack->plan().channels.at("jobs")).sync_ops, 599U);
  EXPECT_EQ(counters_of("8").sync_calls, 0U);
  runtime->poll({start + 71s});
  EXPECT_EQ(runtime->due(), Due{});
}

TEST_F(Watching, UnderAnOverlayChannelsAreFreedOnlyWhenTheControllerLooks) {
  Transaction order{{start}};
  must(order.edit(*stack, {}))->settings().overlay = Overlay{"controller", start + 1h};
  must(order.commit());
  for (int job = 0; job < 1000; ++job) counters_of(std::to_string(job)).sync_calls = 1;
  stack->reclaim_channels(start);
  for (Duration time = 1s; time <= 10s; time += 1s) runtime->poll({start + time});
  EXPECT_GT(all_channels(stack->mounted()).size(), 1000U);
  stack->reclaim_channels(start + 10s);
  EXPECT_LT(all_channels(stack->mounted()).size(), 4U);
}

TEST_F(Watching, AQueuesLengthIsItsWaitingOverTheTimeThatPassed) {
  const Settings settings{.queue_sizes = {{"jobs/named", 2}}};
  const auto backlogs_at = [&](Duration time) {
    return to_json(stack->watch().backlogs(stack->mounted(), settings, start + time));
  };
  EXPECT_EQ(backlogs_at(0s), "[]");
  counters_of("named").wait_ns += Duration{6s}.count();
  EXPECT_EQ(backlogs_at(2s), R"([{"channel":"jobs/named","waiting":3.0,"queue_size":2}])");
  EXPECT_EQ(backlogs_at(4s), "[]");
}

}  // namespace
}  // namespace weir::test
