// labkvs and the modules above it, while nothing goes wrong with the device.
#include <fstream>

#include "labmods/labkvs/index.hpp"
#include "runtime/plan/registry.hpp"
#include "tests/storage/rig.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

const std::string labkvs = "{type: labkvs}";

class KeyFile {
 public:
  explicit KeyFile(uint64_t seed) { std::ofstream{directory_.path() / "key"} << noise(32, seed); }
  [[nodiscard]] std::string module(const std::string& more = "") const {
    return "{type: encrypt, key_file: " + (directory_.path() / "key").string() + more + "}, ";
  }

 private:
  TemporaryDirectory directory_;
};

TEST(Scanner, StoresTheBytesThatItScannedWhateverTheClientDoesToThemAfterwards) {
  if (!find_module_type({"scanner"})) GTEST_SKIP() << "Weir was built without YARA";
  const TemporaryDirectory directory;
  const std::string rules = directory.path() / "rules";
  std::ofstream{rules} << R"(rule marked { strings: $mark = "banned" condition: $mark })";
  // The cache passes on changes that point into the client's buffer, and the delay is the client's chance.
  const std::string scanned = "{type: scanner, rules: " + rules + "}, {type: fault, op: write, delay: 1s}, " + labkvs;
  for (const char* front : {"", "{type: cache}, "}) {
    Disk disk{4_MiB};
    Rig rig{disk, front + scanned};
    std::string buffer = "benign";
    rig.send(
        Rig::put_request("key", buffer), [](void* /*argument*/, const Request& /*ended*/) {}, nullptr);
    rig.run_for(500ms);
    buffer.replace(0, 6, "banned");
    rig.run_for(1s);
    EXPECT_EQ(rig.get("key"), "benign") << front;
    EXPECT_EQ(rig.put("key", buffer), -EPERM) << front;
  }
}

TEST(Index, AgreesWithAMap) {
  std::mt19937_64 random{1};
  labkvs::Index index;
  std::map<std::string, uint32_t> model;
  for (uint32_t step = 0; step < 60000; ++step) {
    const uint64_t number = random() % 6000;
    const std::string key = std::string(number % 7 == 0 ? number % 1000 : number % 9, number % 2 == 0 ? '\xff' : '\0') +
                            std::to_string(number);
    // It grows and shrinks by turns, so that pages are split and merged.
    if (random() % 10 < (step / 15000 % 2 == 0 ? 9U : 1U)) {
      const auto [item, is_new] = index.insert(key);
      ASSERT_EQ(is_new, !model.contains(key));
      ASSERT_EQ(item->size, model[key]);
      model[key] = item->size = step;
    } else {
      ASSERT_EQ(index.find(key) != nullptr, model.erase(key) == 1);
      index.erase(key);
    }
    if (step % 1000 != 0) continue;
    auto expected = model.lower_bound(key);
    index.visit_from(key, [&](const labkvs::Item& item) {
      return expected != model.end() && item.key() == expected->first && (++expected, true);
    });
    ASSERT_TRUE(expected == model.end()) << step;
    ASSERT_EQ(index.size(), model.size());
  }
}

TEST(Index, GrowsAndShrinksWithTheLongestKeysInAnyOrder) {
  constexpr int count = 3000;
  const auto key_of = [](int number) { return std::string(kv::longest_key - 5, 'x') + std::to_string(10000 + number); };
  std::vector<std::vector<int>> orders(4, std::vector<int>(count));
  for (int step = 0; step < count; ++step) {
    orders[0][step] = step;
    orders[1][step] = count - 1 - step;
    orders[2][step] = step % 2 == 0 ? step / 2 : count - 1 - step / 2;
    orders[3][step] = step * 7919 % count;
  }
  for (const std::vector<int>& adding : orders) {
    for (const std::vector<int>& erasing : orders) {
      labkvs::Index index;
      for (const int number : adding) index.insert(key_of(number));
      EXPECT_LT(index.memory() / count, 5 * kv::longest_key);
      int seen = 7;
      index.visit_from(key_of(seen),
                       [&](const labkvs::Item& item) { return item.key() == key_of(seen) && ++seen > 0; });
      EXPECT_EQ(seen, count);
      for (const int number : erasing) {
        ASSERT_NE(index.find(key_of(number)), nullptr);
        index.erase(key_of(number));
      }
      EXPECT_EQ(index.memory(), labkvs::Index{}.memory());
    }
  }
}

