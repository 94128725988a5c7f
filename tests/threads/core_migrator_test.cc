#include "runtime/queues/worker.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include "guest/shared/spin.hpp"

namespace weir::test {
namespace {

TEST(CoreMigrator, LeavesTheCoreOfAClientThatKeepsWakingItAndMayStillRunAnywhere) {
  cpu_set_t before;
  ASSERT_EQ(::sched_getaffinity(0, sizeof before, &before), 0);
  if (CPU_COUNT(&before) < 2) GTEST_SKIP() << "there is only one core";
  CoreMigrator room;
  const uint32_t clients = cpu::current();
  bool has_left = false;
  for (int wake = 0; wake < 10'000 && !has_left; ++wake) {
    room.note_wake_from(clients);
    has_left = cpu::current() != clients;
  }
  EXPECT_TRUE(has_left);
  cpu_set_t after;
  ASSERT_EQ(::sched_getaffinity(0, sizeof after, &after), 0);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

}  // namespace
}  // namespace weir::test
