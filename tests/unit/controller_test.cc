// Policy files, and the controller's rounds with model nodes under a virtual clock.
#include <rapidcheck.h>

#include <numeric>
#include <set>

#include "base/fields.hpp"
#include "base/yaml.hpp"
#include "controller/policy/policy_file.hpp"
#include "controller/sim/exact.hpp"
#include "controller/sim/model_cluster.hpp"
#include "controller/sim/scripted.hpp"
#include "support.hpp"

namespace weir::test {
namespace {

using namespace controller;

constexpr double mebibyte = 1U << 20U;

Result<Policies> read(const std::string& policies, const std::string& share = "capacity: 1000M") {
  return read_policies(
      must(parse_yaml("shares: [{name: s, stack: 'fs::/s', " + share + "}]\npolicies: [" + policies + "]")));
}

Workload workload_of(const std::string& text) {
  Warnings warnings;
  return must(read_workload(must(parse_yaml(text)), warnings));
}

struct Cluster : ModelCluster {
  using ModelCluster::ModelCluster;

  Load& add(const std::string& channel, const std::string& node = "a", size_t share = 0) {
    return loads.emplace_back(Load{node, share, channel, unbounded});
  }

  /// Each load's MiB/s in the last step.
  std::vector<double> run(Duration time = 2s) {
    for (; time > 0s; time -= 25ms) step(25ms, loads);
    std::vector<double> rates;
    for (const Load& load : loads) rates.push_back(load.moved / 0.025 / mebibyte);
    return rates;
  }

