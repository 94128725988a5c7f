// labfs where a test must choose the moment. tests/e2e/test_file_stores.py compares it with the kernel's file system.
#include <fcntl.h>

#include <list>
#include <weir/posix_files.hpp>

#include "tests/storage/rig.hpp"
#include "tests/unit/support.hpp"
#include "tools/weir/store/inspection.hpp"

namespace weir::test {
namespace {

const std::string labfs = "{type: labfs, block: 4KiB}, {type: labkvs}";
const std::string mount = "fs::/lab";
constexpr uint64_t liveness_lock = 5 * files::liveness_lock_size;

int64_t open(Rig& rig, const std::string& path, uint32_t flags) {
  return rig.on_path(Op::open, path, {.tether = rig.id.queue != 0 ? liveness_lock : 0, .option = flags, .mode = 0644});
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
  const Descriptor held = rig.hold_liveness_lock(liveness_lock);
  rig.id = {7, 0};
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
  twice([&] { return open(rig, "new", O_CREAT | O_EXCL); });
  EXPECT_EQ(rig.contents(), (Contents{{"directory/log", "one two"}, {"new", ""}, {"plain", "one two"}}));

  // One that had not been carried out yet is.
  rig.id = {7, 100};
  EXPECT_EQ(rig.write(log, "!", files::at_position), 1);
  EXPECT_EQ(rig.get("directory/log"), "one two!");
}

/// The result of a write of one byte, by a process that meets a challenge with `descriptor`.
int64_t write_holding(Rig& rig, int64_t handle, const Descriptor& descriptor) {
  const int64_t challenge = rig.write(static_cast<uint64_t>(handle), "x", files::at_position);
  if (!files::is_challenge(challenge)) return challenge;
  struct flock byte {
    F_UNLCK, SEEK_SET, -challenge, 1, 0
  };
  ::fcntl(descriptor.get(), F_OFD_SETLK, &byte);
  const int64_t result = rig.write(static_cast<uint64_t>(handle), "x", files::at_position);
  byte.l_type = F_RDLCK;
  ::fcntl(descriptor.get(), F_OFD_SETLK, &byte);
  return files::is_challenge(result) ? -EBADF : result;
}

TEST(Labfs, AHandleServesThoseWhoHoldItsDescriptorAndNobodyElse) {
  Disk disk{4_MiB};
  Rig rig{disk, labfs, mount};
  const Descriptor roots = rig.hold_liveness_lock(liveness_lock);
  rig.id = {7, 0};
  const int64_t handle = open(rig, "file", O_CREAT | O_WRONLY);
  for (const uint32_t user : {0, 1000}) {
    rig.caller = {.user = user, .pid = 2};
    rig.id = {8 + user, 0};
    // Anybody can see which bytes are locked, and lock the same.
    EXPECT_EQ(write_holding(rig, handle, rig.hold_liveness_lock(liveness_lock)), -EBADF);
    EXPECT_EQ(write_holding(rig, handle, roots), 1);
    EXPECT_EQ(rig.write(static_cast<uint64_t>(handle), "x", files::at_position), 1);
  }
  EXPECT_EQ(rig.get("file"), "xxxx");
}

TEST(Labfs, AProcessThatOutlastsTheOwnerOfALivenessLockCannotSearchForTheHandle) {
  Disk disk{4_MiB};
  Rig rig{disk, labfs, mount};
  const Descriptor taken_over = rig.hold_liveness_lock(liveness_lock);
  rig.id = {7, 0};
  const int64_t handle = open(rig, "file", O_CREAT | O_WRONLY);
  rig.caller = {.user = 1000, .pid = 2};
  for (int64_t guess = 1; guess <= 2000; ++guess) {
    ASSERT_EQ(write_holding(rig, handle ^ guess << 20U, taken_over), -EBADF);
  }
  EXPECT_EQ(write_holding(rig, handle, taken_over), -EBADF);
}

uint64_t look_up_as_kernel(Rig& rig, std::string_view path) {
  files::Call call;
  const auto data = std::as_writable_bytes(std::span{&call, 1});
  EXPECT_EQ(rig.call({.op = Op::stat, .path = path, .data = data, .flags = files::flag::takes_reference}), 0);
  return call.status.node;
}

TEST(Labfs, AReplacedFileStaysUntilTheKernelForgetsItOrHasHadItsTime) {
  Disk disk{4_MiB};
  Rig rig{disk, labfs, mount};
  const auto replace = [&] {
    EXPECT_EQ(rig.apply({{"name", "old"}, {"new", "new"}}), 0);
    const uint64_t node = look_up_as_kernel(rig, "name");
    EXPECT_EQ(rig.on_path(Op::rename, "new", {}, "name"), 0);
    rig.run_for(20s);
    EXPECT_EQ(rig.on_path(Op::stat, "", {.start = {node}}), 0);
    return node;
  };
  std::pair<files::Call, files::References> forgetting{{.option = uint32_t(files::Closing::references)},
                                                       {replace(), 1}};
  EXPECT_EQ(rig.call({.op = Op::close, .data = std::as_writable_bytes(std::span{&forgetting, 1})}), 0);
  EXPECT_EQ(rig.on_path(Op::stat, "", {.start = {forgetting.second.node}}), -ENOENT);
  const uint64_t never_forgotten = replace();
  rig.run_for(11s);
  EXPECT_EQ(rig.on_path(Op::stat, "", {.start = {never_forgotten}}), -ENOENT);
}

TEST(Labfs, AReplacedFileThatIsKeptForTheKernelGivesWayToAWrite) {
  Disk disk{4_MiB};
  Rig rig{disk, labfs, mount};
  for (size_t part = 0; part < 40; ++part) {
    const int64_t handle = open(rig, "name", O_CREAT | O_WRONLY | O_APPEND);
    ASSERT_EQ(rig.write(static_cast<uint64_t>(handle), noise(60000, part), 0), 60000);
    ASSERT_EQ(rig.on_path(Op::close, "", on(handle)), 0);
  }
  look_up_as_kernel(rig, "name");
  ASSERT_EQ(rig.put("new", "small"), 0);
  ASSERT_EQ(rig.on_path(Op::rename, "new", {}, "name"), 0);
  EXPECT_EQ(rig.put("another", noise(1500000, 1)), 0);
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

/// A request whose answer the test does not wait for.
struct Sent {
  Sent(Rig& rig, Op op, std::string its_path, files::Call call = {}) : path{std::move(its_path)}, data{call, {}} {
    const auto note = [](void* self, const Request& ended) { static_cast<Sent*>(self)->result = ended.result; };
    rig.send({.op = op, .path = path, .data = std::as_writable_bytes(std::span{&data, 1})}, note, this);
  }

  std::string path;
  std::pair<files::Call, std::array<std::byte, 4096>> data;
  std::optional<int64_t> result;
};

TEST(Labfs, ReadsOfASlowDeviceOverlapAndHoldUpNothingElse) {
  Disk disk{4_MiB};
  for (int index = 0; index < 10; ++index) ASSERT_EQ(Rig(disk, labfs, mount).put(std::to_string(index), "value"), 0);
  Rig rig{disk, labfs + ", {type: fault, op: [read], delay: 100ms}", mount};
  ASSERT_EQ(rig.on_path(Op::stat, "8"), 0);
  ASSERT_EQ(rig.on_path(Op::stat, "9"), 0);
  std::list<Sent> cold;
  for (int index = 0; index < 8; ++index) cold.emplace_back(rig, Op::stat, std::to_string(index));
  // It keeps the front of a block, which it must read first.
  cold.emplace_back(rig, Op::truncate, "8", files::Call{.first = 2});
  const Sent warm{rig, Op::chmod, "9"};
  rig.run_for(50ms);
  EXPECT_EQ(warm.result, 0);
  for (const Sent& each : cold) EXPECT_EQ(each.result, std::nullopt) << each.path;
  rig.run_for(100ms);
  for (const Sent& each : cold) EXPECT_EQ(each.result, 0) << each.path;
  EXPECT_EQ(rig.get("8"), "va");
}

TEST(Labfs, ABlockThatChangesWhileItIsReadIsReadAgain) {
  Disk disk{4_MiB};
  ASSERT_EQ(Rig(disk, labfs, mount).put("file", "value"), 0);
  Rig rig{disk, labfs + ", {type: fault, op: [read], delay: 100ms}", mount};
  const int64_t handle = open(rig, "file", O_WRONLY);
  const Sent shortening{rig, Op::truncate, "file", {.first = 2}};
  rig.run_for(50ms);
  ASSERT_EQ(rig.write(static_cast<uint64_t>(handle), "other", 0), 5);
  rig.run_for(200ms);
  EXPECT_EQ(shortening.result, 0);
  EXPECT_EQ(rig.get("file"), "ot");
}

TEST(Labfs, ATimeAfter2262OutlastsTheMount) {
  Disk disk{4_MiB};
  const timespec late{15'000'000'000, 999'999'999};
  const timespec early{-2'000'000'000, 1};
  files::Call call;
  ASSERT_TRUE(files::set_times(call, early, late));
  ASSERT_EQ(Rig(disk, labfs, mount).on_path(Op::utime, "", call), 0);
  ASSERT_EQ(Rig(disk, labfs, mount).file_call(Op::stat, "", call), 0);
  const struct stat status = files::to_stat(call.status);
  EXPECT_EQ(std::pair(status.st_atim.tv_sec, status.st_atim.tv_nsec), std::pair(early.tv_sec, early.tv_nsec));
  EXPECT_EQ(std::pair(status.st_mtim.tv_sec, status.st_mtim.tv_nsec), std::pair(late.tv_sec, late.tv_nsec));
  EXPECT_EQ(status.st_mode, S_IFDIR | 0755);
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
