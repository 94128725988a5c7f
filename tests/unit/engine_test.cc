// Queues, grants, changes and coroutines, under a virtual clock.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <fstream>
#include <random>
#include <weir/task.hpp>

#include "runtime/queues/orchestrator.hpp"
#include "tests/unit/queued_rig.hpp"

namespace weir::test {
namespace {

const std::string slow_disk = "{type: sim_disk, size: 1MiB, bandwidth: unlimited, latency: 1ms}";
const std::string one_at_a_time = "{type: priority, depth: 1}, {type: passthrough}";

/// Writes everything twice, inverting the second copy, and keeps a count in the device's last byte.
struct Mirror {
  static constexpr auto name = "test_mirror";
  static constexpr auto takes = Kind::block;
  static constexpr uint64_t half = 8192;

  Task<Result<>> start(Executor& given) {
    executor = &given;
    const int64_t result = co_await Next{given}.read(given.device().size.count - 1, starts);
    if (result < 0) co_return fail("cannot read the count");
    starts[0] = std::byte(int(starts[0]) + 1);
    co_return Result<>{};
  }
  Task<> stop() { co_await Next{*executor}.write(executor->device().size.count - 1, starts); }

  Verdict submit(Request& request, Context& /*context*/) const {
    return request.op == Op::write ? serve(*executor, request, write_twice(request)) : forward();
  }

  Task<int64_t> write_twice(Request& request) const {
    const Next next{*executor, &request};
    if (const int64_t result = co_await next.write(request.offset, request.data); result < 0) co_return result;
    co_await next.compute([&] { std::ranges::for_each(request.data, [](std::byte& byte) { byte = ~byte; }); });
    co_await next.block([] {});
    co_await next.sleep_until(executor->now() + 5ms);
    co_return co_await next.write(request.offset + half, request.data);
  }

  Executor* executor = nullptr;
  std::array<std::byte, 1> starts{};
};

constexpr ModuleType mirror_type = detail::type_of<Mirror>();
[[gnu::used, gnu::section("weir_types")]] const ModuleType* const mirror_entry = &mirror_type;

/// Passes a copy of its request where the executor needs the request itself. The operation chooses where.
struct Copier {
  static constexpr auto name = "test_copier";
  static constexpr auto takes = Kind::block;

  Result<> start(Executor& given) {
    executor = &given;
    return {};
  }
  Verdict submit(Request& request, Context& context) {
    Request& copy = context.scratch<Scratch>() = request;
    if (request.op == Op::read) executor->send(request, {.cause = &copy});
    if (request.op == Op::write) executor->compute(work_to_do, &copy);
    if (request.op == Op::sync) executor->release(copy, forward());
    return hold();
  }