  std::vector<Load> loads;
};

/// Idle channels keep up to 1% of the capacity.
auto are_near(const std::vector<double>& rates) { return testing::Pointwise(testing::DoubleNear(10), rates); }

TEST(Policies, MinimumsOverTheCapacityAreRefusedWithTheSumAndTheNames) {
  EXPECT_EQ(
      error_of(read("{name: a, min: 600M}, {name: b, min: 500M}")),
      R"(2:49: the minimums add up to 1100MiB/s, more than the capacity of "s", 1000MiB/s: "a" 600MiB/s, "b" 500MiB/s)");
}

TEST(Policies, WhatCannotBeKeptOrUnderstoodIsRefusedWithItsPlace) {
  for (const auto& [policies, cause] : std::vector<std::pair<std::string, std::string>>{
           {"{name: a, min: 2M, limit: 1M}", "no more than its limit"},
           {"{name: a, min: {meta: 10}}", "needs a capacity"},
           {"{name: a, min: 1M}, {name: b, parent: a, min: 2M}", "more than the minimum of \"a\""},
           {"{name: a}, {name: b, parent: a, min: 600M}, {name: c, min: 600M}", "more than the capacity"},
           {"{name: a, parent: b}, {name: b, parent: a}", "circle"},
           {"{name: a}, {name: a}", "already a policy"},
           {"{name: a, share: z}", "no share is named"},
           {"{name: a, match: {jbo: x}}", "did you mean \"job\""},
           {"{name: a, weight: 0}", "a weight runs"},
           {"{name: a/b}", "no slash"}}) {
    EXPECT_THAT(error_of(read(policies)), AllOf(StartsWith("2:"), HasSubstr(cause)));
  }
}

TEST(Policies, AGuaranteeOnASelfDeclaredKeyAloneGetsAWarning) {
  EXPECT_EQ(must(read("{name: a, match: {job: x}, min: 1M}")).warnings.size(), 1);
  EXPECT_THAT(
      must(read("{name: a, match: {job: x, user: 0}, min: 1M}, {name: b, match: {job: y}, limit: 1M}")).warnings,
      IsEmpty());
}

TEST(Policies, TheNormalFormReadsAsItself) {
  const Policies policies =
      must(read("{name: a, limit: {meta: 5k}, per: user, match: {op: write}}, {name: b, parent: a, min: 1M}"));
  EXPECT_TRUE(must(read_policies(policies.document)).document == policies.document);
}

TEST(Controller, SpareGoesInProportionToMinimumsOrEqually) {
  const std::string policies = "{name: x, min: 100M}, {name: y, min: 300M}, {name: idle, min: 500M}";
  for (const auto& [spare, rates] : {std::pair{"proportional", std::vector{250.0, 750.0}}, {"equal", {400.0, 600.0}}}) {
    Cluster cluster{must(read(policies, std::string{"capacity: 1000M, spare: "} + spare))};
    cluster.add("x");
    cluster.add("y", "b");
    EXPECT_THAT(cluster.run(), are_near(rates));
  }
}

TEST(Controller, AStepOfPriorityIsWorthSixteenTimesTheSpare) {
  Cluster cluster{must(read("{name: x, priority: high}, {name: y}, {name: z, priority: low}"))};
  for (const char* channel : {"x", "y", "z"}) cluster.add(channel);
  EXPECT_THAT(cluster.run(), are_near({938, 59, 4}));
}

TEST(Controller, AnIdleTenantThatWakesHasItsMinimumWithinTwoIntervals) {
  Cluster cluster{must(read("{name: x, min: 100M}, {name: y, min: 900M}"))};
  cluster.add("x");
  cluster.add("y", "b").wanted = 0;
  EXPECT_THAT(cluster.run(), are_near({1000, 0}));
  cluster.loads[1].wanted = unbounded;
  EXPECT_THAT(cluster.run(200ms), are_near({100, 900}));
}

TEST(Controller, ALimitHoldsOverAllNodesAndAModestNodeKeepsWhatItWants) {
  Cluster cluster{must(read("{name: x, limit: 300M}", "spare: equal"))};
  cluster.add("x", "a").wanted = 20 * mebibyte;
  cluster.add("x", "b");
  cluster.add("x", "c");
  EXPECT_THAT(cluster.run(), are_near({20, 138, 138}));
}

TEST(Controller, CallsAreAllocatedAsBytesAre) {
  Cluster cluster{must(read("{name: x, min: {iops: 600}}, {name: y, min: {iops: 200}}", "capacity: {iops: 800}"))};
  cluster.add("x");
  cluster.add("y");
  EXPECT_THAT(cluster.run(), testing::Pointwise(testing::DoubleNear(1), {75.0, 25.0})) << "in calls of 128 KiB";
}

TEST(Controller, TenantsWithinATenantBorrowFromEachOtherFirst) {
  Cluster cluster{
      must(read("{name: p, min: 600M}, {name: p1, parent: p, min: 100M}, {name: p2, parent: p, min: 500M},"
                "{name: q, min: 400M}"))};
  cluster.add("p1");
  cluster.add("q");
  EXPECT_THAT(cluster.run(), are_near({600, 400}));
}

TEST(Controller, UsersShareEquallyHoweverManyNodesTheyUse) {
  Cluster cluster{must(read("{name: u, per: user, limit: 900M, limit_each: 500M}"))};
  cluster.add("u/ann", "a");
  cluster.add("u/ann", "b");
  EXPECT_THAT(cluster.run(), are_near({250, 250}));
  cluster.add("u/bo", "a");
  EXPECT_THAT(cluster.run(), are_near({225, 225, 450}));
}

TEST(Controller, AnyNumberOfUsersThatTurnUpAtOnceStayWithinTheirPolicysLimit) {
  for (const int count : {1, 200}) {
    Cluster cluster{must(read("{name: u, per: user, limit: 160M}"))};
    cluster.add("default").wanted = 0;
    cluster.run();
    for (int user = 0; user < count; ++user) cluster.add("u/" + std::to_string(user));
    for (int step = 0; step < 12; ++step) {
      const std::vector<double> rates = cluster.run(25ms);
      EXPECT_THAT(std::accumulate(rates.begin(), rates.end(), 0.0), AllOf(testing::Gt(155), testing::Lt(160.01)))
          << count << " users, step " << step;
    }
  }
}

TEST(Controller, NewcomersOnOneNodeGetMoreOnlyOnceTheOtherNodeHasLess) {
  Cluster cluster{must(read("{name: u, per: user, limit: 160M}"))};
  cluster.add("u/old", "b");
  cluster.add("default").wanted = 0;
  cluster.run();
  for (int user = 0; user < 50; ++user) cluster.add("u/" + std::to_string(user));
  cluster.after_each_call = [&] {
    double total = 0;
    for (const char* node : {"a", "b"}) {
      const ModelNode& model = cluster.member(node).model;
      std::set<std::string> buckets{"u"};
      for (const Cluster::Load& load : cluster.loads) {
        if (load.node == node && load.channel != "default") buckets.insert(model.bucket_of("fs::/s", load.channel));
      }
      for (const std::string& bucket : buckets) total += model.limits("fs::/s", bucket, cluster.now())[all_bytes];
    }
    EXPECT_LT(total / mebibyte, 160.01);
  };
  EXPECT_NEAR(cluster.run(500ms).back(), 160.0 / 51, 0.1);
}

TEST(Controller, AnEarlierControllersChannelsGetRatesOnlyIfAPolicyStillNamesThem) {
  const Policies policies = must(read("{name: u, per: user}"));
  Stage stage;
  stage.adopt(policies, 0);
  const Value report = must(parse_yaml(
      "channels: [{name: default}, {name: old, kept: true}, {name: old/ann, kept: true}, {name: u/ann, kept: true}]"));
  stage.observe(report, 1, policies.shares.front());
  EXPECT_THAT(stage.flows, ElementsAre(testing::Key("default"), testing::Key("u"), testing::Key("u/ann")));
}

TEST(Controller, UsersWhoHaveLeftDoNotThinOutANewcomersRate) {
  const auto first_rate_beside = [](double wanted) {
    Cluster cluster{must(read("{name: u, per: user, limit: 160M}"))};
    for (int user = 0; user < 100; ++user) cluster.add("u/" + std::to_string(user));
    cluster.run();
    for (Cluster::Load& load : cluster.loads) load.wanted = 0;
    cluster.add("u/old").wanted = wanted;
    cluster.run();
    cluster.add("u/new");
    return cluster.run(25ms).back();
  };
  EXPECT_NEAR(first_rate_beside(0), 160.0 / 2, 0.1);
  EXPECT_NEAR(first_rate_beside(unbounded), 160 * 0.01, 0.1);
}

TEST(Controller, CallersWhoShareAPerPolicysOwnChannelCanUseAllOfIt) {
  Cluster cluster{must(read("{name: u, per: user, limit: 160M}"))};
  cluster.add("u");
  EXPECT_THAT(cluster.run(), are_near({160}));
}

TEST(Controller, TheCountsThatAChannelLeavesBehindAreNoDemand) {
  const Policies policies = must(read(""));
  Stage stage;
  auto observe = [&, seconds = 0](const std::string& channels) mutable {
    stage.observe(must(parse_yaml("channels: [" + channels + "]")), ++seconds, policies.shares.front());
    return std::pair{stage.flows.at("default").used()[all_bytes], stage.flows.at("u").used()[all_bytes]};
  };
  observe("{name: default}, {name: old, read_bytes: 7000}, {name: u}, {name: u/ann, read_bytes: 9000}");
  EXPECT_EQ(observe("{name: default, read_bytes: 7000}, {name: u}, {name: u/ann, read_bytes: 9000}, {name: u/bo}"),
            std::pair(0.0, 0.0));
  EXPECT_EQ(observe("{name: default, read_bytes: 7000}, {name: u, read_bytes: 9000}, {name: u/bo}"),
            std::pair(0.0, 0.0));
  EXPECT_EQ(observe("{name: default, read_bytes: 7001}, {name: u, read_bytes: 9002}, {name: u/bo}"),
            std::pair(1.0, 2.0));
}

TEST(Controller, TrafficThatNoPolicyNamesIsNotStarved) {
  Cluster cluster{must(read("{name: x, min: 1000M, priority: high}"))};
  cluster.add("x");
  cluster.add("default");
  const std::vector<double> rates = cluster.run();
  EXPECT_GT(rates[0], 985);
  EXPECT_GT(rates[1], 9);
}

TEST(Controller, ALimitOnSeveralSharesHoldsForThemTogether) {
  Cluster cluster{must(read("{name: x, share: [s, t], limit: 300M}", "capacity: 50M}, {name: t, stack: 'fs::/t'"))};
  cluster.add("x", "a", 0);
  cluster.add("x", "a", 1);
  EXPECT_THAT(cluster.run(), are_near({50, 250}));
}

TEST(Controller, CacheHitsAreNotChargedWhenTheShareSaysSo) {
  Cluster cluster{must(read("{name: x, limit: 100M}", "charge: device"))};
  cluster.add("x");
  cluster.member("a").model.counters("fs::/s", "x").device_fraction = 0.25;
  EXPECT_THAT(cluster.run(), are_near({400}));
}

TEST(Controller, AFrozenNodesShareIsLentOnlyAfterItsOverlayExpires) {
  Cluster cluster{must(read("{name: x}"))};
  cluster.add("x", "a");
  cluster.add("x", "b");
  cluster.run();
  cluster.member("b").is_frozen = true;
  cluster.loads.pop_back();
  EXPECT_THAT(cluster.run(900ms), are_near({500}));
  EXPECT_THAT(cluster.run(1500ms), are_near({1000}));
}

TEST(Controller, AReloadTakesEffectAndForgetsOldPolicies) {
  Cluster cluster{must(read("{name: x, limit: 100M}, {name: old, limit: 1M}"))};
  cluster.add("x");
  cluster.run();
  cluster.controller().set_policies(must(read("{name: x, limit: 200M}")), cluster.now());
  EXPECT_THAT(cluster.run(100ms), are_near({200}));
  EXPECT_EQ(field_of(cluster.controller().status(), "policies").items.size(), 1);
}

TEST(Controller, CapacityIsNeverPromisedTwiceWhateverFreezes) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<std::string> nodes{"a", "b", "c"};
    static const Policies policies = must(read("{name: x, min: 300M, limit: 600M}, {name: y, min: 500M}"));
    Cluster cluster{policies};
    for (const std::string& node : nodes) cluster.add(node == "c" ? "y" : "x", node);
    const auto promised = [&](std::initializer_list<const char*> channels) {
      double sum = 0;
      for (const std::string& node : nodes) {
        for (const char* channel : channels) {
          const double limit = cluster.member(node).model.limits("fs::/s", channel, cluster.now())[all_bytes];
          sum += limit == unbounded ? 0 : limit / mebibyte;
        }
      }
      return sum;
    };
    cluster.after_each_call = [&] {
      RC_ASSERT(promised({"x", "y", "default"}) < 1000.01);
      RC_ASSERT(promised({"x"}) < 600.01);
    };
    for (int event = 0; event < 4; ++event) {
      cluster.loads[*rc::gen::element(0, 1, 2)].wanted = *rc::gen::element(0.0, 50 * mebibyte, unbounded);
      cluster.member(*rc::gen::elementOf(nodes)).is_frozen = *rc::gen::element(true, false, false);
      cluster.run(*rc::gen::element(75ms, 150ms, 250ms));
    }
  }));
}

