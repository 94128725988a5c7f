#include "runtime/plan/timetable.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

/// Central Europe: in 2026 the clocks skip 02:00 on 29 March, and repeat it on 25 October.
class Timetables : public testing::Test {
 protected:
  Timetables() { ::setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1); }
  ~Timetables() override { ::unsetenv("TZ"); }

  static Timetable of(std::string_view text) { return must(Timetable::parse(text, Timetable::Unit::bytes)); }
  static std::time_t utc(int month, int day, int hour, int minute = 0) {
    std::tm parts{};
    std::tie(parts.tm_year, parts.tm_mon, parts.tm_mday, parts.tm_hour, parts.tm_min) =
        std::tuple{126, month - 1, day, hour, minute};
    return ::timegm(&parts);
  }
};

TEST_F(Timetables, ASlotLastsAcrossMidnightAndTheWeekend) {
  const Timetable office = of("mon-fri 08:00 1M, mon-fri 18:00 unlimited");
  EXPECT_EQ(office.rate_at(utc(1, 9, 16, 59)), "1MiB/s");
  EXPECT_EQ(office.rate_at(utc(1, 11, 12)), "unlimited");
  EXPECT_EQ(office.rate_at(utc(1, 12, 6, 59)), "unlimited");
  EXPECT_EQ(office.next_slot(utc(1, 9, 17)), utc(1, 12, 7));
}

TEST_F(Timetables, TheSlotForFewerDaysWins) {
  EXPECT_EQ(of("Saturday 8:00 2M, 08:00 1M").rate_at(utc(1, 10, 12)), "2MiB/s");
  EXPECT_EQ(of("Saturday 8:00 2M, 08:00 1M").text(), "08:00 1MiB/s, sat 08:00 2MiB/s");
}

TEST_F(Timetables, AListOfDaysIsASlotForEach) {
  EXPECT_EQ(of("mon,wed 08:00 5M, 20:00 1M").text(), "20:00 1MiB/s, mon 08:00 5MiB/s, wed 08:00 5MiB/s");
  EXPECT_EQ(of("mon, thu-fri 08:00 5M").text(), "thu-fri 08:00 5MiB/s, mon 08:00 5MiB/s");
  EXPECT_THAT(error_of(Timetable::parse("08:00 5M, mon,wed", Timetable::Unit::bytes)), HasSubstr("no time"));
  EXPECT_THAT(error_of(Timetable::parse("mon, 08:00 5M", Timetable::Unit::bytes)), HasSubstr("in the slot"));
}

TEST_F(Timetables, SlotsFollowTheClocksWhenTheyChange) {
  EXPECT_EQ(of("08:00 1M, 20:00 2M").next_slot(utc(3, 28, 20)), utc(3, 29, 6));
  EXPECT_EQ(of("08:00 1M, 20:00 2M").next_slot(utc(10, 24, 20)), utc(10, 25, 7));
  EXPECT_EQ(of("02:30 1M, 20:00 2M").next_slot(utc(3, 28, 20)), utc(3, 29, 1));
}

TEST_F(Timetables, BadOnesAreRefusedWithTheSlot) {
  for (const char* text : {"24:00 1M", "8:60 1M", "08: 1M", "08:00", "mo 08:00 1M", "08:00 fast", "1:2:3:4 1M"}) {
    EXPECT_THAT(error_of(Timetable::parse(text, Timetable::Unit::bytes)), HasSubstr("in the slot")) << text;
  }
  EXPECT_THAT(error_of(Timetable::parse("08:00 1M, 8:00 2M", Timetable::Unit::bytes)), HasSubstr("two slots"));
}

RC_GTEST_FIXTURE_PROP(Timetables, TheRateHoldsUntilTheNextSlotAndThenChanges, ()) {
  const Timetable timetable = of("02:30 1M, 17:00 2M, sun 01:15 3M");
  const std::time_t start = *rc::gen::element(utc(3, 27, 0), utc(10, 23, 0));
  const std::time_t time = start + *rc::gen::resize(100, rc::gen::inRange(0, 4 * 86400));
  const std::time_t next = timetable.next_slot(time);
  RC_ASSERT(timetable.rate_at(*rc::gen::resize(100, rc::gen::inRange(time, next))) == timetable.rate_at(time));
  RC_ASSERT(timetable.rate_at(next - 1) == timetable.rate_at(time));
  RC_ASSERT(timetable.rate_at(next) != timetable.rate_at(time));
}

}  // namespace
}  // namespace weir::test
