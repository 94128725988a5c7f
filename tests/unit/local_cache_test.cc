// The cache's index and its rules of time.
#include <rapidcheck.h>

#include <numeric>

#include "cache_rig.hpp"

namespace weir::test {
namespace {

using enum Fetcher::Outcome;

TEST(LocalCache, AnEntryIsTrustedForItsTtlAndThenRenewedWithNoFetch) {
  CacheRig cache;
  const std::string file = cache.make("file", 100);
  EXPECT_EQ(cache.open(file), copied);
  cache.time += 60s - 1ns;
  EXPECT_TRUE(cache.is_trusted(file));
  cache.time += 1ns;
  EXPECT_FALSE(cache.is_trusted(file));
  EXPECT_EQ(cache.open(file), present);
  EXPECT_TRUE(cache.is_trusted(file));

  cache.make("file", 200);
  cache.time += 60s;
  EXPECT_EQ(cache.open(file), copied);
  EXPECT_EQ(cache.usage.fetched_bytes, 300);
}

TEST(LocalCache, NothingIsTrustedThatWasLearntWhileAChangeSettled) {
  CacheRig cache;
  cache.ttl = forever;
  const std::string inner = cache.make("a/b/file", 100);
  const std::string beside = cache.make("ab/file", 100);
  for (const std::string& file : {inner, beside}) cache.open(file);
  Changes{cache.index()}.note_tree(parent_of(parent_of(inner)), cache.time + settling_time);
  EXPECT_FALSE(cache.is_trusted(inner));
  EXPECT_TRUE(cache.is_trusted(beside));

  cache.time += settling_time - 1ns;
  cache.open(inner);
  cache.time += 1s;
  EXPECT_FALSE(cache.is_trusted(inner));
  cache.open(inner);
  cache.time += 24h * 365;
  EXPECT_TRUE(cache.is_trusted(inner));
}

TEST(LocalCache, NoMappedFileIsForgottenHoweverManyThereAre) {
  CacheRig cache;
  PlainCalls kernel;
  const Changes changes{cache.index()};
  const auto is_written = [&](uint64_t inode) { return changes.has_writer(kernel, inode); };
  std::vector<uint64_t> inodes(20'000);
  std::iota(inodes.begin(), inodes.end(), 1);
  EXPECT_EQ(std::ranges::count_if(inodes, is_written), 0);
  for (const uint64_t inode : inodes) changes.add_writer(inode, ::getpid(), Changes::while_alive);
  EXPECT_EQ(std::ranges::count_if(inodes, is_written), inodes.size());
}

TEST(LocalCache, ANewWorkingSetTakesThePlaceOfAnOldOne) {
  CacheRig cache;
  const auto hits_in_the_last_epoch = [&](const std::string& set, int epochs) {
    std::vector<std::string> files(30);
    for (int number = 0; std::string & file : files) file = cache.make(set + std::to_string(number++), 32'000);
    long hits = 0;
    while (epochs-- > 0) hits = std::ranges::count(files, present, [&](const auto& file) { return cache.open(file); });
    return hits;
  };
  EXPECT_EQ(hits_in_the_last_epoch("old", 3), 30);
  EXPECT_EQ(hits_in_the_last_epoch("new", 2), 30);
  EXPECT_EQ(hits_in_the_last_epoch("old", 6), 30);
}

TEST(LocalCache, ItKeepsToItsSizeAndItsTotalIsThatOfItsCopies) {
  EXPECT_TRUE(rc::check([] {
    CacheRig cache{64_KiB};
    for (const int number : *rc::gen::container<std::vector<int>>(8, rc::gen::inRange(0, 12))) {
      const std::string file =
          cache.make(std::to_string(number % 3) + '/' + std::to_string(number), *rc::gen::inRange<size_t>(0, 70'000));
      cache.time += *rc::gen::element<Duration>(1s, 61s);
      cache.open(file);
      RC_ASSERT(used_room(cache.index().header()).count <= (64_KiB).count);
      RC_ASSERT(cache.index().header().held_bytes.load() == cache.room_of_copies_on_disk());
    }
    RC_ASSERT(cache.usage.problem.load() == 0);
  }));
}

}  // namespace
}  // namespace weir::test
