// The modules of queued stacks, under a virtual clock.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "tests/unit/queued_rig.hpp"

namespace weir::test {
namespace {

const std::string by_job =
    "{type: classifier, rules: [{match: {job: a}, channel: a}, {match: {job: b}, channel: b}]}, ";
/// Any request takes a millisecond.
const std::string slow_disk = ", {type: sim_disk, size: 64MiB, bandwidth: unlimited, latency: 1ms}";

Duration longest_gap(const QueuedRig::Client& client) {
  Duration longest{};
  for (Duration last{}; const QueuedRig::Ended& ended : client.ended) {
    longest = std::max(longest, ended.at - std::exchange(last, ended.at));
  }
  return longest;
}

double ratio(const QueuedRig::Client& left, const QueuedRig::Client& right) {
  return static_cast<double>(left.ended.size()) / static_cast<double>(right.ended.size());
}

TEST(SimDisk, ServesOneRequestAtATimeInItsLatencyAndItsSizeOverTheBandwidth) {
  QueuedRig rig{"{type: sim_disk, size: 4MiB, bandwidth: 100MiB/s, latency: 100us}"};
  auto& client = rig.connect("", 2, 1_MiB);
  client.send(Op::write, 0, 1_MiB);
  client.send(Op::read, 1, 0_B);
  rig.run_for(1s);
  ASSERT_THAT(client.results(), ElementsAre(1 << 20, 0));
  EXPECT_EQ(client.ended[0].at, 10100us);
  EXPECT_EQ(client.ended[1].at, 10200us);
}

TEST(Ram, RefusesWhatLiesOutsideItOrMakesNoSense) {
  QueuedRig rig{"{type: ram, size: 8KiB}"};
  auto& client = rig.connect("", 8);
  client.send(Op::write, 0, 4_KiB, 4097);
  client.send(Op::read, 1, 4_KiB, UINT64_MAX - 100);
  client.send(Op::mkdir, 2, 0_B);
  client.send(Op::read, 3, 1_MiB);
  client.send(Op::write, 4, 4_KiB, 4096);
  rig.run_for(0s);
  EXPECT_THAT(client.results(), ElementsAre(-ENOSPC, -EINVAL, -EOPNOTSUPP, -EFAULT, 4096));
}

RC_GTEST_PROP(Split, LeavesADeviceAsTheWholeRequestsWould, ()) {
  constexpr size_t size = 300'000;
  QueuedRig rig{"{type: split, size: " + std::to_string(512 * *rc::gen::inRange(1, 200)) +
                "}, {type: priority, depth: 3}, {type: ram, size: 300000}"};
  auto& client = rig.connect("", 1, Bytes{size});
  std::string model(size, '\0');
  for (const char letter : {'a', 'b', 'c'}) {
    const size_t offset = *rc::gen::inRange<size_t>(0, size);
    const size_t length = *rc::gen::inRange<size_t>(0, size - offset);
    const bool discards = *rc::gen::inRange(0, 4) == 0;
    std::memset(client.buffers().data(), letter, length);
    model.replace(offset, length, length, discards ? '\0' : letter);
    client.send(discards ? Op::discard : Op::write, 0, Bytes{length}, offset);
    rig.run_for(0s);
    RC_ASSERT(client.ended.back().result == (discards ? 0 : static_cast<int64_t>(length)));
  }
  client.send(Op::read, 0, Bytes{size});
  rig.run_for(0s);
  RC_ASSERT(std::memcmp(client.buffers().data(), model.data(), size) == 0);
}

TEST(Split, ReportsTheErrorOfAnyPart) {
  QueuedRig rig{"{type: split, size: 4KiB}, {type: fault, error: ENOSPC, after: 2}, {type: ram, size: 1MiB}"};
  auto& client = rig.connect();
  client.send(Op::write, 0, 16_KiB);
  rig.run_for(0s);
  EXPECT_THAT(client.results(), ElementsAre(-ENOSPC));
}

TEST(Priority, ASmallReadWaitsForOnePartOfALargeWriteAndNotForAllOfIt) {
  const auto worst_read = [](const std::string& modules) {
    QueuedRig rig{by_job + modules + "{type: sim_disk, size: 64MiB, bandwidth: 128MiB/s, latency: 0s}"};
    rig.flood("b", Op::write, 16_MiB);
    auto& reader = rig.flood("a", Op::read, 4_KiB);
    rig.run_for(500ms);
    return longest_gap(reader);
  };
  EXPECT_GE(worst_read(""), 125ms);
  // A part takes 977 µs, and the read 31.
  EXPECT_LT(worst_read("{type: split, size: 128KiB}, {type: priority, depth: 1, channels: {a: {priority: high}}}, "),
            1010us);
}

TEST(Priority, ALowPriorityIsServedOnceInEachMaxWait) {
  QueuedRig rig{by_job + "{type: priority, depth: 1, max_wait: 50ms, channels: {b: {priority: low}}}" + slow_disk};
  auto& busy = rig.flood("a", Op::read, 4_KiB, 8);
  auto& starved = rig.flood("b", Op::read, 4_KiB, 8);
  rig.run_for(1010ms);
  EXPECT_EQ(starved.ended.size(), 20U);
  EXPECT_EQ(busy.ended.size(), 990U);
}

TEST(Priority, LetsNoMoreThanItsDepthBeOutstandingAndANewDepthActsAtOnce) {
  const std::string disk = ", {type: fault, delay: 10ms}, {type: ram, size: 1MiB}";
  QueuedRig rig{"{type: priority, depth: 3}" + disk};
  auto& client = rig.flood("", Op::read, 4_KiB, 16);
  rig.run_for(100ms);
  EXPECT_EQ(client.ended.size(), 30U);
  must(rig.change("{type: priority, depth: 8}" + disk));
  rig.run_for(100ms);
  EXPECT_EQ(client.ended.size(), 110U);
}

RC_GTEST_PROP(Wfq, SharesByWeightWhetherOrNotAChannelKeepsRequestsWaiting, ()) {
  const int weight = *rc::gen::inRange(1, 9);
  const auto depth = *rc::gen::element(1U, 4U);
  QueuedRig rig{by_job + "{type: wfq, depth: 1, channels: {a: {weight: " + std::to_string(weight) + "}}}" + slow_disk};
  auto& heavy = rig.flood("a", Op::read, 4_KiB, depth);
  auto& light = rig.flood("b", Op::read, 4_KiB, depth);
  rig.run_for(20ms * (weight + 1));
  RC_ASSERT(std::abs(static_cast<int>(light.ended.size()) - 20) <= 1);
  RC_ASSERT(std::abs(static_cast<int>(heavy.ended.size()) - 20 * weight) <= 1);
}

TEST(Wfq, ChargesByTheCostModel) {
  QueuedRig rig{by_job +
                "{type: wfq, depth: 1, cost: {read: {call: 1ms, bandwidth: unlimited}, write: {call: 1ms, bandwidth: "
                "1000KiB/s}}}" +
                slow_disk};
  auto& reader = rig.flood("a", Op::read, 4_KiB, 4);
  auto& writer = rig.flood("b", Op::write, 4_KiB, 4);
  rig.run_for(1200ms);
  EXPECT_NEAR(ratio(reader, writer), 5, 0.05);
}

TEST(Wfq, AnIdleChannelBanksNothing) {
  QueuedRig rig{by_job + "{type: wfq, depth: 1}" + slow_disk};
  auto& early = rig.flood("a", Op::read, 4_KiB, 4);
  rig.run_for(1s);
  early.ended.clear();
  auto& late = rig.flood("b", Op::read, 4_KiB, 4);
  rig.run_for(100ms);
  EXPECT_NEAR(ratio(early, late), 1, 0.15);
}

TEST(BlkSwitch, SteersASmallReaderOffTheQueueOfALargeWriter) {
  const auto worst_read = [](const std::string& scheduler) {
    QueuedRig rig{"{type: " + scheduler +
                  "}, {type: sim_disk, size: 64MiB, queues: 2, bandwidth: 1GiB/s, latency: 100us}"};
    auto& writer = rig.flood("", Op::write, 4_MiB);
    auto& reader = rig.flood("", Op::read, 4_KiB);
    rig.run_for(50ms);
    EXPECT_GE(writer.ended.size(), 12U);
    return longest_gap(reader);
  };
  EXPECT_GT(worst_read("noop"), 4ms);
  EXPECT_LT(worst_read("blk_switch"), 105us);
}

TEST(Fault, FailsTheChosenShareOfTheChosenOps) {
  QueuedRig rig{"{type: fault, error: EIO, op: write, probability: 0.25}" + slow_disk};
  auto& reader = rig.flood("", Op::read, 4_KiB);
  auto& writer = rig.flood("", Op::write, 4_KiB);
  rig.run_for(3s);
  EXPECT_THAT(reader.results(), testing::Each(4096));
  const auto failed = static_cast<double>(std::ranges::count(writer.results(), -EIO));
  EXPECT_NEAR(failed / static_cast<double>(writer.ended.size()), 0.25, 0.03);
}

TEST(QueuedLimit, RequestsLargerThanTheBurstPassLimitsInSeriesAtTheSlowerRate) {
  QueuedRig rig{
      "{id: one, type: token_bucket, rate: 10MiB/s}, {id: two, type: token_bucket, rate: 8MiB/s}, {type: ram, size: "
      "4MiB}"};
  auto& large = rig.flood("", Op::write, 4_MiB);
  rig.run_for(5s);
  EXPECT_EQ(large.ended.size(), 10U);
  EXPECT_EQ(rig.totals().write_bytes, (40_MiB).count);
  EXPECT_EQ(rig.totals().write_ops, 10U);
  EXPECT_GT(rig.totals().waited, 4900ms);
}

TEST(QueuedLimit, ASmallReaderKeepsMovingBesideAHugeRequest) {
  QueuedRig rig{"{type: token_bucket, rate: 1MiB/s}, {type: ram, size: 16MiB}"};
  rig.flood("", Op::write, 16_MiB);
  auto& reader = rig.flood("", Op::read, 4_KiB);
  rig.run_for(2s);
  EXPECT_LT(longest_gap(reader), 30ms);
}

TEST(QueuedOptions, BadOnesAreRefusedWithTheirPlace) {
  QueuedRig rig{"{type: ram, size: 1MiB}"};
  const auto error = [&](const std::string& module) { return error_of(rig.change(module + slow_disk)); };
  EXPECT_EQ(error("{type: priority, depth: 0}"), "1:76: a depth is at least 1");
  EXPECT_THAT(error("{type: wfq, channels: {default: {weight: 0}}}"), HasSubstr("a weight runs from"));
  EXPECT_THAT(error("{type: split, size: 1000}"), HasSubstr("a multiple of 512 B"));
  EXPECT_THAT(error("{type: fault, probability: 2}"), HasSubstr("from 0 to 1"));
  EXPECT_THAT(error_of(rig.change("{type: disk, device: disk.img}")), HasSubstr("needs an absolute path"));
}

}  // namespace
}  // namespace weir::test
