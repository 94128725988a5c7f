// An overlay on a real stack under a virtual clock: its end with no runtime, its newcomers, and its counters.
#include "simulation.hpp"

namespace weir::test {
namespace {

using Client = Simulation::Client;

double mebibytes(Bytes bytes) { return static_cast<double>(bytes.count) / (1U << 20U); }

/// The MiB that each client moves in the next `time`.
std::vector<double> moved_in(Duration time, Simulation& stack, const std::vector<const Client*>& clients) {
  std::vector<double> moved;
  moved.reserve(clients.size());
  for (const Client* client : clients) moved.push_back(-mebibytes(client->bytes));
  stack.run_for(time);
  for (size_t index = 0; index < clients.size(); ++index) moved[index] += mebibytes(clients[index]->bytes);
  return moved;
}

/// The margin is for a burst.
auto are_near(const std::vector<double>& amounts) { return testing::Pointwise(testing::DoubleNear(0.6), amounts); }

std::vector<std::string> channels_of(Simulation& stack) {
  std::vector<std::string> names;
  for (const auto& [name, channel] : all_channels(stack.stack().mounted())) names.push_back(name);
  return names;
}

const std::string own_file = R"(
  {type: classifier, rules: [{match: {job: a}, channel: a}, {channel: own, per: job}]},
  {id: limit, type: token_bucket, rate: 10M, channels: {a: {rate: 1M}, own: {rate: 2M}, own/c: {rate: 3M}}})";

std::string all_at(const std::string& rate) {
  return "{rules: [{channel: all}], limits: {}, channels: {all: {rate: " + rate + "}}}";
}

TEST(Fallback, WaitingThreadsGoOnUnderTheFilesRulesAndLimitsWhenTheOverlayExpires) {
  for (const char* rate : {"paused", "1B/s"}) {
    Simulation stack{own_file};
    stack.set_overlay(1010ms, all_at(rate));
    std::vector<const Client*> clients;
    for (const char* job : {"a", "b", "c"}) clients.push_back(&stack.repeat(Op::read, 4_KiB, job));
    EXPECT_THAT(moved_in(1009ms, stack, clients), ElementsAre(0, 0, 0));
    EXPECT_THAT(moved_in(2ms, stack, clients), testing::Each(testing::Gt(0)));
    EXPECT_THAT(moved_in(4s, stack, clients), are_near({4, 8, 12}));
    EXPECT_EQ(stack.totals("own/b").read_bytes, clients[1]->bytes.count);
  }
}

TEST(Fallback, TheFilesTopRateHoldsAgain) {
  Simulation stack{"{type: classifier}, {type: token_bucket, rate: 5M}"};
  stack.set_overlay(1s, all_at("100M"));
  const Client& client = stack.repeat(Op::write, 64_KiB);
  stack.run_for(1s);
  EXPECT_NEAR(mebibytes(client.bytes), 105, 1);
  EXPECT_THAT(moved_in(2s, stack, {&client}), are_near({10}));
}

TEST(Fallback, AThreadThatStartsLaterNeverSeesTheOverlay) {
  Simulation stack{own_file};
  stack.set_overlay(1s, all_at("unlimited"));
  stack.run_for(1h);
  EXPECT_THAT(moved_in(2s, stack, {&stack.repeat(Op::read, 4_KiB, "a")}), are_near({2}));
}

TEST(Fallback, ALeaseOutlastsTheOverlayByLittleAndNotAtAllOnceAnyThreadHasNoticed) {
  const auto spent_late = [](Bytes size, bool is_noticed) {
    Simulation stack{"{type: classifier}, {type: token_bucket, rate: paused}"};
    stack.set_overlay(1s, all_at("unlimited"));
    // After this many calls, a lease that could grow freely has most of 4096 calls left.
    constexpr uint64_t early_calls = 1500;
    const Client& client = stack.start([=](Client& self) {
      for (uint64_t call = 0; call < early_calls; ++call) self.call(Op::read, size);
      self.rest(3s);
      for (;;) self.call(Op::read, size);
    });
    stack.run_for(2s);
    if (is_noticed) stack.repeat(Op::read, 1_B);
    stack.run_for(2s);
    return client.calls - early_calls;
  };
  EXPECT_THAT(spent_late(1_B, false), AllOf(testing::Gt(0), testing::Le(256)));
  EXPECT_LE(spent_late(1_MiB, false), 8);
  EXPECT_EQ(spent_late(1_B, true), 0);
}

TEST(Fallback, ARuntimeThatComesBackTakesOverWithOrWithoutAnOverlay) {
  Simulation stack{own_file};
  const Client& client = stack.repeat(Op::read, 4_KiB, "a");
  for (int time = 0; time < 2; ++time) {
    stack.set_overlay(1s, all_at("5M"));
    EXPECT_THAT(moved_in(1s, stack, {&client}), are_near({5}));
    EXPECT_THAT(moved_in(2s, stack, {&client}), are_near({2}));
  }
  stack.poll();
  EXPECT_THAT(moved_in(2s, stack, {&client}), are_near({2}));
}

TEST(Fallback, AThreadThatTheFileHasPausedGoesOnWhenTheOverlayIsRenewed) {
  Simulation stack{"{type: classifier}, {type: token_bucket, rate: paused}"};
  stack.set_overlay(1s, all_at("5M"));
  const Client& client = stack.repeat(Op::read, 4_KiB);
  stack.run_for(2s);
  stack.set_overlay(1s, all_at("5M"));
  EXPECT_THAT(moved_in(1s, stack, {&client}), are_near({5}));
}

TEST(Fallback, ItFollowsChangesOfTheFileAndIsNotPlannedAgainForNewRates) {
  Simulation stack{own_file};
  stack.set_overlay(1s, all_at("5M"));
  const std::shared_ptr<const Plan> first = stack.stack().plan().fallback;
  stack.set_overlay(1s, all_at("6M"));
  EXPECT_EQ(stack.stack().plan().fallback, first);
  stack.edit([](Draft& draft) { must(draft.set("limit", Value::map({{"channels.a.rate", "4M"}}))); });
  stack.run_for(1s);
  EXPECT_THAT(moved_in(2s, stack, {&stack.repeat(Op::read, 4_KiB, "a")}), are_near({8}));
}

TEST(Fallback, ItHasTheSlotOfATimetableThatTheOverlayHides) {
  Simulation stack{"{type: classifier}, {type: token_bucket, rate: '00:00 1M, 12:00 4M'}"};
  std::tm morning{};
  ASSERT_NE(::strptime("2030-01-10 06", "%F %H", &morning), nullptr);
  stack.wall = std::mktime(&morning);
  stack.set_overlay(1s, all_at("paused"));
  stack.wall += 12h / 1s;
  stack.poll();
  stack.run_for(1s);
  EXPECT_THAT(moved_in(2s, stack, {&stack.repeat(Op::read, 4_KiB)}), are_near({8}));
}

TEST(Fallback, AMadeChannelKeepsTheFilesLimitThoughIdleOnesAreFreed) {
  Simulation stack{own_file};
  stack.set_overlay(1min, all_at("5M"));
  LiveStack& live = stack.stack();
  for (int job = 0; job < 1000; ++job) {
    std::ignore = live.view().channel_for(live.plan().channels.at("own"), Per::job, {.job = std::to_string(job)});
  }
  live.reclaim_channels(stack.now());
  live.reclaim_channels(stack.now() + 10s);
  EXPECT_THAT(channels_of(stack), ElementsAre("default", "a", "all", "own", "own/c"));
  stack.run_for(1min);
  EXPECT_THAT(moved_in(2s, stack, {&stack.repeat(Op::read, 4_KiB, "c")}), are_near({6}));
}

TEST(Fallback, CallsAreNoLongerTimedOrWrittenBack) {
  Simulation stack{own_file};
  stack.set_overlay(1s, "{timed: [a], write_back: [a]}");
  const StackView& view = stack.stack().view();
  const Request write{.op = Op::write, .options_channel = stack.stack().plan().channels.at("a")};
  const auto asked = [&] {
    return std::array{view.is_timed(write), view.writes_back(write), includes(view.needs(), Needs::durations)};
  };
  stack.repeat(Op::write, 4_KiB, "a");
  stack.run_for(900ms);
  EXPECT_THAT(asked(), testing::Each(true));
  stack.run_for(200ms);
  EXPECT_THAT(asked(), testing::Each(false));
}

/// As a controller sends it: `known` are the limits of the jobs that it has seen.
std::string per_job(const std::string& pool_rate, const std::string& known = "") {
  return "{rules: [{channel: jobs, per: job}], limits: {pooled: true}, channels: {jobs: {rate: " + pool_rate + "}, " +
         known + "}}";
}

const std::string no_limits = "{type: classifier}, {type: token_bucket}";

TEST(Newcomers, AnyNumberTogetherHaveThePoolsRateAndEachIsCounted) {
  for (const int count : {1, 40}) {
    Simulation stack{no_limits};
    stack.set_overlay(1min, per_job("10M"));
    for (int job = 0; job < count; ++job) stack.repeat(Op::read, 4_KiB, std::to_string(job));
    stack.run_for(1s);
    uint64_t total = 0;
    for (int job = 0; job < count; ++job) total += stack.totals("jobs/" + std::to_string(job)).read_bytes;
    EXPECT_NEAR(mebibytes(Bytes{total}), 10.5, 0.01) << count;
  }
}

TEST(Newcomers, OneThatWaitsMovesToItsOwnRateWithNoNewBurstAndLeavesNoDebt) {
  Simulation stack{no_limits};
  stack.set_overlay(1min, per_job("100M"));
  const Client& client = stack.repeat(Op::read, 1_MiB, "a");
  stack.run_for(1005ms);
  stack.set_overlay(1min, per_job("100M", "jobs/a: {rate: 40M}"));
  EXPECT_THAT(moved_in(1010ms, stack, {&client}), ElementsAre(40));

  Simulation crowded{"{type: classifier}, {type: token_bucket}"};
  const auto overlay = [](const std::string& known) {
    return "{rules: [{channel: jobs, per: job}], limits: {pooled: true}, channels: {jobs: {iops: 1}, " + known + "}}";
  };
  crowded.set_overlay(1h, overlay(""));
  for (int thread = 0; thread < 20; ++thread) crowded.repeat(Op::sync, 0_B, "a");
  crowded.run_for(100ms);
  crowded.set_overlay(1h, overlay("jobs/a: {iops: 1}"));
  const Client& next = crowded.repeat(Op::sync, 0_B, "b");
  crowded.run_for(1s);
  EXPECT_EQ(next.calls, 1);
}

TEST(OverlayChannels, TheirCountersOutlastTheOverlayUntilOneWithOtherRulesComes) {
  Simulation stack{no_limits};
  const auto read_once = [&] {
    stack.start([](Client& client) { client.call(Op::read, 1_KiB); }, "a");
    stack.run_for(2s);
  };
  stack.set_overlay(1s, per_job("1M"));
  read_once();
  stack.poll();
  read_once();
  stack.change("{type: classifier}, {type: token_bucket, rate: 1G}");
  stack.set_overlay(1s, "{limits: {rate: 1M}}");
  EXPECT_THAT(channels_of(stack), ElementsAre("default", "jobs", "jobs/a"));
  stack.set_overlay(1s, per_job("1M"));
  read_once();
  EXPECT_EQ(stack.totals("jobs/a").read_bytes, 2048);
  EXPECT_EQ(stack.totals().read_bytes, 1024);

  stack.set_overlay(1s, all_at("1M"));
  EXPECT_THAT(channels_of(stack), ElementsAre("default", "all"));
  EXPECT_EQ(stack.totals().read_bytes, 3072);
  stack.run_for(2s);
  stack.poll();
  stack.edit([](Draft& draft) { must(draft.remove_channel("all")); });
  EXPECT_THAT(channels_of(stack), ElementsAre("default"));
}

TEST(OverlayChannels, AKeptNameNeverAppearsTwice) {
  Simulation stack{no_limits};
  stack.set_overlay(1s, "{rules: [{match: {job: x}, channel: own/x}, {channel: jobs, per: job}]}");
  for (const char* job : {"a", "x"}) stack.start([](Client& client) { client.call(Op::read, 1_KiB); }, job);
  stack.run_for(2s);
  stack.poll();
  stack.change("{type: classifier, rules: [{match: {job: a}, channel: jobs/a}, {channel: own, per: job}]}");
  stack.time_to(Op::read, 1_KiB);
  stack.start([](Client& client) { client.call(Op::read, 1_KiB); }, "x");
  stack.run_for(1s);
  EXPECT_THAT(channels_of(stack), ElementsAre("default", "jobs", "jobs/a", "own", "own/x"));
  EXPECT_EQ(stack.totals("jobs/a").read_bytes, 1024);
}

}  // namespace
}  // namespace weir::test
