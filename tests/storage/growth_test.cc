// A store on a device that has become larger.
#include "labmods/labkvs/format.hpp"
#include "tests/storage/rig.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

const std::string labkvs = "{type: labkvs}";

labkvs::Superblock superblock_of(const Disk& disk) {
  labkvs::Superblock superblock;
  std::memcpy(&superblock, disk.bytes.data(), sizeof superblock);
  return superblock;
}

/// Overwrites enough for segments to be reused, with values of up to several pieces.
void churn(Rig& rig, Contents& model, const std::string& prefix, int keys, int steps) {
  std::mt19937_64 random{model.size()};
  for (int step = 0; step < steps; ++step) {
    const std::string key = prefix + std::to_string(step < keys ? step : random() % keys);
    ASSERT_EQ(rig.put(key, model[key] = noise(random() % 40000, random())), 0) << step;
  }
}

struct Growth : testing::TestWithParam<Bytes> {
  Growth() {
    Rig rig{disk, labkvs};
    churn(rig, model, "old", 100, 500);
  }

  Disk disk{4_MiB};
  Contents model;
};

TEST_P(Growth, KeepsEveryValueAndGivesTheCapacityOfANewStore) {
  Disk other{GetParam()};
  disk.bytes.resize(GetParam().count);
  {
    Rig rig{disk, labkvs};
    EXPECT_EQ(rig.usage().capacity, Rig(other, labkvs).usage().capacity);
    ASSERT_TRUE(rig.contents() == model);
    const auto keys = static_cast<int>((GetParam() - 4_MiB).count * 3 / 4 / 20000);
    churn(rig, model, "new", keys, 3 * keys);
  }
  EXPECT_TRUE(Rig(disk, labkvs).contents() == model);
}

TEST_P(Growth, SurvivesAPowerFailureAtAnyPoint) {
  disk.bytes.resize(GetParam().count);
  int crashes = 0;
  disk.on_change = [&] {
    Disk crashed{disk.after_power_failure(), disk.random()};
    // Now and then the device has been given only a little more room by the next mount.
    labkvs::Superblock second;
    std::memcpy(&second, &crashed.bytes[labkvs::block_size], sizeof second);
    const bool is_small = superblock_of(crashed).segment_count == 32 && second.segment_count == 32;
    if (++crashes % 3 == 0 && is_small) crashed.bytes.resize((6_MiB).count);
    std::optional<Rig> recovered{std::in_place, crashed, labkvs};
    EXPECT_GT(recovered->usage().capacity, crashed.bytes.size() * 3 / 4) << crashes;
    EXPECT_EQ(recovered->put("after", "the crash"), 0);
    recovered.emplace(crashed, labkvs);
    EXPECT_EQ(recovered->erase("after"), 0);
    EXPECT_TRUE(recovered->contents() == model) << crashes;
  };
  const Rig rig{disk, labkvs};
  disk.on_change = {};
  EXPECT_GE(crashes, 5);
}

TEST_P(Growth, IgnoresWhatTheSameStoreLeftInTheNewRoom) {
  const std::string backup = disk.bytes;
  disk.bytes.resize(GetParam().count);
  {
    Contents later;
    Rig rig{disk, labkvs};
    churn(rig, later, "later", 150, 400);
  }
  disk.bytes.replace(0, backup.size(), backup);
  for (int mount = 0; mount < 3; ++mount) {
    Rig rig{disk, labkvs};
    ASSERT_TRUE(rig.contents() == model);
    churn(rig, model, "new", 50, 50);
  }
}

// The first size adds segments, and the second merges them.
INSTANTIATE_TEST_SUITE_P(ByALittleOrALot, Growth, testing::Values(9_MiB, 32_MiB));

TEST(Labkvs, AStoreChangesItsVersionOnlyWhenItsSegmentsAreMerged) {
  Disk disk{4_MiB};
  std::vector<uint32_t> versions;
  for (const Bytes size : {4_MiB, 31_MiB, 32_MiB, 40_MiB}) {
    disk.bytes.resize(size.count);
    const Rig rig{disk, labkvs};
    EXPECT_EQ(superblock_of(disk).size(), size.count);
    versions.push_back(superblock_of(disk).version);
  }
  EXPECT_THAT(versions, testing::ElementsAre(1, 1, 1, 2));
}

TEST(Labkvs, AnInspectionDoesNotGrowTheStore) {
  Disk disk{4_MiB};
  ASSERT_EQ(Rig(disk, labkvs).put("key", "value"), 0);
  disk.bytes.resize((32_MiB).count);
  const std::string before = disk.bytes;
  EXPECT_EQ(Rig(disk, labkvs, "kv::/lab", true).get("key"), "value");
  EXPECT_TRUE(disk.bytes == before);
}

}  // namespace
}  // namespace weir::test