TEST(Index, TakesUnderAHundredBytesAKey) {
  std::mt19937_64 random{1};
  labkvs::Index index;
  for (int count = 0; count < 50000; ++count) index.insert(noise(16, random()));
  EXPECT_LT(index.memory() / index.size(), 100);
}

void compare_with_a_map(const std::string& modules, uint64_t seed, uint64_t alignment = 1) {
  std::mt19937_64 random{seed};
  Disk disk{8_MiB, seed};
  disk.alignment = alignment;
  std::optional<Rig> rig{std::in_place, disk, modules};
  Contents model;
  const std::string text(300000, 'a');
  const auto some_key = [&] { return "k" + std::to_string(random() % 5) + '/' + std::to_string(random() % 12); };
  const auto some_value = [&] {
    const size_t size = random() % (random() % 8 == 0 ? text.size() : (random() % 2 == 0 ? 20000 : 3));
    return random() % 3 == 0 ? std::string_view{text}.substr(0, size) : noise(size, random());
  };
  for (int step = 0; step < 3000; ++step) {
    const std::string key = some_key();
    const uint64_t choice = random() % 100;
    if (choice < 35) {
      ASSERT_EQ(rig->put(key, model[key] = some_value(), choice < 3 ? kv::flag::durable : 0), 0) << step;
    } else if (choice < 45) {
      ASSERT_EQ(rig->erase(key), model.erase(key) == 1 ? 0 : -ENOENT) << step;
    } else if (choice < 55) {
      std::vector<std::pair<std::string, std::optional<std::string_view>>> batch(random() % 6);
      for (auto& [its_key, value] : batch) {
        model.erase(its_key = some_key());
        if (random() % 3 != 0) model[its_key] = *(value = some_value());
      }
      ASSERT_EQ(rig->apply(batch), 0) << step;
    } else if (choice < 95) {
      const size_t offset = choice < 75 ? 0 : random() % 40000;
      const size_t size = choice < 75 ? SIZE_MAX : random() % 40000;
      const std::string expected =
          model.contains(key) ? model[key].substr(std::min(offset, model[key].size()), size) : "<ENOENT>";
      ASSERT_TRUE(rig->get(key, offset, size) == expected) << step;
    } else if (choice < 99) {
      const std::string prefix = key.substr(0, random() % 5);
      std::vector<std::string> expected;
      for (auto at = model.lower_bound(prefix); at != model.end() && at->first.starts_with(prefix); ++at)
        expected.push_back(at->first);
      ASSERT_EQ(rig->list(prefix, 30), expected) << step;
    } else {
      rig.emplace(disk, modules);
    }
  }
  EXPECT_TRUE(rig->contents() == model);
}

TEST(Labkvs, AgreesWithAMap) { compare_with_a_map(labkvs, 1); }
TEST(Labkvs, AgreesWithAMapOnADeviceThatNeedsAlignment) { compare_with_a_map(labkvs, 2, 4096); }

TEST(Transforms, AgreeWithAMapInAnyOrder) {
  const KeyFile key{1};
  compare_with_a_map("{type: cache, size: 512KiB}, {type: checksum}, {type: compress}, " + key.module() + labkvs, 3);
  compare_with_a_map("{type: compress, algorithm: lz4}, {type: cache, size: 512KiB}, " + labkvs, 4);
}

