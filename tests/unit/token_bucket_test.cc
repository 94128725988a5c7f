#include "labmods/token_bucket/token_bucket.hpp"

#include <rapidcheck.h>

#include <weir/harness.hpp>

#include "simulation.hpp"

namespace weir::test {
namespace {

using Client = Simulation::Client;

double mebibytes(Bytes bytes) { return static_cast<double>(bytes.count) / (1U << 20U); }
double seconds(Duration time) { return std::chrono::duration<double>{time}.count(); }

const std::string by_job =
    "{type: classifier, rules: [{match: {job: a}, channel: a}, {match: {job: b}, channel: b}]}, ";

TEST(TokenBucket, IdleTimeEarnsNoMoreThanTheBurst) {
  Harness<labmods::TokenBucket> bucket{Value::map({{"rate", "10MiB/s"}, {"burst", "1MiB"}})};
  EXPECT_EQ(bucket.time_to_pass(bucket.request(Op::write, 1_MiB)), 0s);
  bucket.advance(24h * 365);
  EXPECT_NEAR(seconds(bucket.time_to_pass(bucket.request(Op::write, 11_MiB))), 1, 1e-5);
}

TEST(TokenBucket, TheDefaultBurstIsFiftyMilliseconds) {
  EXPECT_NEAR(seconds(Simulation{"{type: token_bucket, rate: 10M}"}.time_to(Op::read, 10_MiB)), 0.95, 1e-5);
}

TEST(TokenBucket, EachMeterCountsItsOwnCalls) {
  Simulation stack{"{type: token_bucket, write: 1M, meta: 100}"};
  EXPECT_EQ(stack.time_to(Op::read, 1_GiB), 0s);
  const Client& writer = stack.repeat(Op::write, 4_KiB);
  const Client& lister = stack.repeat(Op::stat, 0_B);
  stack.run_for(2s);
  EXPECT_NEAR(mebibytes(writer.bytes), 2.05, 0.005);
  EXPECT_EQ(lister.calls, 205);
}

TEST(TokenBucket, ACostModelChargesTheDevicesTime) {
  Simulation stack{
      "{type: token_bucket, rate: 100M, cost: {read: {call: 1ms, bandwidth: 100M}, write: {bandwidth: 25M}}}"};
  EXPECT_NEAR(seconds(stack.time_to(Op::write, 50_MiB)), 1.95, 0.001);
  const Client& reader = stack.repeat(Op::read, 1_B);
  stack.run_for(1s);
  EXPECT_NEAR(static_cast<double>(reader.calls), 1050, 1);
}

TEST(TokenBucket, HalfACallASecondIsNeverStuck) {
  Simulation stack{"{type: token_bucket, iops: 0.5}"};
  const Client& client = stack.repeat(Op::sync, 0_B);
  stack.run_for(101s);
  EXPECT_EQ(client.calls, 51);
}

TEST(TokenBucket, LimitsInSeriesDoNotAddTheirWaits) {
  Simulation stack{"{type: token_bucket, rate: 10M, write: 10M}, {id: second, type: token_bucket, rate: 10M}"};
  EXPECT_NEAR(seconds(stack.time_to(Op::write, 30_MiB)), 2.95, 0.001);
}

TEST(TokenBucket, AShortReadCostsWhatItMoved) {
  Simulation stack{"{type: token_bucket, rate: 1M}"};
  const Client& client = stack.start([](Client& self) {
    for (;;) self.call(Op::read, 4_KiB, 1_KiB);
  });
  stack.run_for(2s);
  EXPECT_NEAR(mebibytes(client.bytes), 2.05, 0.01);
  EXPECT_EQ(stack.totals().read_bytes, client.bytes.count);
  EXPECT_EQ(stack.totals().read_ops, client.calls);
}

TEST(TokenBucket, OversleepingDoesNotLowerTheRate) {
  Simulation stack{"{type: token_bucket, rate: 10M}"};
  Client& client = stack.repeat(Op::read, 4_KiB);
  client.oversleep = 20ms;
  stack.run_for(5s);
  EXPECT_NEAR(mebibytes(client.bytes), 50.4, 0.2);
}

TEST(TokenBucket, IdleThreadsTogetherBankNoMoreThanTheBurst) {
  Simulation stack{"{type: token_bucket, rate: 10M, burst: 1M}"};
  for (int thread = 0; thread < 100; ++thread) {
    stack.start([thread](Client& self) {
      self.rest(10ms * thread);
      self.call(Op::read, 1_B);
      self.rest(20s - 10ms * thread);
      for (;;) self.call(Op::read, 4_KiB);
    });
  }
  stack.run_for(20s);
  EXPECT_NEAR(mebibytes(Bytes{stack.totals().read_bytes}), 0.9, 0.1 + 1e-4);
}

TEST(TokenBucket, ASmallReaderKeepsMovingBesideAHugeCall) {
  Simulation stack{"{type: token_bucket, rate: 10M}"};
  stack.repeat(Op::write, 256_MiB);
  const Client& reader = stack.repeat(Op::read, 4_KiB);
  stack.run_for(3s);
  EXPECT_GT(reader.calls, 250);
}

TEST(TokenBucket, AClientThatDiesLeavesOneInstalmentOfDebt) {
  Simulation stack{"{type: token_bucket, rate: 10M}"};
  Client& writer = stack.repeat(Op::write, 256_MiB);
  stack.run_for(1s);
  writer.is_stopped = true;
  EXPECT_LT(stack.time_to(Op::read, 4_KiB), 11ms);
}

TEST(TokenBucket, ARaisedRateReachesThoseWhoWait) {
  for (const std::string before : {"1KiB/s", "paused"}) {
    Simulation stack{"{type: token_bucket, rate: " + before + "}"};
    for (int writer = 0; writer < 20; ++writer) stack.start([](Client& self) { self.call(Op::write, 32_KiB); });
    stack.run_for(1s);
    EXPECT_EQ(stack.totals().write_ops, 0);
    stack.change("{type: token_bucket, rate: 100M}");
    stack.run_for(10ms);
    EXPECT_EQ(stack.totals().write_ops, 20) << before;
  }
}

TEST(TokenBucket, ALoweredRateVoidsLeases) {
  Simulation stack{"{type: token_bucket, rate: 1T}"};
  const Client& client = stack.start([](Client& self) {
    for (int call = 0; call < 100; ++call) self.call(Op::read, 4_KiB);
    self.rest(1s);
    for (;;) self.call(Op::read, 4_KiB);
  });
  stack.run_for(500ms);
  stack.change("{type: token_bucket, rate: paused}");
  stack.run_for(5s);
  EXPECT_EQ(client.calls, 100);
}

TEST(TokenBucket, ChannelsShareAFullRateEquallyWhateverTheirThreadsAndSizes) {
  Simulation stack{by_job + "{type: token_bucket, rate: 20M}"};
  for (int thread = 0; thread < 6; ++thread) stack.repeat(Op::read, 128_KiB, "a");
  const Client& lone = stack.repeat(Op::read, 16_KiB, "b");
  stack.run_for(4s);
  EXPECT_NEAR(mebibytes(lone.bytes), 40, 1);
}

TEST(TokenBucket, AChannelOfOneThreadWithLargeCallsGetsItsShareToo) {
  Simulation stack{by_job + "{type: token_bucket, rate: 20M}"};
  for (int thread = 0; thread < 6; ++thread) stack.repeat(Op::read, 4_KiB, "a");
  const Client& lone = stack.repeat(Op::read, 192_KiB, "b");
  stack.run_for(2s);
  EXPECT_NEAR(mebibytes(lone.bytes), 20, 1);
}

TEST(TokenBucket, AChannelCappedUnderAnEqualShareStillGetsItsCap) {
  Simulation stack{by_job + "{type: token_bucket, rate: 20M, channels: {b: {rate: 8M}}}"};
  for (int thread = 0; thread < 6; ++thread) stack.repeat(Op::read, 1_MiB, "a");
  const Client& capped = stack.repeat(Op::read, 64_KiB, "b");
  stack.run_for(4s);
  EXPECT_NEAR(mebibytes(capped.bytes), 32, 0.5);
}

TEST(TokenBucket, EachMadeChannelHasItsOwnCopyOfTheLimit) {
  Simulation stack{
      "{type: classifier, rules: [{channel: c, per: job}]}, {type: token_bucket, channels: {c: {rate: 1M}}}"};
  stack.repeat(Op::read, 16_KiB, "x");
  stack.repeat(Op::read, 16_KiB, "y");
  stack.run_for(3s);
  for (const char* channel : {"c/x", "c/y"})
    EXPECT_NEAR(mebibytes(Bytes{stack.totals(channel).read_bytes}), 3.05, 0.02);
}

TEST(TokenBucket, AnyRateIsTrueAndEqualClientsShareItEqually) {
  EXPECT_TRUE(rc::check([] {
    const uint64_t rate = *rc::gen::resize(100, rc::gen::inRange<uint64_t>(1000, 1ULL << *rc::gen::inRange(11, 31)));
    const Bytes size{rate / *rc::gen::inRange<uint64_t>(100, 200)};
    const int count = *rc::gen::inRange(1, 4);
    Simulation stack{"{type: token_bucket, rate: " + std::to_string(rate) + "B/s}"};
    for (int client = 1; client < count; ++client) stack.repeat(Op::write, size);
    const Client& last = stack.repeat(Op::write, size);
    stack.run_for(100ms);
    const uint64_t before = stack.totals().write_bytes;
    const uint64_t calls_before = last.calls;
    stack.run_for(200ms);
    const auto moved = static_cast<double>(stack.totals().write_bytes - before);
    const auto call = static_cast<double>(size.count);
    RC_ASSERT(std::abs(moved - 0.2 * static_cast<double>(rate)) <= call * count);
    RC_ASSERT(std::abs(static_cast<double>(last.calls - calls_before) - moved / call / count) <= 2);
  }));
}

}  // namespace
}  // namespace weir::test
