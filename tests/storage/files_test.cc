// labfs where a test must choose the moment. tests/e2e/test_file_stores.py compares it with the kernel's file system.
#include <fcntl.h>

#include "tests/storage/rig.hpp"
#include "tests/unit/support.hpp"
#include "tools/weir/store/inspection.hpp"

namespace weir::test {
namespace {

const std::string labfs = "{type: labfs, block: 4KiB}, {type: labkvs}";
const std::string mount = "fs::/lab";

int64_t open(Rig& rig, const std::string& path, uint32_t flags) {
  return rig.on_path(Op::open, path, {.option = flags, .mode = 0644});
}
files::Call on(int64_t handle) { return {.start = {.handle = static_cast<uint64_t>(handle)}}; }

std::vector<std::string> problems_of(Disk& disk) {
  Rig rig{disk, labfs, mount, true};
  return must(cli::inspect_files({rig, "", [](const cli::Findings& /*findings*/, uint64_t /*used*/) {}})).problems;
}

/// Each step is one call that changes what the files hold, and `next` is what they hold after it.
void change_something(Rig& rig, std::mt19937_64& random, Contents& next) {
  const auto some_path = [&] { return (random() % 2 == 0 ? "a/" : "b/") + std::to_string(random() % 8); };
  const std::string path = some_path();
  const uint64_t choice = random() % 10;
  if (!next.contains(path)) {
    next[path];
    ASSERT_EQ(rig.on_path(Op::close, "", on(open(rig, path, O_CREAT | O_EXCL))), 0);
  } else if (choice < 6) {
    const size_t offset = random() % 60000;
    const std::string_view bytes = noise(1 + random() % 150000, random());
    next[path].resize(std::max(next[path].size(), offset + bytes.size()));
    next[path].replace(offset, bytes.size(), bytes);
    const int64_t handle = open(rig, path, O_WRONLY);
    ASSERT_EQ(rig.write(static_cast<uint64_t>(handle), bytes, offset), bytes.size());
    ASSERT_EQ(rig.on_path(Op::close, "", on(handle)), 0);
  } else if (choice == 6) {
    next[path].resize(random() % 100000);
    ASSERT_EQ(rig.on_path(Op::truncate, path, {.first = std::ssize(next[path])}), 0);
  } else if (choice == 7) {
    // It stays open, so that a crash finds orphans.
    ASSERT_GT(next[path].size() < 20000 ? open(rig, path, O_RDONLY) : 1, 0);
    next.erase(path);
    ASSERT_EQ(rig.on_path(Op::unlink, path), 0);
  } else {
    const std::string to = some_path();
    std::string moved = std::move(next.extract(path).mapped());
    next[to] = std::move(moved);
    ASSERT_EQ(rig.on_path(Op::rename, path, {}, to), 0);
  }
}

class FilesInAPowerFailure : public testing::TestWithParam<uint64_t> {};

TEST_P(FilesInAPowerFailure, KeepAllThatWasSyncedAndThenWholeCallsInOrder) {
  std::mt19937_64 random{GetParam()};
  Disk disk{4_MiB, GetParam()};
  std::vector<std::string> images;
  Rig rig{disk, labfs, mount};
  for (const char* directory : {"a", "b"}) ASSERT_EQ(rig.on_path(Op::mkdir, directory, {.mode = 0755}), 0);
  ASSERT_EQ(rig.sync(), 0);
  disk.on_change = [&] {
    if (random() % 3 == 0) images.push_back(disk.after_power_failure());
  };
  std::vector<Contents> possible{{}};
  for (int crashes = 0; crashes < 200 && !HasFailure();) {
    possible.push_back(possible.back());
    change_something(rig, random, possible.back());
    const bool has_synced = random() % 6 == 0 && rig.sync() == 0;
    for (std::string& image : std::exchange(images, {})) {
      Disk crashed{std::move(image), random()};
      ASSERT_THAT(problems_of(crashed), IsEmpty()) << "at crash " << crashes;
      ASSERT_GT(std::ranges::count(possible, Rig(crashed, labfs, mount).contents()), 0) << "at crash " << crashes;
      ++crashes;
    }
    if (has_synced) possible.erase(possible.begin(), possible.end() - 1);
  }
  disk.on_change = {};
}

INSTANTIATE_TEST_SUITE_P(TwoHundredTimes, FilesInAPowerFailure, testing::Range<uint64_t>(1, 3));

TEST(Labfs, ARequestThatIsReplayedAfterItWasCarriedOutIsNotCarriedOutTwice) {
  Disk disk{4_MiB};
  Rig rig{disk, labfs, mount};
  const auto log = static_cast<uint64_t>(open(rig, "log", O_CREAT | O_WRONLY | O_APPEND));
  const auto plain = static_cast<uint64_t>(open(rig, "plain", O_CREAT | O_WRONLY));
  auto twice = [&, number = uint64_t{0}](const std::function<int64_t()>& request) mutable {
    rig.id = {7, ++number};
    rig.is_replaying = false;
    const int64_t first = request();
    rig.is_replaying = true;
    EXPECT_GE(first, 0) << number;
    EXPECT_EQ(request(), first) << number;
  };
  for (const char* text : {"one ", "two"}) {
    twice([&] { return rig.write(log, text, files::at_position); });
    twice([&] { return rig.write(plain, text, files::at_position); });
  }
  twice([&] { return rig.on_path(Op::mkdir, "directory", {.mode = 0755}); });
  twice([&] { return rig.on_path(Op::link, "log", {}, "second"); });
  twice([&] { return rig.on_path(Op::rename, "log", {}, "directory/log"); });
  twice([&] { return rig.on_path(Op::unlink, "second"); });
  twice([&] { return std::min<int64_t>(rig.on_path(Op::open, "new", {.tether = 1, .option = O_CREAT | O_EXCL}), 0); });
  EXPECT_EQ(rig.contents(), (Contents{{"directory/log", "one two"}, {"new", ""}, {"plain", "one two"}}));

  // One that had not been carried out yet is.
  rig.id = {7, 100};
  EXPECT_EQ(rig.write(log, "!", files::at_position), 1);
  EXPECT_EQ(rig.get("directory/log"), "one two!");
}

TEST(Labfs, AFileThatWasOpenAndUnlinkedAtACrashGivesItsSpaceBack) {
  Disk disk{4_MiB};
  Rig rig{disk, labfs, mount};
  ASSERT_EQ(rig.write(static_cast<uint64_t>(open(rig, "gone", O_CREAT | O_WRONLY)), noise(1000000, 1), 0), 1000000);
  ASSERT_EQ(rig.on_path(Op::unlink, "gone"), 0);
  ASSERT_EQ(rig.sync(), 0);
  Disk crashed{disk.after_power_failure(), 1};
  EXPECT_GT(Rig(crashed, "{type: labkvs}").usage().used, 1000000);
  Rig(crashed, labfs, mount).run_for(1s);
  EXPECT_LT(Rig(crashed, "{type: labkvs}").usage().used, 1000);
}

TEST(Labfs, ACallThatFindsNoRoomChangesNothingAndFilesCanStillBeRemoved) {
  Disk disk{4_MiB};
  {
    Rig rig{disk, labfs, mount};
    const int64_t handle = open(rig, "large", O_CREAT | O_WRONLY);
    size_t size = 0;
    while (rig.write(static_cast<uint64_t>(handle), noise(50000, size), size) > 0) size += 50000;
    int count = 0;
    int64_t result = 0;
    while ((result = rig.on_path(Op::mkdir, std::to_string(count))) == 0) ++count;
    EXPECT_EQ(result, -ENOSPC);
    EXPECT_EQ(rig.on_path(Op::stat, std::to_string(count)), -ENOENT);
    EXPECT_EQ(rig.get("large").size(), size);
    EXPECT_EQ(rig.on_path(Op::unlink, "large"), 0);
    EXPECT_EQ(rig.on_path(Op::close, "", on(handle)), 0);
    EXPECT_EQ(rig.put("again", noise(size - 50000, 1)), 0);
  }
  EXPECT_THAT(problems_of(disk), IsEmpty());
}

TEST(Labfs, DamageIsNamedByItsFileWhichCanBeRemoved) {
  Disk disk{4_MiB};
  {
    Rig rig{disk, labfs, mount};
    ASSERT_EQ(rig.apply({{"dir/bad", noise(20000, 0)}, {"dir/good", "fine"}}), 0);
  }
  disk.bytes[disk.bytes.find(noise(100, 9000))] ^= 4;
  EXPECT_THAT(problems_of(disk), ElementsAre(StartsWith("\"/dir/bad\": it is damaged")));
  {
    Rig rig{disk, labfs, mount};
    EXPECT_EQ(rig.contents(), (Contents{{"dir/bad", "<EBADMSG>"}, {"dir/good", "fine"}}));
    EXPECT_TRUE(rig.get("dir/bad", 0, 8192) == noise(8192, 0));
    EXPECT_EQ(rig.on_path(Op::unlink, "dir/bad"), 0);
  }
  EXPECT_THAT(problems_of(disk), IsEmpty());
}

TEST(Labfs, AsAStoreListsPathsInTheOrderOfTheirBytes) {
  Disk disk{4_MiB};
  Rig rig{disk, labfs, mount};
  const std::vector<std::string> keys{"a-b", "a.c", "a/b/c", "a/b0", "a/c", "a0", "b"};
  for (const std::string& key : keys) ASSERT_EQ(rig.put(key, key), 0);
  EXPECT_EQ(rig.list("", 8), keys);
  EXPECT_THAT(rig.list("a/b", 8), ElementsAre("a/b/c", "a/b0"));
  EXPECT_EQ(rig.apply({{"new/file", "x"}, {"b", std::nullopt}, {"a", "a directory is in the way"}}), -EISDIR);
  EXPECT_EQ(rig.put("a/../b", "x"), -EINVAL);
  EXPECT_EQ(rig.list(), keys);
}

}  // namespace
}  // namespace weir::test
