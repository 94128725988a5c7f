#include "controller/cluster/backoff.hpp"

#include <map>
#include <random>

#include "support.hpp"

namespace weir::test {
namespace {

using controller::Backoff;

TEST(Backoff, AThousandNodesSpreadOutAndThenDialAboutEveryThreeSeconds) {
  std::mt19937_64 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat.
  std::map<int64_t, int> dials_in_10ms;
  int late_dials = 0;
  for (int node = 0; node < 1000; ++node) {
    Backoff backoff;
    for (Duration time{}, wait{}; time < 60s; time += wait) {
      wait = backoff.next(0s, random());
      ASSERT_LE(wait, time == 0s ? 200ms : 5s);
      ++dials_in_10ms[(time + wait) / 10ms];
      late_dials += time > 30s ? 1 : 0;
    }
  }
  for (const auto& [slot, dials] : dials_in_10ms) EXPECT_LT(dials, 150) << slot;
  EXPECT_NEAR(late_dials, 10'000, 1000);
}

TEST(Backoff, OnlyALinkThatLastedStartsItAgain) {
  Backoff backoff;
  for (int failure = 0; failure < 20; ++failure) backoff.next(0s, 0);
  EXPECT_EQ(backoff.next(100ms, 0), 5s);
  EXPECT_EQ(backoff.next(1min, 0), 200ms);
}

}  // namespace
}  // namespace weir::test
