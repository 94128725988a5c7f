// Snapshots of a store that is being written, and the room that a store gives back.
#include <sys/wait.h>

#include <deque>

#include "tests/storage/rig.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

const std::string labkvs = "{type: labkvs}";

class Snapshot {
 public:
  explicit Snapshot(Rig& rig) : rig_{rig} {
    kv::SnapshotUsage usage;
    result = rig.call({.kind = Kind::key_value,
                       .op = Op::statfs,
                       .data = std::as_writable_bytes(std::span{&usage, 1}),
                       .flags = kv::flag::begins_snapshot});
    number_ = usage.snapshot;
  }

  void end() { send(Op::statfs, "", "", 0, kv::flag::ends_snapshot); }
  int64_t size_of(std::string_view key) { return send(Op::stat, key, "", 0); }

  Contents contents() {
    Contents all;
    for (int64_t size = 0; (size = send(Op::readdir, "", all.empty() ? "" : all.rbegin()->first, 100)) > 0;) {
      std::span page = std::as_bytes(std::span{room_}).first(static_cast<size_t>(size));
      for (std::string_view key; !(key = kv::take_key(page)).empty();) EXPECT_TRUE(all.emplace(key, "").second);
    }
    for (auto& [key, value] : all) value = room_.substr(0, static_cast<size_t>(send(Op::read, key, "", room_.size())));
    return all;
  }

  int64_t result = 0;

 private:
  int64_t send(Op op, std::string_view key, std::string_view after, size_t size,
               uint32_t flags = kv::flag::in_snapshot) {
    return rig_.call({.kind = Kind::key_value,
                      .op = op,
                      .path = key,
                      .data = std::as_writable_bytes(std::span{room_}).first(size),
                      .argument = number_,
                      .target = after,
                      .flags = flags});
  }

  Rig& rig_;
  uint64_t number_ = 0;
  std::string room_ = std::string(50000, '\0');
};

void change_at_random(Rig& rig, Contents& model, std::mt19937_64& random) {
  const std::string key = std::to_string(random() % 120);
  if (random() % 100 == 0) {
    const kv::Change onward{.action = kv::Change::Action::erase_onward, .key = key, .prefix_size = 1};
    ASSERT_EQ(rig.call({.kind = Kind::key_value, .op = Op::write, .changes = {&onward, 1}}), 0);
    std::erase_if(model, [&](const auto& each) { return each.first >= key && each.first[0] == key[0]; });
  } else if (random() % 4 == 0) {
    ASSERT_EQ(rig.erase(key), model.erase(key) == 1 ? 0 : -ENOENT);
  } else {
    ASSERT_EQ(rig.put(key, model[key] = noise(random() % 3 == 0 ? random() % 3 : random() % 30000, random())), 0);
  }
}

TEST(Snapshots, StayAsTheyWereWhileTheDeviceIsOverwrittenManyTimes) {
  for (const std::string& modules : {labkvs, "{type: cache}, {type: checksum}, {type: compress}, " + labkvs}) {
    Disk disk{4_MiB};
    Rig rig{disk, modules};
    std::mt19937_64 random{1};
    Contents model;
    std::deque<std::pair<Snapshot, Contents>> snapshots;
    for (int round = 0; round < 8; ++round) {
      for (int step = 0; step < (round % 2 == 0 ? 1500 : 50); ++step) change_at_random(rig, model, random);
      ASSERT_TRUE(rig.contents() == model);
      for (auto& [snapshot, expected] : snapshots) ASSERT_TRUE(snapshot.contents() == expected) << round;
      if (snapshots.size() == 2) {
        snapshots.front().first.end();
        snapshots.pop_front();
      }
      snapshots.emplace_back(Snapshot{rig}, model);
    }
    ASSERT_EQ(rig.sync(), 0);
    Disk crashed{disk.after_power_failure(), 1};
    EXPECT_TRUE(Rig(crashed, modules).contents() == model);
  }
}

TEST(Snapshots, AreDroppedRatherThanFailAWriter) {
  Disk disk{4_MiB};
  Rig rig{disk, labkvs};
  for (int key = 0; key < 300; ++key) ASSERT_EQ(rig.put(std::to_string(key), noise(8000, key)), 0);
  Snapshot snapshot{rig};
  for (int key = 0; key < 50; ++key) ASSERT_EQ(rig.put(std::to_string(key), noise(7000, key)), 0);
  EXPECT_EQ(snapshot.size_of("0"), 8000);
  for (int key = 50; key < 300; ++key) ASSERT_EQ(rig.put(std::to_string(key), noise(7000, key)), 0);
  EXPECT_EQ(snapshot.size_of("0"), -ESTALE);
}

TEST(Snapshots, ExpireWhenTheirReaderHasGoneOrNoLongerReads) {
  Disk disk{4_MiB};
  Rig rig{disk, labkvs};
  ASSERT_EQ(rig.put("key", "value"), 0);
  rig.caller.pid = static_cast<uint32_t>(::getpid());
  Snapshot of_the_living{rig};
  const pid_t child = ::fork();
  if (child == 0) ::_exit(0);
  ASSERT_EQ(::waitpid(child, nullptr, 0), child);
  rig.caller.pid = static_cast<uint32_t>(child);
  Snapshot of_the_dead{rig};
  rig.run_for(59min);
  EXPECT_EQ(of_the_dead.size_of("key"), -ESTALE);
  EXPECT_EQ(of_the_living.size_of("key"), 5);
  rig.run_for(61min);
  EXPECT_EQ(of_the_living.size_of("key"), -ESTALE);
}

TEST(Snapshots, AreBoundedInNumber) {
  Disk disk{4_MiB};
  Rig rig{disk, labkvs};
  Snapshot first{rig};
  for (int count = 1; count < 16; ++count) ASSERT_GT(Snapshot{rig}.result, 0);
  EXPECT_EQ(Snapshot{rig}.result, -EBUSY);
  first.end();
  EXPECT_GT(Snapshot{rig}.result, 0);
}

TEST(Labkvs, AnIdleStoreDiscardsTheRoomOfValuesThatWereDeletedAllOverIt) {
  Disk disk{16_MiB};
  Rig rig{disk, labkvs};
  const auto written = [&] { return disk.bytes.size() - std::ranges::count(disk.bytes, '\0'); };
  Contents model;
  for (int key = 0; key < 1200; ++key) ASSERT_EQ(rig.put(std::to_string(key), noise(10000, key)), 0);
  for (int key = 0; key < 1200; ++key) {
    if (key % 10 == 0) model[std::to_string(key)] = noise(10000, key);
    ASSERT_EQ(key % 10 == 0 ? 0 : rig.erase(std::to_string(key)), 0);
  }
  ASSERT_GT(written(), 11'000'000);
  rig.run_for(3s);
  EXPECT_LT(written(), 2'000'000);
  Disk crashed{disk.after_power_failure(), 1};
  EXPECT_TRUE(Rig(crashed, labkvs).contents() == model);
}

}  // namespace
}  // namespace weir::test
