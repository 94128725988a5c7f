#include "simulation.hpp"

namespace weir::test {
namespace {

using Client = Simulation::Client;

const std::string by_job = "{type: classifier, rules: [{match: {job: a}, channel: a}]}, ";

Client& start_large_read(Simulation& stack) {
  return stack.start([](Client& client) { client.call(Op::read, 1_GiB); }, "a");
}

TEST(Expediting, TheCallEndsAtItsNextLookAndIsCountedInItsChannel) {
  Simulation stack{by_job + "{type: token_bucket, rate: 1M}"};
  Client& reader = start_large_read(stack);
  stack.run_for(1s);
  EXPECT_EQ(reader.calls, 0);
  reader.is_told_to_stop = true;
  stack.run_for(25ms);
  EXPECT_EQ(reader.calls, 1);
  EXPECT_EQ(stack.totals("a").read_bytes, (1_GiB).count);
  EXPECT_EQ(stack.totals("a").read_ops, 1);
}

TEST(Expediting, OthersNeitherPayForItNorGainByIt) {
  Simulation stack{by_job + "{type: token_bucket, rate: 1M}"};
  Client& reader = start_large_read(stack);
  stack.run_for(1s);
  reader.is_told_to_stop = true;
  stack.run_for(25ms);
  const std::chrono::duration<double> taken = stack.time_to(Op::read, 1_MiB);
  EXPECT_NEAR(taken.count(), 1, 0.05);
}

TEST(Expediting, APauseAndAHoldEndToo) {
  Simulation stack{"{type: classifier, hold_unmatched: 10s}, {type: token_bucket, rate: paused}"};
  Client& reader = start_large_read(stack);
  stack.run_for(1s);
  reader.is_told_to_stop = true;
  stack.run_for(250ms);
  EXPECT_EQ(stack.totals().read_bytes, (1_GiB).count);
}

}  // namespace
}  // namespace weir::test