TEST(Labkvs, AReadSeesOneValueWhileItIsOverwrittenAndItsSegmentsAreWanted) {
  Disk disk{4_MiB};
  Rig rig{disk, labkvs};
  static constexpr size_t size = 300000;
  struct Reader {
    std::string room = std::string(size, '\0');
    bool is_idle = true;
    int reads = 0;
  } reader;
  for (uint64_t round = 0; round < 300; ++round) {
    std::string value{noise(size, round)};
    value.replace(0, sizeof round, reinterpret_cast<const char*>(&round), sizeof round);
    ASSERT_EQ(rig.put(std::to_string(round % 5), value), 0);
    if (round < 5 || !std::exchange(reader.is_idle, false)) continue;
    static constexpr std::array keys{"0", "1", "2", "3", "4"};
    Request read = Rig::put_request(keys.at((round + 1) % 5), reader.room);
    read.op = Op::read;
    const auto check = [](void* argument, const Request& ended) {
      Reader& own = *static_cast<Reader*>(argument);
      uint64_t written_in = 0;
      std::memcpy(&written_in, own.room.data(), sizeof written_in);
      EXPECT_EQ(ended.result, size);
      EXPECT_TRUE(own.room.substr(8) == noise(size, written_in).substr(8));
      own.is_idle = ++own.reads > 0;
    };
    rig.send(read, check, &reader);
  }
  rig.run_until([&] { return reader.is_idle; });
  EXPECT_GT(reader.reads, 20);
}

TEST(Labkvs, DurableWritesThatComeTogetherShareASync) {
  Disk disk{8_MiB};
  Rig rig{disk, labkvs};
  const uint64_t earlier = disk.syncs;
  int ended = 0;
  for (int count = 0; count < 100; ++count) {
    rig.send(
        Rig::put_request("key", "value", kv::flag::durable),
        [](void* all, const Request& one) { *static_cast<int*>(all) += one.result == 5; }, &ended);
  }
  rig.run_until([&] { return ended == 100; });
  EXPECT_LE(disk.syncs - earlier, 2);
}

TEST(Labkvs, AFullDeviceRefusesStillDeletesAndGetsItsSpaceBack) {
  for (const size_t size : {60, 5000, 200000}) {
    Disk disk{4_MiB};
    std::optional<Rig> rig{std::in_place, disk, labkvs};
    const auto fill = [&] {
      int count = 0;
      int64_t result = 0;
      while ((result = rig->put(std::to_string(count), noise(size, count))) == 0) ++count;
      EXPECT_EQ(result, -ENOSPC);
      return count;
    };
    const int first = fill();
    EXPECT_GT(rig->usage().used + size + 1000, rig->usage().capacity) << size;
    rig.emplace(disk, labkvs);
    EXPECT_EQ(rig->get(std::to_string(first)), "<ENOENT>");
    for (int count = 0; count < first; ++count) {
      ASSERT_TRUE(rig->get(std::to_string(count)) == noise(size, count));
      // From all over the device, so that no segment falls empty by itself.
      if (count % 2 == 0) {
        ASSERT_EQ(rig->erase(std::to_string(count)), 0) << size << ' ' << count;
      }
    }
    for (int count = 1; count < first; count += 2) ASSERT_EQ(rig->erase(std::to_string(count)), 0);
    EXPECT_EQ(rig->usage().used, 0);
    EXPECT_EQ(fill(), first) << size;
  }
}

TEST(Labkvs, TenTimesTheDeviceIsOverwrittenAtSeventyPercentFull) {
  for (const size_t size : {2000, 8192, 100000}) {
    Disk disk{16_MiB};
    std::mt19937_64 random{size};
    std::vector<uint64_t> seeds(disk.bytes.size() * 7 / 10 / size);
    {
      Rig rig{disk, labkvs};
      for (size_t step = 0; step < seeds.size() + 10 * disk.bytes.size() / size; ++step) {
        const size_t key = step < seeds.size() ? step : random() % seeds.size();
        ASSERT_EQ(rig.put(std::to_string(key), noise(size, seeds[key] = random())), 0) << size << ' ' << step;
      }
    }
    Rig rig{disk, labkvs};
    for (size_t key = 0; key < seeds.size(); ++key)
      ASSERT_TRUE(rig.get(std::to_string(key)) == noise(size, seeds[key]));
  }
}

