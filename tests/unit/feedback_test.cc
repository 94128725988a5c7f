// The latency law and the capacity estimator: alone, and in the controller as `weir sim` runs it.
#include <fmt/core.h>
#include <rapidcheck.h>

#include "base/fields.hpp"
#include "base/yaml.hpp"
#include "controller/policy/policy_file.hpp"
#include "controller/sim/model_cluster.hpp"
#include "controller/sim/scripted.hpp"
#include "support.hpp"

namespace weir::test {
namespace {

using namespace controller;

constexpr double mebibyte = 1U << 20U;

Result<Policies> policies_of(const std::string& share, const std::string& policies) {
  return read_policies(
      must(parse_yaml(fmt::format("shares: [{{name: s, stack: 'fs::/s', {}}}]\npolicies: [{}]", share, policies))));
}

/// A device of 200 MiB/s that takes 1 ms when it is idle.
struct Scenario {
  std::string share = "capacity: {}";
  std::string policies = "{name: db, match: {user: 1}, latency: 20ms}, {name: bulk, match: {user: 2}}";
  std::string demands = "{channel: db, rate: 1M, size: 8K, depth: 16}, {channel: bulk, size: 1M, depth: 32}";
  std::string changes{};
  double noise = 0;
  int seed = 1;

  /// MiB/s by channel, and the first channel's p99 in ms under "p99".
  [[nodiscard]] std::map<std::string, double> between(double from, double to) const {
    const std::string text =
        fmt::format("{{window: [{}, {}], noise: {}, seed: {}, device: {{rate: 200M, changes: [{}]}}, demands: [{}]}}",
                    from, to, noise, seed, changes, demands);
    Warnings warnings;
    const Outcome outcome =
        must(simulate(must(read_workload(must(parse_yaml(text)), warnings)), must(policies_of(share, policies))));
    std::map<std::string, double> figures{{"p99", outcome.channels.front().latencies.p99() * 1000}};
    for (const Outcome::Channel& channel : outcome.channels)
      figures[channel.name] = channel.bytes / (to - from) / mebibyte;
    return figures;
  }
};

const std::string halves_for_ten_seconds = "{at: 10, rate: 100M}, {at: 20, rate: 200M}";

TEST(Latencies, AQuantileIsTheLeastLatencyThatEnoughCallsAreWithin) {
  Latencies latencies;
  latencies.add(0.001, 991);
  latencies.add(0.5, 9);
  EXPECT_NEAR(latencies.p99(), 0.001, 0.00005);
  latencies.add(0.25, 2);
  EXPECT_EQ(latencies.p99(), 0.25);
  EXPECT_EQ(latencies.calls_above(0.1), 11);
}

TEST(LatencyLaw, WhateverItSeesItsRateIsAFigureBetweenTheFloorAndTwiceTheMostUsed) {
  EXPECT_TRUE(rc::check([](const std::vector<std::tuple<uint8_t, uint16_t, uint32_t>>& steps) {
    constexpr double floor = 1000;
    LatencyLaw law{floor};
    double most = floor;
    for (const auto& [calls, microseconds, used] : steps) {
      Latencies latencies;
      latencies.add(microseconds / 1e6, calls);
      most = std::max(most, 2.0 * used);
      const double rate = law.step({0.02, floor, 0.25}, 0.025, latencies, used);
      RC_ASSERT(rate >= floor && rate <= most);
    }
  }));
}

TEST(LatencyLaw, ADelayThatStaysAtTheFloorButIsWithinTheTargetDoesNotHoldTheRateDown) {
  LatencyLaw law{1e6};
  double rate = 1e6;
  for (int step = 0; step < 2000; ++step) {
    Latencies latencies;
    latencies.add(step < 20 ? 0.001 : 0.015);
    rate = law.step({0.02, 1e6, 0.25}, 0.025, latencies, std::min(rate, 1e8));
  }
  EXPECT_GE(rate, 1e8);
}

TEST(LatencyLaw, AWaitForOneRequestOnASlowDeviceIsNotTakenForAQueue) {
  constexpr double speed = 20 * mebibyte;
  constexpr double request = 128 << 10;
  LatencyLaw law{mebibyte};
  double rate = mebibyte;
  double sum = 0;
  for (int step = 0; step < 2000; ++step) {
    const double busy = std::min(rate / speed, 1.0);
    Latencies latencies;
    latencies.add(0.0005, 1 - busy);
    latencies.add(busy < 1 ? request / speed : 0.025, busy);
    rate = law.step({0.03, mebibyte, 0.15, request}, 0.025, latencies, busy * speed);
    sum += busy;
  }
  EXPECT_GE(sum / 2000, 0.8);
}

TEST(Latency, InSteadyStateTheTargetHoldsAndTheDeviceIsUsed) {
  auto held = Scenario{}.between(5, 35);
  EXPECT_LE(held["p99"], 20);
  EXPECT_GE(held["bulk"], 170);
  EXPECT_GE(Scenario{.policies = "{name: db, match: {user: 1}}, {name: bulk}"}.between(5, 10)["p99"], 100);
}

TEST(Latency, TheTargetHoldsTwoSecondsAfterTheSpeedHalvesAndTheRateReturnsWithinFive) {
  const Scenario scenario{.changes = halves_for_ten_seconds};
  auto slow = scenario.between(12, 20);
  EXPECT_LE(slow["p99"], 20);
  EXPECT_GE(slow["bulk"], 80);
  EXPECT_GE(scenario.between(24, 25)["bulk"], 160);
}

TEST(Latency, TheTargetHoldsOnANoisyDevice) {
  for (const int seed : {1, 2, 3}) {
    auto held = Scenario{.noise = 0.3, .seed = seed}.between(5, 65);
    EXPECT_LE(held["p99"], 20) << seed;
    EXPECT_GE(held["bulk"], 140) << seed;
  }
}

TEST(Latency, TheTargetHoldsOverManyNodesWhoseUsersShareTheRest) {
  Scenario scenario{.policies = "{name: db, match: {user: 1}, latency: 20ms}, {name: users, per: user}",
                    .demands = "{channel: db, rate: 1M, size: 8K, depth: 16}"};
  for (int node = 0; node < 40; ++node)
    scenario.demands += fmt::format(", {{channel: users/{}, node: n{}}}", node % 4, node);
  auto held = scenario.between(5, 20);
  EXPECT_LE(held["p99"], 20);
  for (const char* user : {"users/0", "users/1", "users/2", "users/3"}) EXPECT_NEAR(held[user], 45, 5) << user;
}

TEST(Latency, ATargetThatCannotHoldLeavesTheOthersTheirMinimumsAndTheFloor) {
  Scenario scenario{
      .share = "capacity: 200M, floor: 2M",
      .policies =
          "{name: db, match: {user: 1}, latency: 100us}, {name: bulk, match: {user: 2}, min: 50M}, {name: rest}"};
  scenario.demands += ", {channel: rest}";
  auto held = scenario.between(5, 10);
  EXPECT_THAT(held["bulk"], testing::DoubleNear(50.5, 0.5));
  EXPECT_THAT(held["rest"], testing::DoubleNear(1.5, 0.6));
}

TEST(Latency, ASiblingIsSlowedForAChildAndAnIdlePolicySlowsNobody) {
  const Scenario scenario{.policies =
                              "{name: team}, {name: db, parent: team, match: {user: 1}, latency: 100us}, {name: bulk, "
                              "parent: team, match: {user: 2}}",
                          .demands = "{channel: db, rate: 1M, size: 8K, to: 10}, {channel: bulk}"};
  EXPECT_NEAR(scenario.between(5, 10)["bulk"], 5, 0.1);
  EXPECT_NEAR(scenario.between(16, 20)["bulk"], 200, 1);
}

Scenario with_minimum(const std::string& capacity, const std::string& min, const std::string& size = "256K") {
  return {.share = "capacity: " + capacity,
          .policies = "{name: gold, match: {user: 1}, min: " + min + "}, {name: bulk, match: {user: 2}}",
          .demands = "{channel: gold, depth: 1, size: " + size + "}, {channel: bulk, size: 1M, depth: 16}",
          .noise = 0.05};
}

TEST(Capacity, AMinimumIsKeptOutOfWhatThereIsAsThatChanges) {
  for (const char* capacity : {"auto", "2000M"}) {
    Scenario scenario = with_minimum(capacity, "60M");
    scenario.changes = halves_for_ten_seconds;
    for (const auto& [from, to, speed] : {std::tuple{2, 10, 200}, {12, 20, 100}, {27, 40, 200}}) {
      auto kept = scenario.between(from, to);
      EXPECT_GE(kept["gold"], 0.95 * 60) << capacity << from;
      EXPECT_GE(kept["gold"] + kept["bulk"], 0.85 * speed) << capacity << from;
    }
  }
}

TEST(Capacity, ATenantThatCannotUseItsMinimumDoesNotStarveTheOthers) {
  EXPECT_GE(with_minimum("auto", "100M", "16K").between(5, 60)["bulk"], 130);
}

TEST(Capacity, UnderAutoAHeavierWeightBeatsADeeperQueue) {
  const Scenario scenario{.share = "capacity: auto",
                          .policies = "{name: a, match: {user: 1}, weight: 3}, {name: b, match: {user: 2}}",
                          .demands = "{channel: a, depth: 16}, {channel: b, depth: 64}"};
  auto divided = scenario.between(5, 35);
  EXPECT_GT(divided["a"], divided["b"]);
  EXPECT_GE(divided["a"] + divided["b"], 170);
}

TEST(Capacity, ATenantThatWaitsOnTheDeviceBelowItsMinimumIsNotMetAndOneThatWantsLessIs) {
  ModelCluster cluster{must(policies_of("capacity: 4000M", "{name: gold, min: 2000M}"))};
  cluster.devices.try_emplace(0, 200 * mebibyte, 0.001, 0, 1);
  std::array loads{ModelCluster::Load{"a", 0, "gold", unbounded}};
  const auto status = [&] {
    for (int step = 0; step < 200; ++step) cluster.step(25ms, loads);
    return items_at(cluster.controller().status(), "policies").front();
  };
  const Value starved = status();
  EXPECT_FALSE(flag_at(starved, "met"));
  EXPECT_THAT(text_at(starved, "reason"), HasSubstr("and waits on the storage"));
  loads[0].wanted = 10 * mebibyte;
  EXPECT_TRUE(flag_at(status(), "met"));
}

TEST(Capacity, AStallIsNotTakenForSlowStorage) {
  CapacityEstimator estimator;
  const auto deliver = [&](double rate) {
    return estimator.step(unbounded, {.seconds = 0.3, .delivered = rate, .lent = rate, .contended = 1});
  };
  const double before = deliver(100);
  for (const double rate : {3, 0, 0, 0}) EXPECT_GT(deliver(rate), 0.45 * before);
  for (int period = 0; period < 3; ++period) deliver(3);
  EXPECT_LT(estimator.estimate(), 3);
}

TEST(Latency, APolicyThatMissedItsTargetIsMetOnceItIsIdle) {
  ModelCluster cluster{must(policies_of("capacity: {}", "{name: db, latency: 100us}"))};
  cluster.devices.try_emplace(0, 200 * mebibyte, 0.001, 0, 1);
  std::array loads{ModelCluster::Load{"a", 0, "db", 10 * mebibyte}};
  const auto is_met = [&] {
    for (int step = 0; step < 240; ++step) cluster.step(25ms, loads);
    return flag_at(items_at(cluster.controller().status(), "policies").front(), "met");
  };
  EXPECT_FALSE(is_met());
  loads[0].wanted = 0;
  EXPECT_TRUE(is_met());
}

TEST(Policies, ALatencyOrAnAutoThatCannotWorkIsRefusedWithItsPlace) {
  for (const auto& [share, policy, cause] : std::vector<std::array<std::string, 3>>{
           {"", "{name: a, latency: 0s}", "2:31: a latency runs from 10us to 1m"},
           {"capacity: 1G, algorithm: io_sets", "{name: a, latency: 1s}", "2:31: a latency needs `algorithm: max_min`"},
           {"capacity: auto, algorithm: tail_latency", "", "1:47: `capacity: auto` needs"},
           {"floor: 1M", "{name: a}", "or a policy with a `latency`"},
           {"floor: paused", "{name: a, latency: 1s}", "the floor must be a figure"},
           {"", "{name: a, limit: auto}", "only a share's capacity can be `auto`"}}) {
    EXPECT_THAT(error_of(policies_of(share, policy)), HasSubstr(cause));
  }
  const Policies policies = must(policies_of("capacity: auto", "{name: a, latency: 10ms, min: 1M}"));
  EXPECT_TRUE(must(read_policies(policies.document)).document == policies.document);
}

}  // namespace
}  // namespace weir::test
