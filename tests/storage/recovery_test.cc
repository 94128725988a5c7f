// labkvs after power failures, flipped bits and worse.
#include "labmods/labkvs/format.hpp"
#include "tests/storage/rig.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

const std::string labkvs = "{type: labkvs}";

using State = std::map<std::string, std::string_view>;

bool is_same(const Contents& contents, const State& state) {
  return std::ranges::equal(contents, state, [](const auto& left, const auto& right) {
    return left.first == right.first && left.second == right.second;
  });
}

std::string refusal_of(Disk& disk, const std::string& modules = labkvs) {
  try {
    const Rig rig{disk, modules};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "(mounted)";
}

/// Keeps a small device well filled, so that segments are emptied and checkpoints written all the time.
class CrashRun {
 public:
  explicit CrashRun(uint64_t seed) : random_{seed}, disk_{4_MiB, seed} { const Rig formatting{disk_, labkvs}; }

  /// Goes on from one of the images, as a machine would after it came back.
  void live_once(int crashes) {
    std::vector<std::pair<std::string, State>> survivors;
    std::vector<std::pair<std::string, std::vector<State>>> images;
    disk_.on_change = [&] {
      if (random_() % 3 == 0) images.emplace_back(disk_.after_power_failure(), possible_);
    };
    {
      Rig rig{disk_, labkvs};
      for (int checked = 0; checked < crashes && !testing::Test::HasFailure(); images.clear()) {
        step(rig);
        for (auto& [image, possible] : images) {
          Disk crashed{image, random_()};
          Rig recovered{crashed, labkvs};
          const Contents found = recovered.contents();
          const auto match = std::ranges::find_if(possible, [&](const State& state) { return is_same(found, state); });
          ASSERT_TRUE(match != possible.end()) << "at crash " << checked;
          ASSERT_EQ(recovered.usage().repaired_bits, 0);
          if (++checked == crashes) survivors.emplace_back(std::move(image), *match);
        }
      }
      disk_.on_change = {};
    }
    if (survivors.empty()) return;
    disk_ = Disk{std::move(survivors[0].first), random_()};
    possible_ = {survivors[0].second};
  }

 private:
  void step(Rig& rig) {
    State next = possible_.back();
    std::vector<std::pair<std::string, std::optional<std::string_view>>> batch(random_() % 4 == 0 ? 5 : 1);
    for (auto& [key, value] : batch) {
      next.erase(key = std::to_string(random_() % 90));
      if (random_() % 8 != 0)
        next[key] = *(value = noise(random_() % (random_() % 4 == 0 ? 150000 : 15000), random_()));
    }
    possible_.push_back(next);
    const int64_t result = rig.apply(batch);
    ASSERT_THAT(result, testing::AnyOf(0, -ENOSPC));
    if (result != 0) possible_.pop_back();
    if (random_() % 20 == 0) rig.run_for(30ms);
    if (random_() % 40 == 0) rig.run_for(2500ms);
    if (random_() % 12 != 0) return;
    ASSERT_EQ(rig.sync(), 0);
    possible_ = {possible_.back()};
  }

  std::mt19937_64 random_;
  Disk disk_;
  /// The state at the last sync, and after each batch since.
  std::vector<State> possible_{{}};
};

class PowerFailure : public testing::TestWithParam<uint64_t> {};

TEST_P(PowerFailure, LeavesAllThatWasSyncedAndThenWholeBatchesInOrder) {
  CrashRun run{GetParam()};
  for (int life = 0; life < 20 && !HasFailure(); ++life) run.live_once(life % 2 == 0 ? 48 : 2);
}

INSTANTIATE_TEST_SUITE_P(FiveHundredTimes, PowerFailure, testing::Range<uint64_t>(1, 5));

TEST(Labkvs, AFullStoreOfSmallValuesStillDeletesAfterAPowerFailureInACheckpoint) {
  Disk disk{4_MiB};
  std::vector<std::string> images;
  Rig rig{disk, labkvs};
  disk.on_change = [&] {
    if (disk.random() % 8 == 0) images.push_back(disk.bytes);
  };
  int count = 0;
  while (rig.put(std::to_string(count), "") == 0) ++count;
  for (int step = 0; step < 12000; ++step) ASSERT_EQ(rig.put(std::to_string(step * 7919 % count), ""), 0);
  disk.on_change = {};
  ASSERT_GT(images.size(), 5);
  for (std::string& image : images) {
    Disk crashed{std::move(image), 1};
    Rig recovered{crashed, labkvs};
    const std::vector<std::string> keys = recovered.list();
    for (size_t index = 0; index < keys.size(); index += 8) ASSERT_EQ(recovered.erase(keys[index]), 0);
  }
}

TEST(Labkvs, AWriteIsSyncedInTimeThoughNobodyAsks) {
  Disk disk{4_MiB};
  Rig rig{disk, "{type: labkvs, sync_after: 1s}"};
  ASSERT_EQ(rig.put("key", "value"), 0);
  rig.run_for(1010ms);
  Disk crashed{disk.after_power_failure(), 1};
  EXPECT_EQ(Rig(crashed, labkvs).get("key"), "value");
}

/// A store whose log is all that there is to read, as it is a moment after a sync.
struct Sample {
  explicit Sample(int count = 40) {
    Disk disk{4_MiB};
    Rig rig{disk, labkvs};
    for (int key = 0; key < count; ++key) {
      const std::string name = "key" + std::to_string(key);
      EXPECT_EQ(rig.put(name, contents[name] = noise(key < 40 ? 10 + key : 9000, 1000 * key)), 0);
    }
    EXPECT_EQ(rig.sync(), 0);
    rig.run_for(100ms);
    image = disk.bytes;
  }

  Contents contents;
  std::string image;
};

constexpr size_t first_segment = (128_KiB).count;

TEST(Labkvs, AFlippedBitIsPutRightOrIsAnErrorOfOneKey) {
  const Sample sample;
  std::mt19937_64 random{1};
  int errors = 0;
  uint64_t repairs = 0;
  for (int trial = 0; trial < 500; ++trial) {
    Disk disk{sample.image, 1};
    const size_t place = trial < 40 ? trial % 2 * 4096 + random() % 80
                                    : first_segment + (trial < 80 ? random() % 48 : 4096 + random() % 4600);
    disk.bytes[place] = static_cast<char>(disk.bytes[place] ^ 1 << random() % 8);
    Rig rig{disk, labkvs};
    Contents found = rig.contents();
    const auto damaged = std::ranges::find(found, "<EBADMSG>", &Contents::value_type::second);
    if (damaged != found.end()) {
      const std::string& value = damaged->second = sample.contents.at(damaged->first);
      ASSERT_LT(place - sample.image.find(value), value.size());
      ++errors;
    }
    ASSERT_EQ(found, sample.contents) << place;
    repairs += rig.usage().repaired_bits;
  }
  EXPECT_GT(errors, 50);
  EXPECT_GT(repairs, 200);
}

TEST(Labkvs, ADamagedValueStaysAnErrorWhenItsSegmentIsEmptied) {
  const Sample sample;
  Disk disk{sample.image, 1};
  disk.bytes[disk.bytes.find(sample.contents.at("key7"))] ^= 1;
  {
    Rig rig{disk, labkvs};
    for (int step = 0; step < 2000; ++step) ASSERT_EQ(rig.put(std::to_string(step * 7919 % 300), noise(8000, step)), 0);
  }
  Rig rig{disk, labkvs};
  EXPECT_EQ(rig.get("key7"), "<EBADMSG>");
  EXPECT_EQ(rig.get("key8"), sample.contents.at("key8"));
}

TEST(Labkvs, AHoleInTheLogIsRefusedAndAnInspectionReadsPastIt) {
  const Sample sample{100};
  for (const size_t place : {first_segment + 4096 + 1024, 2 * first_segment}) {
    Disk disk{sample.image, 1};
    disk.bytes.replace(place, 512, 512, '\0');
    const std::string before = disk.bytes;
    EXPECT_THAT(refusal_of(disk), HasSubstr("the store is damaged"));
    Rig inspection{disk, labkvs, "kv::/lab", true};
    EXPECT_EQ(inspection.usage().lost_stretches, 1);
    EXPECT_TRUE(inspection.get("key0") == sample.contents.at("key0") &&
                inspection.get("key99") == sample.contents.at("key99"));
    EXPECT_EQ(inspection.put("key0", "other"), -EROFS);
    EXPECT_TRUE(disk.bytes == before);
  }
}

/// Gives the first record at or after `place` other bytes under right checksums, which random damage never would.
void forge(std::string& image, size_t place, std::mt19937_64& random) {
  labkvs::Superblock superblock;
  std::memcpy(&superblock, image.data(), sizeof superblock);
  for (place = place / 8 * 8; place + 8192 < image.size(); place += 8) {
    labkvs::Head head;
    std::memcpy(&head, &image[place], sizeof head);
    if (head.magic != labkvs::Head::own_magic || head.checksum != head.own_checksum(superblock.store_id)) continue;
    if (head.size() > first_segment) return;
    const std::span directory{&image[place + sizeof head + head.body_size], head.directory_size};
    char& victim = directory.empty() || random() % 3 == 0 ? reinterpret_cast<char*>(&head)[8 + random() % 38]
                                                          : directory[random() % directory.size()];
    victim = static_cast<char>(random());
    head.directory_checksum = labkvs::checksum_of(std::as_bytes(directory));
    head.checksum = head.own_checksum(superblock.store_id);
    std::memcpy(&image[place], &head, sizeof head);
    return;
  }
}

TEST(Labkvs, RecoveryFromAnyBytesGivesAnErrorOrValuesThatWereWritten) {
  const Sample sample{80};
  std::mt19937_64 random{1};
  int refusals = 0;
  for (int trial = 0; trial < 300; ++trial) {
    Disk disk{sample.image, 1};
    const bool is_forged = trial % 2 == 0;
    for (uint64_t count = 1 + random() % 3; count-- > 0;) {
      const size_t place = first_segment + random() % (random() % 2 == 0 ? 9000 : 3 * first_segment);
      const size_t size = 1 + random() % 2000;
      if (is_forged) {
        forge(disk.bytes, place, random);
      } else {
        disk.bytes.replace(place, size,
                           random() % 2 == 0 ? noise(size, random()) : sample.image.substr(place + 4096, size));
      }
    }
    const Contents saved = Rig{disk, labkvs, "kv::/lab", true}.contents();
    for (const auto& [key, value] : is_forged ? Contents{} : saved) {
      ASSERT_TRUE(value == "<EBADMSG>" || value == sample.contents.at(key)) << trial;
    }
    if (refusal_of(disk) != "(mounted)") {
      ++refusals;
    } else if (!is_forged) {
      ASSERT_EQ(Rig(disk, labkvs).list().size(), sample.contents.size()) << trial;
    }
  }
  EXPECT_GT(refusals, 50);
  EXPECT_LT(refusals, 300);
}

TEST(Labkvs, TheRecordsOfAnEarlierStoreAreNotReplayed) {
  Disk disk{Sample{300}.image, 1};
  for (const size_t place : {size_t{0}, (3_MiB).count}) disk.bytes.replace(place, (1_MiB).count, (1_MiB).count, '\0');
  Contents expected;
  std::optional<Rig> rig;
  for (int key = 0; key < 150; ++key) {
    if (key % 10 == 0) rig.emplace(disk, labkvs);
    ASSERT_TRUE(key % 10 != 0 || rig->contents() == expected);
    ASSERT_EQ(rig->put(std::to_string(key), expected[std::to_string(key)] = noise(9000, key)), 0);
  }
}

TEST(Labkvs, FormatsOnlyAnEmptyDevice) {
  for (const size_t place : {size_t{510}, size_t{70000}, (4_MiB).count, (8_MiB).count - 1}) {
    Disk disk{8_MiB};
    disk.bytes[place] = 'x';
    EXPECT_THAT(refusal_of(disk), HasSubstr("holds something that is not a labkvs store"));
    EXPECT_EQ(disk.bytes.find_first_not_of('\0'), disk.bytes.find_last_not_of('\0'));
  }
  Disk empty{8_MiB};
  EXPECT_THAT(refusal_of(empty, "{type: labkvs, format: false}"), HasSubstr("it holds no store"));
  Disk small{1_MiB};
  EXPECT_THAT(refusal_of(small), HasSubstr("at least 4MiB"));
}

TEST(Labkvs, RefusesAStoreOfALaterVersionOrOnADeviceThatHasShrunk) {
  Disk disk{8_MiB};
  ASSERT_EQ(refusal_of(disk), "(mounted)");
  Disk shrunk{disk.bytes.substr(0, (4_MiB).count), 1};
  EXPECT_THAT(refusal_of(shrunk), HasSubstr("the store has 8MiB, but its device only 4MiB"));
  labkvs::Superblock later;
  std::memcpy(&later, disk.bytes.data(), sizeof later);
  later.version = 3;
  ++later.generation;
  later.checksum = later.own_checksum();
  std::memcpy(disk.bytes.data(), &later, sizeof later);
  EXPECT_THAT(refusal_of(disk), HasSubstr("of version 3, and this Weir reads versions 1 and 2"));
}

}  // namespace
}  // namespace weir::test
