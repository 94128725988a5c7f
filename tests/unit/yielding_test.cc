// --yield on local disks: which disks are watched, and who is taken to use them.
#include "controller/device/yielding.hpp"

#include <sys/sysmacros.h>

#include "controller/device/disks.hpp"
#include "support.hpp"

namespace weir::test {
namespace {

using namespace controller;
using testing::ElementsAre;

constexpr double floor_rate = 5e6;
const double no_limit = ByteRate::unlimited().per_second;

struct Yielding {
  /// The command's traffic reaches the disk one step late.
  double run(Duration time, Traffic own_rate, Traffic others_rate) {
    ByteRate rate;
    for (const Instant end = now + time; now < end; now += Yielder::interval) {
      const double seconds = std::chrono::duration<double>{Yielder::interval}.count();
      const Traffic of_disk{own.read + others_rate.read * seconds, own.written + others_rate.written * seconds,
                            own.syncs + others_rate.syncs * seconds};
      own = {own_rate.read * seconds, own_rate.written * seconds, own_rate.syncs * seconds};
      others.step(now, of_disk, own);
      rate = yielder.step(now, others.seen_at());
    }
    return rate.per_second;
  }

  Yielder yielder{ByteRate{floor_rate}};
  OtherUsers others;
  Instant now{1h};
  Traffic own;
};

TEST(Yielder, ItsOwnTrafficDoesNotSlowItAndAnothersDoes) {
  Yielding command;
  EXPECT_EQ(command.run(5s, {5e8, 5e8}, {}), no_limit);
  EXPECT_EQ(command.run(200ms, {5e6, 5e6}, {2e7, 0}), floor_rate);
  EXPECT_EQ(command.run(5s, {5e6, 5e6}, {4e5, 0}), floor_rate);
  EXPECT_EQ(command.run(2s, {5e6, 5e6}, {}), no_limit);
  EXPECT_EQ(command.run(5s, {}, {0, 1e8}), floor_rate);
}

TEST(Yielder, ItStaysAtTheFloorUntilItCouldHaveSeenTheUsersOfANewDisk) {
  Yielding command;
  command.yielder.note_new_disk(command.now);
  for (int step = 0; step < 40; ++step) EXPECT_EQ(command.run(Yielder::interval, {}, {.syncs = 100}), floor_rate);
  EXPECT_EQ(command.run(2s, {}, {}), no_limit);
  command.yielder.note_new_disk(command.now);
  EXPECT_EQ(command.run(200ms, {}, {}), floor_rate);
  EXPECT_EQ(command.run(200ms, {}, {}), no_limit);
}

TEST(Yielder, AReadOfItsOwnThatIsAlwaysInFlightIsNobodyElses) {
  constexpr double call = 1 << 20;
  OtherUsers others;
  for (int step = 0; step < 200; ++step)
    others.step(Instant{1h} + step * Yielder::interval, {.read = (step % 2 == 0 ? 9 : 11) * call}, {.read = 10 * call});
  EXPECT_EQ(others.seen_at(), Instant{});
}

TEST(Yielder, ADatabasesCommitsAreSeenBesideAFastWriter) {
  for (const Traffic commits : {Traffic{.syncs = 100}, Traffic{.written = 100 * 8192}}) {
    Yielding command;
    EXPECT_EQ(command.run(60s, {0, 1e9}, {}), no_limit);
    EXPECT_EQ(command.run(500ms, {0, commits.syncs > 0 ? 1e9 : 1e6}, commits), floor_rate);
    EXPECT_EQ(command.run(5s, {0, floor_rate}, commits), floor_rate);
  }
}

TEST(Yielder, ItsOwnSyncsAndTheJournalsBurstsAreNobodyElses) {
  Yielding command;
  for (int commit = 0; commit < 5; ++commit) {
    command.run(5s, {0, 1e8}, {});
    EXPECT_EQ(command.run(100ms, {0, 1e8}, {0, 1e9, 40}), no_limit);
  }
  EXPECT_EQ(command.run(5s, {0, 8e5, 200}, {0, 200 * 16384, 200}), no_limit);
}

TEST(Mounts, AreReadWithTheirPlaces) {
  const auto mounts = parse_mounts(
      "21 1 254:1 / /srv/my\\040db rw,noatime shared:1 master:2 - ext4 /dev/vda1 rw\n"
      "22 1 0:52 /export /share ro - nfs4 server:/export rw,vers=4.2\n"
      "23 1 0:21 / /tmp rw - tmpfs tmpfs rw\n"
      "24 1 0:40 /@home /home rw - btrfs /dev/sdb rw\n"
      "cut short\n");
  ASSERT_EQ(mounts.size(), 4);
  EXPECT_EQ(mounts.at(21).point, "/srv/my db");
  EXPECT_EQ(mounts.at(21).device, makedev(254, 1));
  EXPECT_FALSE(mounts.at(21).is_read_only);
  EXPECT_TRUE(mounts.at(22).is_read_only);
  EXPECT_EQ(mounts.at(21).place(), Mount::Place::local);
  EXPECT_EQ(mounts.at(22).place(), Mount::Place::remote);
  EXPECT_EQ(mounts.at(23).place(), Mount::Place::memory);
  EXPECT_EQ(mounts.at(24).place(), Mount::Place::local);
}

TEST(Mounts, TheDisksOfAVolumeOnAMirrorAreItsMembersAndNoOthers) {
  namespace fs = std::filesystem;
  const TemporaryDirectory directory;
  const fs::path sysfs = fs::canonical(directory.path());
  const auto link = [&](const std::string& from, const std::string& to) {
    fs::create_directories((sysfs / from).parent_path());
    fs::create_directory_symlink(sysfs / "block" / to, sysfs / from);
  };
  for (const std::string disk : {"sda", "sdb", "sdc"}) {
    fs::create_directories(sysfs / "block" / disk / "device");
    fs::create_directories(sysfs / "block" / disk / (disk + "1") / "partition");
  }
  link("block/md0/slaves/sda1", "sda/sda1");
  link("block/md0/slaves/sdb1", "sdb/sdb1");
  link("block/dm-0/slaves/md0", "md0");
  link("dev/block/253:0", "dm-0");
  link("fs/btrfs/id/devices/sdb1", "sdb/sdb1");
  link("fs/btrfs/id/devices/sdc1", "sdc/sdc1");
  const auto disks = [&](dev_t device, const std::string& type) {
    std::vector<std::string> names;
    for (const fs::path disk :
         disks_under({.device = device, .point = "/", .type = type, .source = "/dev/sdc1"}, sysfs))
      names.push_back(disk.filename());
    return names;
  };
  EXPECT_THAT(disks(makedev(253, 0), "xfs"), ElementsAre("sda", "sdb"));
  EXPECT_THAT(disks(makedev(0, 40), "btrfs"), ElementsAre("sdb", "sdc"));
  EXPECT_THAT(disks(makedev(0, 41), "zfs"), ElementsAre("sda", "sdb", "sdc"));
  EXPECT_THAT(disks(makedev(0, 42), "nfs"), IsEmpty());
}

}  // namespace
}  // namespace weir::test
