// The deadlines of starting and stopping, under a virtual clock.
#include "tests/unit/queued_rig.hpp"

namespace weir::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Transition, AStartThatMakesNoProgressIsGivenUpAndTheStackGoesOnAsItWas) {
  QueuedRig rig{"{type: labkvs}, {type: ram, size: 8MiB}", "kv::/keys"};
  const Instant start = rig.now();
  const Result<> changed = rig.change("{type: labkvs}, {type: fault, delay: 1h}, {id: other, type: ram, size: 8MiB}");
  EXPECT_THAT(error_of(changed), HasSubstr(R"(the start of "labkvs" made no progress for 30s)"));
  EXPECT_NEAR((rig.now() - start) / 1.0s, 30, 1);

  QueuedRig::Client& client = rig.connect();
  client.send(Op::sync, 0, 0_B);
  rig.run_for(1s);
  EXPECT_THAT(client.results(), ElementsAre(0));
}

TEST(Transition, AStartMayTakeAnyTimeWhileItMakesProgress) {
  QueuedRig rig{"{type: labkvs}, {type: ram, size: 8MiB}", "kv::/keys"};
  const Instant start = rig.now();
  EXPECT_TRUE(rig.change("{type: labkvs}, {type: fault, delay: 5s}, {id: other, type: ram, size: 8MiB}"));
  EXPECT_GT(rig.now() - start, 60s);
}

TEST(Transition, AStopCancelsARequestThatIsDelayedAfterThreeSeconds) {
  QueuedRig rig{"{type: fault, delay: 1h}, {type: ram, size: 1MiB}"};
  QueuedRig::Client& client = rig.connect();
  client.send(Op::read, 0, 4_KiB);
  rig.run_for(1s);
  const Instant start = rig.now();
  rig.unmount();
  EXPECT_NEAR((rig.now() - start) / 1.0s, 3, 0.1);
  ASSERT_TRUE(client.end.has_answer() || !client.ended.empty());
  EXPECT_EQ(client.ended.empty() ? client.end.pop().result : client.ended.front().result, -ESHUTDOWN);
}

}  // namespace
}  // namespace weir::test