TEST(Labkvs, WhatIsOverALimitOrMalformedIsRefusedWhole) {
  Disk disk{4_MiB};
  Rig rig{disk, labkvs};
  EXPECT_EQ(rig.put(std::string(1024, 'k'), "v"), 0);
  EXPECT_EQ(rig.put(std::string(1025, 'k'), "v"), -ENAMETOOLONG);
  EXPECT_EQ(rig.put("", "v"), -EINVAL);
  EXPECT_EQ(rig.put("k", std::string(kv::largest_value + 1, 'v')), -EFBIG);
  EXPECT_EQ(rig.apply({{"fine", "v"}, {std::string(1025, 'k'), "v"}}), -ENAMETOOLONG);
  EXPECT_EQ(rig.apply({{"fine", "v"}, {"large", noise((4_MiB).count, 0)}}), -ENOSPC);
  for (uint64_t seed = 0; seed < 200; ++seed) EXPECT_LT(rig.put("", noise(1 + seed, seed), kv::flag::batch), 0);
  EXPECT_EQ(rig.list().size(), 1);
}

TEST(Labkvs, AfterItsDeviceFailsItTakesNoWriteAndStillReads) {
  Disk disk{4_MiB};
  Rig rig{disk, labkvs};
  ASSERT_EQ(rig.put("kept", "yes"), 0);
  disk.error = EIO;
  EXPECT_EQ(rig.sync(), -EIO);
  disk.error = 0;
  EXPECT_EQ(rig.put("later", "no"), -EIO);
  EXPECT_EQ(rig.sync(), -EIO);
  EXPECT_EQ(rig.get("kept"), "yes");
}

TEST(Labkvs, GoesOnWhileModulesComeAndGoAboveAndBelowIt) {
  Disk disk{4_MiB};
  Rig rig{disk, labkvs};
  ASSERT_EQ(rig.put("before", std::string(1000, 'b')), 0);
  must(rig.change("{type: compress}, {type: labkvs}, {type: split}"));
  ASSERT_EQ(rig.put("after", std::string(1000, 'a')), 0);
  must(rig.change("{type: compress, algorithm: lz4}, {id: renamed, type: labkvs}"));
  EXPECT_EQ(rig.contents(), (Contents{{"before", std::string(1000, 'b')}, {"after", std::string(1000, 'a')}}));
}

TEST(Transforms, AStackMayCompressOnlyLargeValues) {
  Disk disk{4_MiB};
  const std::string small(1000, 's');
  const std::string large(100000, 'l');
  {
    Rig rig{disk, "{type: classifier, rules: [{match: {op: write, size: '<4KiB'}, next: labkvs}]}, {type: compress}, " +
                      labkvs};
    ASSERT_EQ(rig.put("small", small), 0);
    ASSERT_EQ(rig.put("large", large), 0);
    EXPECT_TRUE(rig.get("small") == small && rig.get("large") == large);
    EXPECT_LT(rig.usage().used, 2000);
  }
  Rig without{disk, labkvs};
  EXPECT_EQ(without.get("small"), small);
  EXPECT_EQ(without.get("large"), "<EMEDIUMTYPE>");
}

TEST(Transforms, AWrongKeyOrAMissingModuleIsAnError) {
  Disk disk{4_MiB};
  const KeyFile right{1};
  const KeyFile wrong{2};
  ASSERT_EQ(Rig(disk, labkvs).put("planted", "in the clear"), 0);
  ASSERT_EQ(Rig(disk, right.module() + labkvs).put("secret", "attack at dawn"), 0);
  EXPECT_EQ(disk.bytes.find("attack at dawn"), std::string::npos);
  EXPECT_EQ(Rig(disk, right.module() + labkvs).get("secret", 7), "at dawn");
  EXPECT_EQ(Rig(disk, wrong.module() + labkvs).get("secret"), "<EKEYREJECTED>");
  EXPECT_EQ(Rig(disk, "{type: cache}, {type: compress}, " + labkvs).get("secret"), "<ENOKEY>");
  EXPECT_EQ(Rig(disk, right.module() + labkvs).get("planted"), "<EMEDIUMTYPE>");
  EXPECT_EQ(Rig(disk, right.module(", accept_plain: true") + labkvs).get("planted"), "in the clear");
}