TEST(Controller, AJobThatIsSlowInItsTurnLeavesTheNextHalfTheCapacity) {
  Cluster cluster{
      must(read("{name: jobs, match: {job: '*'}, per: job, period: 10s}", "capacity: 100M, algorithm: io_sets"))};
  cluster.add("jobs/slow").wanted = mebibyte;
  cluster.run();
  cluster.add("jobs/next");
  const std::vector<double> rates = cluster.run();
  EXPECT_NEAR(rates[0], 1, 0.01);
  EXPECT_NEAR(rates[1], 49, 0.5);
}

TEST(Controller, PeriodsAreFoundWithinThreeIterationsThoughTheJobWritesALog) {
  constexpr double log_rate = 2000;
  Cluster cluster{must(read("", "capacity: 100M, algorithm: io_sets"))};
  cluster.add("jobs/a").wanted = 0;
  cluster.run(1s);
  for (int iteration = 0; iteration < 3; ++iteration) {
    cluster.loads[0].wanted = log_rate;
    cluster.run(9s);
    cluster.loads[0].wanted = unbounded;
    for (double moved = 0; moved < 100;) moved += cluster.run(25ms)[0] * 0.025;
  }
  const Value status = cluster.controller().status();
  EXPECT_NEAR(number_at(field_of(field_of(status, "shares").items.at(0), "jobs").items.at(0), "period_seconds"), 10,
              0.2);
}

