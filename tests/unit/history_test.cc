#include <gtest/gtest.h>
#include <poll.h>

#include "base/fields.hpp"
#include "base/json.hpp"
#include "base/prometheus.hpp"
#include "runtime/control/history_report.hpp"
#include "runtime/mount/runtime.hpp"
#include "runtime/mount/sampler.hpp"
#include "runtime/mount/transaction.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

using testing::Pair;
using Amounts = std::map<std::string, uint64_t>;

/// By "channel program".
Amounts amounts_in(const History& history, counter::Index index, Instant since = {}, Instant until = Instant::max()) {
  Amounts amounts;
  history.each_row(since, until, [&](const History::Row& row) {
    if (row.usage[index] != 0) amounts[row.consumer->channel + ' ' + row.consumer->program] += row.usage[index];
  });
  return amounts;
}

class Recording : public testing::Test {
 protected:
  void read(const std::string& program, uint64_t bytes, Duration second) {
    history.add({{{stack, "c", 0, "", program}, {{bytes}}}}, start + second, start + second + 1s);
  }
  Amounts between(Duration since, Duration until) {
    return amounts_in(history, counter::read_bytes, start + since, start + until);
  }
  Result<Value> report(Duration until, std::optional<Duration> step = {}) {
    return control::history_report(history, {.since = start, .until = start + until, .step = step, .unix_epoch = start})
        .and_then(parse_json);
  }

  std::shared_ptr<RecordedStack> stack = std::make_shared<RecordedStack>(RecordedStack{"fs::/data", {}});
  Instant start{1000h};
  History history{start};
};

TEST_F(Recording, OlderTrafficIsCoarserAndABurstKeepsItsSecond) {
  for (Duration time = 0s; time < 4h; time += 1s) {
    read("steady", 1, time);
    if (time == 100s) read("burst", 500, time);
  }
  EXPECT_THAT(between(0s, 4h), ElementsAre(Pair("c burst", 500), Pair("c steady", 4 * 3600)));
  EXPECT_THAT(between(4h - 10min + 1ms, 4h - 10min + 2ms), ElementsAre(Pair("c steady", 1)));
  EXPECT_THAT(between(2h + 1s, 2h + 2s), ElementsAre(Pair("c steady", 10)));
  EXPECT_THAT(between(102s, 103s), ElementsAre(Pair("c steady", 299)));
  EXPECT_EQ(between(100s, 101s).at("c burst"), 500U);
  EXPECT_EQ(history.complete_since(), start);
}

TEST_F(Recording, AfterAWeekTrafficIsDroppedAndTheReportSaysSo) {
  read("old", 1, 10s);
  read("new", 2, 6 * 24h);
  EXPECT_TRUE(flag_at(must(report(1h)), "is_complete"));
  read("new", 2, 8 * 24h);
  EXPECT_THAT(between(0s, 9 * 24h), ElementsAre(Pair("c new", 4)));
  EXPECT_FALSE(flag_at(must(report(1h)), "is_complete"));
  EXPECT_EQ(number_at(must(report(1h)), "recorded_since"), 11);
}

TEST_F(Recording, TheSmallestOfManyConsumersAreSummed) {
  Consumption many;
  for (uint64_t bytes = 1; bytes <= 300; ++bytes) many[{stack, "c", 0, "", std::to_string(bytes)}] = {{bytes}};
  history.add(many, start, start + 1s);
  const Amounts amounts = between(0s, 1s);
  EXPECT_EQ(amounts.size(), 257U);
  EXPECT_EQ(amounts.at(" "), 44U * 45 / 2);
  EXPECT_EQ(amounts.at("c 45"), 45U);
}

TEST_F(Recording, EverNewNamesCostTheOldestTrafficAndNotMoreMemory) {
  for (Duration time = 0s; time < 3000s; time += 10s) {
    Consumption many;
    for (uint32_t user = 0; user < 250; ++user) many[{stack, "c", user, std::to_string(time / 1s), "p"}] = {{1}};
    history.add(many, start + time, start + time + 1s);
    ASSERT_LE(history.bytes_used(), size_t{16} << 20U);
  }
  EXPECT_GT(history.complete_since(), start);
  EXPECT_THAT(between(2000s, 3000s), ElementsAre(Pair("c p", 100 * 250)));
  EXPECT_THAT(error_of(report(1h)), HasSubstr("over 20000 rows"));
}

TEST_F(Recording, StepsDivideTheWindowAndEmptyOnesAreLeftOut) {
  for (const Duration second : {0s, 59s, 180s}) read("p", 10, second);
  const Value answer = must(report(200s, 1min));
  std::vector<std::array<double, 3>> steps;
  for (const Value& step : items_at(answer, "steps")) {
    const Value& channel = items_at(items_at(step, "stacks").at(0), "channels").at(0);
    steps.push_back({number_at(step, "since"), number_at(step, "until"), number_at(channel, "read_bytes")});
  }
  EXPECT_THAT(steps, ElementsAre(ElementsAre(0, 60, 20), ElementsAre(180, 200, 10)));
}