TEST(Transforms, AWrongKeyCannotAddToAStoreUntilTheOtherKeysValuesAreGone) {
  Disk disk{4_MiB};
  const KeyFile right{1};
  const KeyFile wrong{2};
  const std::string below = "{type: checksum}, " + labkvs;
  ASSERT_EQ(Rig(disk, labkvs).put("a plain one", "value"), 0);
  ASSERT_EQ(Rig(disk, right.module() + below).apply({{"one", "1"}, {"two", "2"}}), 0);
  Rig rig{disk, wrong.module(", sole_key: true") + below};
  EXPECT_EQ(rig.put("new", "value"), -EKEYREJECTED);
  EXPECT_EQ(rig.apply({{"one", std::nullopt}, {"two", "value"}}), -EKEYREJECTED);
  EXPECT_EQ(rig.list(), (std::vector<std::string>{"a plain one", "one", "two"}));
  EXPECT_EQ(rig.erase("one"), 0);
  EXPECT_EQ(rig.put("new", "value"), -EKEYREJECTED);
  EXPECT_EQ(rig.apply({{"two", std::nullopt}}), 0);
  EXPECT_EQ(rig.put("new", "value"), 0);
  EXPECT_EQ(rig.get("new"), "value");
}

TEST(Transforms, AStoreWithMixedKeysTakesEachOfThemAndNoOther) {
  Disk disk{4_MiB};
  const KeyFile first{1};
  const KeyFile second{2};
  const KeyFile third{3};
  {
    Rig rig{disk, first.module() + labkvs};
    for (int number = 0; number < 1000; ++number) ASSERT_EQ(rig.put("key " + std::to_string(number), "value"), 0);
  }
  ASSERT_EQ(Rig(disk, second.module() + labkvs).put("last", "value"), 0);
  EXPECT_EQ(Rig(disk, first.module(", sole_key: true") + labkvs).put("more", "value"), 0);
  EXPECT_EQ(Rig(disk, second.module(", sole_key: true") + labkvs).put("most", "value"), 0);
  EXPECT_EQ(Rig(disk, third.module(", sole_key: true") + labkvs).put("none", "value"), -EKEYREJECTED);
}

TEST(Transforms, AValueThatWasAlteredOrPutUnderAnotherKeyIsAnError) {
  const KeyFile key{1};
  for (const std::string& module : {key.module(), std::string{"{type: checksum}, "}}) {
    Disk disk{4_MiB};
    ASSERT_EQ(Rig(disk, module + labkvs).put("own", "value"), 0);
    {
      Rig bare{disk, labkvs};
      kv::Fetched stored;
      ASSERT_EQ(std::min<int64_t>(bare.call({.kind = Kind::key_value, .path = "own", .fetched = &stored}), 0), 0);
      const kv::Buffer altered{stored.value.bytes()};
      altered.bytes().back() ^= std::byte{1};
      const std::array changes{kv::Change{.key = "other", .value = stored.value.bytes(), .form = stored.form},
                               kv::Change{.key = "own", .value = altered.bytes(), .form = stored.form}};
      ASSERT_EQ(bare.call({.kind = Kind::key_value, .op = Op::write, .changes = changes}), 0);
    }
    EXPECT_EQ(Rig(disk, module + labkvs).contents(), (Contents{{"own", "<EBADMSG>"}, {"other", "<EBADMSG>"}}));
  }
}

TEST(Cache, SparesTheDeviceOnlyForWhatFits) {
  Disk disk{8_MiB};
  {
    Rig rig{disk, labkvs};
    for (int key = 0; key < 100; ++key) ASSERT_EQ(rig.put(std::to_string(key), noise(10000, key)), 0);
  }
  Rig rig{disk, "{type: cache, size: 256KiB}, " + labkvs};
  const auto read_from_device = [&](int keys) {
    const uint64_t earlier = disk.bytes_read;
    for (int key = 0; key < keys; ++key) EXPECT_TRUE(rig.get(std::to_string(key)) == noise(10000, key));
    return disk.bytes_read - earlier;
  };
  EXPECT_EQ(read_from_device(20), 200000);
  EXPECT_EQ(read_from_device(20), 0);
  read_from_device(100);
  EXPECT_EQ(read_from_device(100), 1000000);
}

}  // namespace
}  // namespace weir::test