Metrics model(const std::string& text, std::string_view policy) {
  const Workload workload = workload_of(text);
  return simulate(workload, must(jobs_of(workload)), *std::ranges::find(set_policies, policy, &SetPolicy::name));
}

const std::string two_large =
    "{window: [60, 660], jobs: [{name: a, compute: 1, io: 1, iterations: 999}, {name: b, compute: 1, io: 1, "
    "iterations: 999}]}";

TEST(Model, TwoLikeJobsFallIntoStepUnderExclusionAndCollideUnderFairSharing) {
  const Metrics exclusive = model(two_large, "set-10");
  EXPECT_THAT((std::array{exclusive.utilization, exclusive.max_stretch, exclusive.io_slowdown}),
              ElementsAre(0.5, 1, 1));
  const Metrics fair = model(two_large, "fair-share");
  EXPECT_DOUBLE_EQ(fair.utilization, 1.0 / 3);
  EXPECT_DOUBLE_EQ(fair.max_stretch, 1.5);
  EXPECT_DOUBLE_EQ(fair.io_slowdown, 2);
}

TEST(Model, SetsShareByPriorityAndAPhaseAtTheEdgeCountsByItsPart) {
  const Metrics metrics = model(
      "{window: [1, 2], jobs: [{name: a, compute: 0, io: 10, iterations: 1}, {name: b, compute: 0, io: 100, "
      "iterations: 1}]}",
      "set-10");
  EXPECT_NEAR(metrics.max_stretch, 11, 1e-9);
  EXPECT_NEAR(metrics.io_slowdown, std::sqrt(11 * 1.1), 1e-9);
}

TEST(Model, TheGeneratorMakesTheStressThatItIsAskedFor) {
  const auto jobs =
      must(jobs_of(workload_of("{window: [1, 2], generate: {stress: 0.8, groups: [{count: 500, period: 100}]}}")));
  double stress = 0;
  double periods = 0;
  for (const PeriodicJob& job : jobs) {
    stress += job.io.value / job.period();
    periods += job.period();
  }
  EXPECT_NEAR(stress, 0.8, 1e-9);
  EXPECT_NEAR(periods / 500, 100, 2);
}

TEST(Model, TheControllersOwnCodeComesCloseToIt) {
  const Outcome outcome = must(simulate(workload_of("{window: [60, 160], jobs: [{name: a, compute: 10, io: 5, "
                                                    "iterations: 99}, {name: b, compute: 10, io: 5, iterations: 99}]}"),
                                        must(read("", "capacity: 100M, algorithm: io_sets"))));
  EXPECT_NEAR(outcome.metrics->max_stretch, 1, 0.02) << "fair sharing would give 4/3";
}

}  // namespace
}  // namespace weir::test