class Sampling : public testing::Test {
 protected:
  Sampling() {
    must(runtime->mount(must(plan_stack(must(parse_json(R"({"mount":"fs::/data","modules":[
      {"type":"classifier","rules":[{"channel":"jobs","per":"job"}]},{"type":"passthrough"}]})"))))));
    stack = must(runtime->stack({}, "fs::/data"));
    runtime->poll({now});
  }

  [[nodiscard]] const StackView& view() const { return stack->view(); }
  void tick() { runtime->poll({now += 1s}); }
  Amounts amounts(counter::Index index = counter::read_bytes) {
    return amounts_in(runtime->sampler()->history(now), index);
  }

  /// As a door does for a call that runs the modules, and then takes a lease.
  void call(const Caller& caller, Op op = Op::read, Cost lease = {}, CounterShard* shard = nullptr) {
    Request request{.op = op, .caller = &caller};
    request.result = op == Op::read ? 10 : 0;
    view().count(request, 1);
    wake_if_asleep(view().header().is_runtime_asleep);
    if (lease.calls > 0) view().note_lease(request, lease, shard);
  }

  /// One call, in the channel of that job, or with none in `jobs`.
  void time_call(const std::string& job, Duration latency) {
    Request request;
    request.options_channel = stack->plan().channels.at("jobs");
    request.channel = view().channel_for(request.options_channel, Per::job, {.job = job});
    view().header().activity.note(request, {.calls = 1}, latency, now);
  }
  static Amounts calls_in(const Value& latencies) {
    Amounts calls;
    for (const Value& each : latencies.items) {
      for (const Value& bucket : items_at(each, "buckets"))
        calls[text_at(each, "channel")] += std::stoull(bucket.items.at(1).text);
    }
    return calls;
  }
  void lay_overlay(Overlay overlay) {
    Transaction order{{now}};
    must(order.edit(*stack, {}))->settings().overlay = std::move(overlay);
    must(order.commit());
  }

  TemporaryDirectory directory;
  std::unique_ptr<Runtime> runtime = must(Runtime::create(directory.path(), Runtime::Scope::daemon));
  LiveStack* stack = nullptr;
  Instant now = Moment::now().steady + 1h;
};

TEST_F(Sampling, OnlyTrafficKeepsTheRuntimeAwakeAndACallEndsItsSleep) {
  EXPECT_EQ(runtime->due(), Due{});
  now += 10min;
  call({.program = "cp"});
  pollfd event{runtime->wake_event().get(), POLLIN, 0};
  ASSERT_EQ(::poll(&event, 1, 15'000), 1);
  const Instant began = Sampler::history_time(now);
  runtime->poll({now});
  EXPECT_LE(runtime->due().steady, now + 1s);
  tick();
  tick();
  EXPECT_EQ(runtime->due(), Due{});
  const History& history = runtime->sampler()->history(now += 1h);
  EXPECT_THAT(amounts_in(history, counter::read_bytes, began, began + 1s), ElementsAre(Pair("default cp", 10)));
  EXPECT_THAT(amounts_in(history, counter::read_bytes, {}, began - 1s), IsEmpty());
  EXPECT_THAT(amounts_in(history, counter::read_bytes, began + 2s), IsEmpty());
}

TEST_F(Sampling, TrafficThatWakesNobodyIsFoundLaterWithNoCaller) {
  view().counters(default_channel).common.moved[0].bytes += 77;
  EXPECT_THAT(amounts(), ElementsAre(Pair("default ", 77)));
}

TEST_F(Sampling, AShardCountsForEachOfItsOwnersInTurn) {
  CounterShard& shard = view().shards(default_channel)[3];
  for (const auto& [program, bytes] : {std::pair{"cc", 1000U}, {"ld", 200U}, {"cc", 30U}}) {
    call({.program = program}, Op::read, {1_MiB, 4}, &shard);
    shard.moved[0].bytes += bytes;
  }
  EXPECT_THAT(amounts(), ElementsAre(Pair("default cc", 1050), Pair("default ld", 210)));
}

TEST_F(Sampling, AnIdleCallerIsNotBlamedForTheNextOwnerOfItsShard) {
  CounterShard& shard = view().shards(default_channel)[3];
  call({.program = "cc"}, Op::read, {1_MiB, 4}, &shard);
  shard.moved[0].bytes += 1000;
  for (int second = 0; second < 3; ++second) tick();
  shard.moved[0].bytes += 77;
  call({.program = "cc"});
  EXPECT_THAT(amounts(), ElementsAre(Pair("default ", 77), Pair("default cc", 1020)));
}

TEST_F(Sampling, WhatIsSpentWithNoShardIsDividedByTheLeases) {
  call({.program = "find"}, Op::stat, {.calls = 300});
  call({.program = "ls"}, Op::stat, {.calls = 100});
  call({.program = "rm"}, Op::unlink);
  view().counters(default_channel).metadata_calls += 200;
  EXPECT_THAT(amounts(counter::meta_ops),
              ElementsAre(Pair("default find", 151), Pair("default ls", 51), Pair("default rm", 1)));
}

TEST_F(Sampling, ACallersWrongCountTakesNothingFromTheOthersAndIsForgotten) {
  const Caller wrong{.program = "wrong"};
  view().usage_of({.caller = &wrong})->counts[counter::read_bytes] += uint64_t{1} << 40U;
  for (int second = 0; second < 3; ++second) {
    call({.program = "right"});
    tick();
  }
  view().counters(default_channel).common.moved[0].bytes += 77;
  EXPECT_THAT(amounts(), ElementsAre(Pair("default ", 77), Pair("default right", 30)));
}

TEST_F(Sampling, IdleCallersMakeRoomAndThoseWithoutRoomAreStillCounted) {
  for (int program = 0; program < 1000; ++program) call({.program = std::to_string(program)});
  for (int second = 0; second < 3; ++second) tick();
  call({.program = "late"});
  uint64_t total = 0;
  for (const auto& [name, bytes] : amounts()) total += bytes;
  EXPECT_EQ(total, 10'010U);
  EXPECT_EQ(amounts().at("default late"), 10U);
}

TEST_F(Sampling, AFreedChannelsCountsAreNoTrafficOfItsParent) {
  const auto counters_of = [&](int job) -> ChannelCounters& {
    return view().counters(
        view().channel_for(stack->plan().channels.at("jobs"), Per::job, {.job = std::to_string(job)}));
  };
  for (int job = 0; job < 600; ++job) counters_of(job).sync_calls = job == 7 ? 5 : 0;
  stack->reclaim_channels(now);
  stack->reclaim_channels(now += 2min);
  ASSERT_EQ(counters_of(7).sync_calls, 0U);
  counters_of(7).sync_calls = 6;
  EXPECT_THAT(amounts(counter::sync_ops), ElementsAre(Pair("jobs/7 ", 11)));
}

TEST_F(Sampling, AHistogramGrowsThroughIdlenessAndWatchersAndHasItsMadeChannels) {
  runtime->sampler()->keep_histograms();
  time_call("a", 3ms);
  stack->watch().activity(stack->mounted(), now);
  now += 1h;
  time_call("b", 1min);
  stack->watch().activity(stack->mounted(), now);
  const Value histograms = stack->watch().histograms(stack->mounted(), now);
  EXPECT_THAT(calls_in(histograms), ElementsAre(Pair("default", 0), Pair("jobs", 2)));
  EXPECT_THAT(to_json(histograms.items.at(1)), AllOf(HasSubstr("[2097152,0],[4194304,1]"), HasSubstr("[null,1]")));
  EXPECT_NEAR(number_at(histograms.items.at(1), "sum_seconds"), 60, 60 * 0.125);
}

TEST_F(Sampling, ManyChannelsTakeTurnsAndShareABoundedNumberOfHistograms) {
  Value rules = Value::list();
  for (int job = 0; job < 90; ++job) {
    rules.items.push_back(
        Value::map({{"channel", "c" + std::to_string(job)}, {"match", Value::map({{"pid", job + 1}})}}));
  }
  lay_overlay({.owner = "controller", .ends = now + 1h, .rules = rules});
  runtime->sampler()->keep_histograms();
  for (int job = 0; job < 90; ++job) {
    if (job == 48) stack->watch().collect_latencies(stack->mounted(), now);
    Request request;
    request.channel = request.options_channel = stack->plan().channels.at("c" + std::to_string(job));
    view().header().activity.note(request, {.calls = 1}, 1ms, now);
  }
  const Amounts calls = calls_in(stack->watch().histograms(stack->mounted(), now));
  EXPECT_EQ(calls.size(), 65U);
  EXPECT_EQ(calls.at(""), 90U - 64);
}

TEST_F(Sampling, ATimedChannelHasAPlaceHoweverManyOthersAreBusy) {
  const auto crowd = [&] {
    for (int job = 0; job < 48; ++job) time_call(std::to_string(job), 1ms);
  };
  const auto look = [&] { return calls_in(field_of(stack->watch().activity(stack->mounted(), now), "latencies")); };
  look();
  crowd();
  look();
  crowd();
  lay_overlay({.owner = "controller", .ends = now + 1h, .timed = {"jobs"}});
  look();
  for (uint64_t round = 1; round <= 20; ++round) {
    crowd();
    time_call("", 1ms);
    now += 700ms;
    // One of the 48 finds no place of its own.
    EXPECT_EQ(look()["jobs"], 2 * round);
  }
}

TEST(Prometheus, AHistogramsBucketsAreCumulative) {
  metrics::Writer writer;
  writer.family("x", metrics::Writer::Type::histogram, "Help.");
  writer.histogram({{"a", "b"}}, {{{0.5, 2}, {std::numeric_limits<double>::infinity(), 1}}}, 4.5);
  EXPECT_EQ(writer.text(),
            "# HELP x Help.\n# TYPE x histogram\nx_bucket{a=\"b\",le=\"0.5\"} 2\nx_bucket{a=\"b\",le=\"+Inf\"} 3\n"
            "x_sum{a=\"b\"} 4.5\nx_count{a=\"b\"} 3\n");
}

}  // namespace
}  // namespace weir::test
