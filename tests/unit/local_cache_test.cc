// The cache's index and its rules of time, on real files and under a virtual clock.
#include <rapidcheck.h>

#include <fstream>
#include <numeric>

#include "labmods/local_cache/directory.hpp"
#include "support.hpp"

namespace weir::test {
namespace {

using namespace labmods::caching;
namespace fs = std::filesystem;

class CacheRig final : public Host {
 public:
  explicit CacheRig(Bytes size = 1_MiB) {
    if (prepare(folder_, *this) != 0) throw std::runtime_error{"no cache"};
    set_limits(usage, folder_, *this, size);
  }

  std::string make(const std::string& name, size_t size) {
    const fs::path path = root_.path() / "share" / name;
    fs::create_directories(path.parent_path());
    std::ofstream{path} << std::string(size, 'x');
    fs::last_write_time(path, fs::file_time_type::clock::now() - 24h);
    return path;
  }

  Index index() {
    int error = 0;
    return Index::open(kernel_, folder_, time, error);
  }

  bool is_trusted(const std::string& path) {
    return is_fresh(index(), index().find(index().key_of(path)), path, ttl, time);
  }

  Fetcher::Outcome open(const std::string& path) {
    Folder folder{kernel_, *this, folder_, index()};
    const Request cause{.path = path};
    Fetcher fetcher{kernel_, folder, usage, ttl, cause};
    Found found = is_trusted(path) ? index().find(index().key_of(path)) : fetcher.look_up();
    index().note_use(*found.entry);
    return fetcher.fetch(found);
  }

  [[nodiscard]] uint64_t room_of_copies_on_disk() const {
    uint64_t room = 0;
    std::error_code none_yet;
    for (const auto& each : fs::recursive_directory_iterator{fs::path{folder_} / files_folder, none_yet}) {
      room += each.is_regular_file() ? room_for(each.file_size()).count : 0;
    }
    return room;
  }

  Instant now() override { return time; }
  ChannelId channel_for(ChannelId parent, Per /*per*/, const Caller& /*caller*/) override { return parent; }
  uint32_t lease_generation() override { return 0; }
  void recall_leases() override {}

  Instant time{1h};
  Duration ttl = 60s;
  Usage usage{};

 private:
  TemporaryDirectory root_;
  std::string folder_ = root_.path() / "cache" / folder_name;
  PlainCalls kernel_;
};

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