  using Scratch = Request;
  Executor* executor = nullptr;
  OffloadedWork work_to_do;
};

constexpr ModuleType copier_type = detail::type_of<Copier>();
[[gnu::used, gnu::section("weir_types")]] const ModuleType* const copier_entry = &copier_type;

int byte_at(QueuedRig& rig, uint64_t offset) {
  auto& client = rig.connect();
  client.send(Op::read, 0, 1_B, offset);
  rig.run_for(10ms);
  return client.results() == std::vector<int64_t>{1} ? int(client.buffers()[0]) : -1;
}

TEST(Coroutine, IssuesRequestsComputesAndSleeps) {
  QueuedRig rig{"{type: test_mirror}, " + slow_disk};
  const Duration start = rig.now() - Instant{1h};
  auto& client = rig.connect();
  client.buffers()[0] = std::byte{0x0f};
  client.send(Op::write, 0, 1_B, 3);
  rig.run_for(20ms);
  ASSERT_THAT(client.results(), ElementsAre(1));
  EXPECT_EQ(client.ended[0].at - start, 7ms);
  EXPECT_EQ(byte_at(rig, 3), 0x0f);
  EXPECT_EQ(byte_at(rig, 3 + Mirror::half), 0xf0);
}

TEST(Coroutine, AModuleMayDoIoAsItStartsAndStops) {
  QueuedRig rig{slow_disk};
  for (int round = 0; round < 3; ++round) {
    must(rig.change("{type: test_mirror}, " + slow_disk));
    must(rig.change(slow_disk));
  }
  EXPECT_EQ(byte_at(rig, (1_MiB).count - 1), 3);
  EXPECT_EQ(error_of(rig.change("{type: test_mirror}, {type: fault, error: EIO}, " + slow_disk)),
            "cannot read the count");
  EXPECT_EQ(byte_at(rig, (1_MiB).count - 1), 3);
}

TEST(Executor, AModuleThatPassesARequestOfItsOwnIsNamedAndAborts) {
  QueuedRig rig{"{id: culprit, type: test_copier}, " + slow_disk};
  const auto send = [&](Op op) {
    rig.connect().send(op, 0, 0_B);
    rig.run_for(0s);
  };
  EXPECT_DEATH(send(Op::read), "\"culprit\" passed a Request of its own as the cause of a `send`");
  EXPECT_DEATH(send(Op::write), "\"culprit\" passed a Request of its own as the cause of a `compute`");
  EXPECT_DEATH(send(Op::sync), "\"culprit\" passed a Request of its own to `release`");
}

TEST(Executor, AcceptsAsACauseEveryOneOfManyRequestsInFlight) {
  QueuedRig rig{"{type: split, size: 512}, " + slow_disk};
  auto& client = rig.connect("", 256);
  for (uint16_t slot = 0; slot < 256; ++slot) client.send(Op::read, slot, 1_KiB);
  rig.run_for(1s);
  EXPECT_EQ(client.results(), std::vector<int64_t>(256, 1024));
}

TEST(Grant, HoldsItsPlaceUntilItIsReportedAndCountsWhatMoved) {
  QueuedRig rig{one_at_a_time, "fs::/"};
  auto& first = rig.connect();
  auto& second = rig.connect();
  first.ask(4_KiB);
  second.ask(4_KiB);
  rig.run_for(100ms);
  EXPECT_EQ(first.ended.size(), 1U);
  EXPECT_THAT(second.ended, IsEmpty());
  first.report(100);
  rig.run_for(0s);
  ASSERT_EQ(second.ended.size(), 1U);
  EXPECT_TRUE(second.ended[0].is_grant);
  EXPECT_EQ(rig.totals().read_bytes, 100U);
}

TEST(Grant, AStoppedProcessStallsOthersForOneDeadlineHoweverManyCallsItHasWaiting) {
  QueuedRig rig{one_at_a_time, "fs::/"};
  auto& stopped = rig.connect("", 16);
  for (uint16_t slot = 0; slot < 16; ++slot) stopped.send({.slot = slot, .message = Message::ask});
  auto& other = rig.connect();
  other.ask(1_B);
  rig.run_for(1020ms);
  ASSERT_EQ(other.ended.size(), 1U);
  EXPECT_GE(other.ended[0].at, 1s);
  stopped.report(7);
  rig.run_for(0s);
  EXPECT_EQ(rig.totals().read_bytes, 7U);
}

TEST(Grant, ANestedAskDoesNotWaitForAPlace) {
  QueuedRig rig{one_at_a_time, "fs::/"};
  rig.connect().ask(1_B);
  auto& handler = rig.connect();
  handler.ask(1_B, Message::nested_ask);
  rig.run_for(0s);
  EXPECT_EQ(handler.ended.size(), 1U);
}

TEST(Queue, ClosingItFreesItsPlacesAndCancelsWhatWaits) {
  QueuedRig rig{"{type: split, size: 512}, {type: priority, depth: 1}, " + slow_disk};
  auto& dead = rig.flood("", Op::write, 512_KiB, 4);
  rig.run_for(10ms);
  dead.queue->close(QueueState::dropped);
  auto& other = rig.flood("", Op::read, 512_B);
  rig.run_for(10ms);
  EXPECT_GE(other.ended.size(), 9U);
  EXPECT_TRUE(dead.queue->retire());
}

TEST(Queue, IsRecoveredWhereverTheRuntimeDiedAndEachRequestEndsOnce) {
  for (int answered = 0; answered <= 4; ++answered) {
    for (const bool died_within_answer : {false, true}) {
      QueuedRig before{slow_disk};
      auto& client = before.connect("", 8);
      for (uint16_t slot = 0; slot < 4; ++slot) client.send(Op::read, slot, Bytes{slot + 1U});
      before.run_for(answered * 1ms);
      client.send(Op::read, 4, 5_B);

      QueuedRig after{slow_disk};
      auto& same = after.connect("", 8);
      std::ranges::copy(client.memory, same.memory.begin());
      for (; same.end.has_answer();) same.ended.push_back({0, false, same.end.pop().result, {}});
      if (died_within_answer && answered > 0) {
        --same.end.rings().header->completed;
        same.end.rings().records[answered - 1].number = answered;
      }
      same.queue->recover();
      after.run_for(1s);
      EXPECT_THAT(same.results(), ElementsAre(1, 2, 3, 4, 5)) << answered << ' ' << died_within_answer;
    }
  }
}

/// Under AddressSanitizer the rings and buffers are a heap block, so any step outside them is caught.
RC_GTEST_PROP(Queue, GarbageInItsRingsHarmsNobodyElse, (uint64_t seed, bool is_block)) {
  const std::string front =
      "{type: classifier, rules: [{match: {path: '*a*', context: '*'}, channel: x, per: job}]}, "
      "{type: token_bucket, channels: {x: {rate: 1MiB/s}}}, {type: split, size: 512}, {type: wfq, depth: 4}, ";
  QueuedRig rig{front + (is_block ? "{type: ram, size: 1MiB}" : "{type: passthrough}"), is_block ? "blk::/d" : "fs::/"};
  std::mt19937_64 random{seed};
  // Mostly small numbers, or nearly all would be refused at the first check.
  const auto number = [&] { return random() >> (random() % 8 == 0 ? random() % 64 : 50 + random() % 14); };
  for (int clients = 0; clients < 3; ++clients) {
    auto& hostile = rig.connect("", 8, 8_KiB);
    const auto bytes = std::as_writable_bytes(std::span{hostile.memory});
    for (int round = 0; round < 40 && hostile.queue->is_open(); ++round) {
      hostile.send({number(), number(), number(), number(), uint32_t(number()), uint32_t(number()), uint16_t(number()),
                    uint16_t(number() % 50), uint8_t(number()), uint8_t(number()),
                    uint16_t(random() % 33 == 0 ? number() : round % 8), uint16_t(number()), Message(random() % 7),
                    Op(random() % 2 == 0 ? random() % 3 : number())});
      for (uint64_t count = random() % 4; count-- > 0;) bytes[random() % 2048] = std::byte(random());
      rig.run_for(random() % 4 == 0 ? 2s : 0s);
    }
    hostile.queue->close(QueueState::dropped);
    rig.run_for(0s);
    RC_ASSERT(hostile.queue->retire());
  }
  auto& honest = rig.connect("", 4);
  for (uint16_t slot = 0; slot < 4; ++slot) {
    honest.send({.size = 9, .slot = slot, .message = is_block ? Message::request : Message::ask});
  }
  rig.run_for(0s);
  RC_ASSERT(honest.results() == std::vector<int64_t>(4, is_block ? 9 : 0));
}

RC_GTEST_PROP(Change, LosesNoRequestRepeatsNoneAndKeepsTheDriver, ()) {
  const std::vector<std::string> fronts{
      "", "{type: priority, depth: 1}, ", "{type: split, size: 1KiB}, {type: wfq, depth: 2}, ",
      "{type: token_bucket, rate: 1MiB/s, burst: 1KiB}, {type: blk_switch, depth: 1}, ",
      "{type: priority, depth: 2}, {type: token_bucket, rate: paused}, "};
  QueuedRig rig{slow_disk};
  auto& client = rig.connect("", 64);
  std::ranges::fill(client.buffers(), std::byte{7});
  for (uint16_t slot = 0; slot < 32; ++slot) {
    client.send(Op::write, slot, 16_KiB, slot * (16_KiB).count);
    if (slot % 4 != 0) continue;
    rig.run_for(*rc::gen::inRange(0, 20) * 1ms);
    RC_ASSERT(rig.change(*rc::gen::elementOf(fronts) + slow_disk).has_value());
  }
  RC_ASSERT(rig.change(slow_disk).has_value());
  rig.run_for(1s);
  RC_ASSERT(client.results() == std::vector<int64_t>(32, 16384));
  RC_ASSERT(rig.totals().write_ops == 32U);
  RC_ASSERT(byte_at(rig, 0) == 7);
}

TEST(Change, ANewRateReleasesARequestThatWaitsAtAPause) {
  QueuedRig rig{"{type: split, size: 512}, {type: token_bucket, rate: paused}, " + slow_disk};
  auto& client = rig.connect();
  client.send(Op::read, 0, 1_KiB);
  rig.run_for(1h);
  EXPECT_THAT(error_of(rig.change(slow_disk)), HasSubstr("did not finish within 5s, so nothing was changed"));
  must(rig.change("{type: split, size: 512}, {type: token_bucket, rate: 1GiB/s}, " + slow_disk));
  rig.run_for(3ms);
  EXPECT_THAT(client.results(), ElementsAre(1024));
}

TEST(Change, ADriverHandsItsDeviceOnAndGetsItBackIfTheNextCannotStart) {
  const TemporaryDirectory images;
  const std::string device = "device: " + (images.path() / "disk.img").string();
  QueuedRig rig{"{id: one, type: posix, size: 1MiB, " + device + "}"};
  std::ofstream{images.path() / "disk.img", std::ios::in} << "*";
  must(rig.change("{id: two, type: posix, " + device + "}"));
  EXPECT_THAT(error_of(rig.change("{type: posix, size: 2MiB, " + device + "}")),
              HasSubstr("less than the `size` asked"));
  EXPECT_EQ(byte_at(rig, 0), '*');
}

TEST(Unmount, FinishesWhatTheDriverHasAndEndsWhatWaits) {
  QueuedRig rig{"{type: priority, depth: 1}, " + slow_disk};
  auto& client = rig.connect("", 2);
  client.send(Op::read, 0, 1_B);
  client.send(Op::read, 1, 1_B);
  rig.run_for(0s);
  rig.unmount();
  client.send(Op::read, 1, 1_B);
  rig.run_for(0s);
  EXPECT_THAT(client.results(), ElementsAre(-ESHUTDOWN, 1, -ESHUTDOWN));
}

RC_GTEST_PROP(Assignment, KeepsLightQueuesFromBusyHeavyOnesAndSettles, ()) {
  const uint32_t workers = *rc::gen::inRange(2U, 9U);
  std::vector<QueueLoad> queues(*rc::gen::inRange<size_t>(1, 20));
  for (QueueLoad& queue : queues) {
    queue = {*rc::gen::inRange(1, 60) / 100.0, *rc::gen::arbitrary<bool>(), *rc::gen::inRange(0U, workers)};
  }
  const auto places = [&] {
    assign(queues, workers);
    std::vector<uint32_t> all;
    for (const QueueLoad& queue : queues) all.push_back(queue.worker);
    return all;
  };
  for (size_t round = 0; round < queues.size(); ++round) places();
  const std::vector<uint32_t> settled = places();
  RC_ASSERT(places() == settled);
  for (const QueueLoad& one : queues) {
    RC_ASSERT(one.worker < workers);
    for (const QueueLoad& other : queues) RC_ASSERT(one.is_heavy == other.is_heavy || one.worker != other.worker);
  }
}

TEST(Assignment, UsesAsFewWorkersAsTheLoadNeeds) {
  std::vector<QueueLoad> queues{{0.2, false, 0}, {0.2, false, 1}, {0.2, false, 3}};
  assign(queues, 4);
  EXPECT_THAT(queues, testing::Each(testing::Field(&QueueLoad::worker, 0)));
  queues = {{0.5, false, 0}, {0.5, false, 0}};
  assign(queues, 4);
  EXPECT_EQ(queues[0].worker + queues[1].worker, 1U);
}

}  // namespace
}  // namespace weir::test
