// The control algorithms, as pure functions.
#include <rapidcheck.h>

#include <numeric>

#include "controller/algorithms/io_sets.hpp"
#include "controller/algorithms/max_min.hpp"
#include "controller/algorithms/tail_latency.hpp"
#include "controller/device/calibration.hpp"
#include "support.hpp"

namespace weir::test {
namespace {

using namespace controller;
using testing::DoubleNear;
using testing::Pointwise;

constexpr double slack = 1e-6;

double pick(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

/// A tree that admission would let in: its parts' minimums fit into `min`.
Claim any_claim(double min, int depth) {
  Claim claim{.min = min, .limit = pick(0, 2) == 0 ? min + pick(0, 500) : unbounded, .weight = pick(1, 1000) / 10};
  claim.demand = pick(0, 2) == 0 ? unbounded : pick(0, 400);
  double left = min;
  for (int count = depth == 0 ? 0 : static_cast<int>(pick(0, 4)); count > 0; --count) {
    claim.parts.push_back(any_claim(pick(0, static_cast<int>(left)), depth - 1));
    left -= claim.parts.back().min;
  }
  return claim;
}

Claim any_share() {
  Claim root = any_claim(pick(1, 1000), 3);
  root.limit = root.min;
  return root;
}

void each_claim(const Claim& claim, const std::function<void(const Claim&)>& visit) {
  visit(claim);
  for (const Claim& part : claim.parts) each_claim(part, visit);
}

/// Worked out apart from the allocator.
double demand_of(const Claim& claim) {
  double sum = claim.parts.empty() ? claim.demand : 0;
  for (const Claim& part : claim.parts) sum += demand_of(part);
  return std::min(sum, claim.limit);
}

double usefully_given(const Claim& claim) {
  double sum = claim.parts.empty() ? std::min(claim.given, claim.demand) : 0;
  for (const Claim& part : claim.parts) sum += usefully_given(part);
  return sum;
}

std::vector<double> given_to(std::vector<Claim> parts, double capacity) {
  Claim root{.limit = capacity, .parts = std::move(parts)};
  allocate(root);
  std::vector<double> given;
  for (const Claim& part : root.parts) given.push_back(part.given);
  return given;
}

TEST(MaxMin, SmallDemandsAreMetAndTheRestShareEqually) {
  EXPECT_THAT(given_to({{.demand = 2}, {.demand = 2.6}, {.demand = 4}, {.demand = 5}}, 10),
              Pointwise(DoubleNear(slack), {2.0, 2.6, 2.7, 2.7}));
}

TEST(MaxMin, WhatIsHeldIsNotGivenToAnother) {
  EXPECT_THAT(given_to({{.limit = 0, .held = 70}, {.min = 50, .demand = unbounded}}, 100), ElementsAre(70, 30));
}

TEST(MaxMin, NeverOverACapacityOrALimit) {
  EXPECT_TRUE(rc::check([] {
    Claim root = any_share();
    allocate(root);
    each_claim(root, [](const Claim& claim) {
      double sum = 0;
      for (const Claim& part : claim.parts) sum += part.given;
      RC_ASSERT(sum <= claim.given + slack);
      RC_ASSERT(claim.given <= claim.limit + slack);
    });
  }));
}

TEST(MaxMin, NeverUnderTheLesserOfMinimumAndDemand) {
  EXPECT_TRUE(rc::check([] {
    Claim root = any_share();
    allocate(root);
    each_claim(root,
               [](const Claim& claim) { RC_ASSERT(claim.given >= std::min(claim.min, demand_of(claim)) - slack); });
  }));
}

TEST(MaxMin, NoCapacityIsIdleWhileDemandIsUnmet) {
  EXPECT_TRUE(rc::check([] {
    Claim root = any_share();
    const double wanted = demand_of(root);
    allocate(root);
    RC_ASSERT(usefully_given(root) >= wanted - slack);
  }));
}

void reverse(Claim& claim) {
  std::ranges::reverse(claim.parts);
  std::ranges::for_each(claim.parts, reverse);
}

TEST(MaxMin, OrderDoesNotMatter) {
  EXPECT_TRUE(rc::check([] {
    Claim root = any_share();
    Claim mirror = root;
    reverse(mirror);
    allocate(root);
    allocate(mirror);
    reverse(mirror);
    std::vector<double> given;
    each_claim(root, [&](const Claim& claim) { given.push_back(claim.given); });
    size_t index = 0;
    each_claim(mirror, [&](const Claim& claim) { RC_ASSERT(std::abs(claim.given - given[index++]) < slack); });
  }));
}

TEST(TailLatency, WhatTheForegroundLeavesGoesToFlushesAndLevelZeroFirst) {
  EXPECT_THAT(background_rates(200, 10, 60, true, true), ElementsAre(70, 70, 10));
  EXPECT_THAT(background_rates(200, 10, 60, true, false), ElementsAre(140, 10, 10));
  EXPECT_THAT(background_rates(200, 10, 60, false, true), ElementsAre(10, 140, 10));
  EXPECT_THAT(background_rates(200, 10, 60, false, false), ElementsAre(10, 10, 140));
  EXPECT_THAT(background_rates(200, 10, 500, true, true), ElementsAre(10, 10, 10));
}

TEST(IoSets, TheSetIsTheIntegerNearestToTheLogarithm) {
  for (const auto& [period, set] : {std::pair{3.0, 0}, {4.0, 1}, {31.0, 1}, {32.0, 2}, {316.0, 2}, {0.1, -1}}) {
    EXPECT_EQ(set_of(period), set) << period;
  }
}

TEST(IoSets, OneJobOfASetRunsAtATimeAndSetsShareByPriority) {
  IoSets sets;
  const IoSets::Settings settings{.capacity = 100, .phase_gap = 0, .longest_phase = 60};
  std::vector<IoSets::Activity> jobs{
      {"late", 0, false, 10}, {"early", 0, true, 10}, {"slow", 0, true, 100}, {"new", 0, false}};
  sets.observe(1, jobs, settings);
  jobs[0].is_active = true;
  sets.observe(2, jobs, settings);
  EXPECT_EQ(sets.fractions().at("late"), 0);
  EXPECT_NEAR(sets.fractions().at("early"), 10.0 / 11, slack);
  EXPECT_NEAR(sets.fractions().at("slow"), 1.0 / 11, slack);

  jobs[3].is_active = true;
  sets.observe(61, jobs, settings);
  EXPECT_EQ(sets.fractions().at("new"), 0.25) << "a job that is not yet known gets a fair share";
  EXPECT_EQ(sets.fractions().at("early"), 0) << "a phase that never ends loses its turn";
  EXPECT_GT(sets.fractions().at("late"), 0.5);
}

TEST(IoSets, TheEndOfARegularPhaseIsForeseenAndALongerOneKeepsItsPlace) {
  IoSets sets;
  std::vector<IoSets::Activity> jobs{{"regular", 0, false, 10}, {"next", 0, false, 10}};
  double now = 0;
  const auto fraction_after = [&](double bytes, bool is_active = true) {
    std::tie(jobs[0].bytes, jobs[0].is_active) = std::pair{bytes, is_active};
    sets.observe(++now, jobs, {.capacity = 100, .phase_gap = 0, .longest_phase = 60});
    EXPECT_NEAR(sets.fractions().at("regular") + sets.fractions().at("next"), 1, slack);
    return sets.fractions().at("regular");
  };
  for (int phase = 0; phase < 2; ++phase) {
    for (const double bytes : {100, 100, 40}) EXPECT_EQ(fraction_after(bytes), 1);
    fraction_after(0, false);
  }
  EXPECT_EQ(fraction_after(100), 1);
  jobs[1].is_active = true;
  EXPECT_NEAR(fraction_after(100), 0.5, slack) << "40 are left, and a quarter more is its margin";
  EXPECT_EQ(fraction_after(40), 0);
  EXPECT_EQ(fraction_after(0), 1) << "it waits, so this phase is longer";
  EXPECT_EQ(fraction_after(100), 1);
}

TEST(IoSets, AShortSilenceEndsNoPhaseAndCostsNoPlace) {
  IoSets sets;
  std::vector<IoSets::Activity> jobs{{"first", 0, true, 10}, {"second", 0, false, 10}};
  const auto holder_at = [&](double now, bool is_first_active, bool is_second_active) {
    std::tie(jobs[0].is_active, jobs[1].is_active) = std::pair{is_first_active, is_second_active};
    sets.observe(now, jobs, {.capacity = 100, .phase_gap = 0, .longest_phase = 60});
    return std::ranges::max_element(sets.fractions(), {}, [](const auto& entry) { return entry.second; })->first;
  };
  EXPECT_EQ(holder_at(1.00, true, false), "first");
  EXPECT_EQ(holder_at(1.01, true, true), "first");
  EXPECT_EQ(holder_at(1.02, false, false), "second") << "it waits, though it did not say so again";
  EXPECT_EQ(holder_at(1.03, true, true), "first");
  EXPECT_EQ(sets.jobs().at("first").phase_count, 1U);
  EXPECT_EQ(sets.jobs().at("second").phase_count, 1U);
}

TEST(Calibration, TheFitFindsTheCostThatMadeTheSamples) {
  std::vector<CostSample> samples;
  for (const Bytes size : {4_KiB, 64_KiB, 1_MiB})
    samples.push_back({size, 80e-6 + static_cast<double>(size.count) / (500 << 20)});
  const CostModel::Direction cost = fit_cost(samples);
  EXPECT_EQ(cost.call, 80us);
  EXPECT_EQ(cost.bandwidth.per_second, 500 << 20);
  EXPECT_EQ(sufficient_depth(std::vector<DepthSample>{{1, 10}, {2, 60}, {4, 96}, {8, 100}, {16, 99}}), 4);
}

}  // namespace
}  // namespace weir::test
