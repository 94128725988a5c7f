// Several callers, and a runtime that is killed at random moments and replays all that it had not answered.
#include <fcntl.h>

#include <list>
#include <weir/completions.hpp>

#include "tests/storage/rig.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

constexpr uint64_t liveness_lock = 5 * files::liveness_lock_size;
constexpr int kills = 60;

/// One slot of a queue. It sends `next` again and again, and `check` is shown each result.
struct Slot {
  std::function<Request(Slot&)> next;
  std::function<void(Slot&, int64_t result)> check;
  /// How many of its requests have been answered.
  uint64_t count = 0;
  Request request{};
  std::string path{};
  std::string target{};
  std::string bytes{};
  bool is_in_flight = false;
  std::optional<int64_t> result{};

  Request with_bytes(Request made, std::string its_bytes) {
    bytes = std::move(its_bytes);
    made.data = std::as_writable_bytes(std::span{bytes});
    return made;
  }
  Request on_path(Op op, std::string its_path, const files::Call& call = {}, std::string its_target = {}) {
    path = std::move(its_path);
    target = std::move(its_target);
    return with_bytes({.op = op, .path = path, .target = target}, {reinterpret_cast<const char*>(&call), sizeof call});
  }
};

class KilledRuntime : public testing::TestWithParam<uint64_t> {
 protected:
  /// Another stack holds the file of the log's tail, so a change is on the disk before it is answered.
  void start(const std::string& modules, const std::string& mount) {
    modules_ = modules;
    mount_ = mount;
    std::ignore = Rig{*disk_, modules, mount};
    disk_->identity = std::random_device{}() | 1U;
    tail_holder_.emplace(copy_.emplace(*disk_), modules, mount);
    restart();
    rig_->id = {1, 0};
  }

  void run() {
    for (int count = 0; count < kills && !HasFailure(); ++count) {
      for (uint64_t steps = random_() % 60; steps > 0; --steps) {
        step(true);
        rig_->run_for(1us * (random_() % 100));
      }
      Disk left = disk_->after_kill();
      const std::list<Slot> as_killed = slots_;
      await_results();
      held_ = {};
      rig_.reset();
      disk_.emplace(std::move(left));
      restart();
      auto earlier = as_killed.begin();
      for (Slot& slot : slots_) std::ranges::copy((earlier++)->bytes, slot.bytes.begin());
      std::vector<Slot*> unanswered;
      for (Slot& slot : slots_) {
        if (slot.is_in_flight) unanswered.push_back(&slot);
      }
      std::ranges::shuffle(unanswered, random_);
      for (Slot* slot : unanswered) send(*slot, true);
    }
    await_results();
    while (std::ranges::any_of(slots_, &Slot::is_in_flight)) step(false);
    rig_->id = {};
    rig_->is_replaying = false;
  }

  Rig& rig() { return *rig_; }
  Slot& add(Slot slot) { return slots_.emplace_back(std::move(slot)); }

 private:
  void restart() {
    rig_.emplace(*disk_, modules_, mount_);
    if (mount_.starts_with("fs::")) held_ = rig_->hold_liveness_lock(liveness_lock);
  }

  void await_results() {
    rig_->run_until(
        [&] { return std::ranges::all_of(slots_, [](auto& slot) { return !slot.is_in_flight || slot.result; }); });
  }

  void send(Slot& slot, bool is_replayed) {
    slot.is_in_flight = true;
    slot.result.reset();
    rig_->id = slot.request.id;
    rig_->is_replaying = is_replayed;
    rig_->send(
        slot.request, [](void* own, const Request& ended) { static_cast<Slot*>(own)->result = ended.result; }, &slot);
  }

  /// A result reaches its caller only when its slot is chosen, so many are done and not answered at a kill.
  void step(bool may_send) {
    const uint64_t index = random_() % slots_.size();
    Slot& slot = *std::next(slots_.begin(), static_cast<int64_t>(index));
    if (slot.is_in_flight && slot.result) {
      slot.is_in_flight = false;
      slot.check(slot, *slot.result);
      ++slot.count;
    } else if (!slot.is_in_flight && may_send) {
      slot.request = slot.next(slot);
      slot.request.id = {1 + index % 3, ++number_ * slots_in_a_queue + index};
      send(slot, false);
    }
  }

  std::mt19937_64 random_{GetParam()};
  std::string modules_;
  std::string mount_;
  std::list<Slot> slots_;
  uint64_t number_ = 0;
  std::optional<Disk> copy_;
  std::optional<Rig> tail_holder_;
  std::optional<Disk> disk_{std::in_place, 4_MiB, GetParam()};
  std::optional<Rig> rig_;
  Descriptor held_;
};

void succeeds(Slot& slot, int64_t result) { EXPECT_GE(result, 0) << op_names.at(size_t(slot.request.op)) << slot.path; }

std::string record_of(char caller, uint64_t number) { return caller + std::to_string(1000000 + number); }

std::vector<std::string> sorted_records(const std::string& text) {
  std::vector<std::string> records;
  for (size_t at = 0; at < text.size(); at += 8) records.push_back(text.substr(at, 8));
  std::ranges::sort(records);
  return records;
}

TEST_P(KilledRuntime, CarriesOutEachFileCallOnce) {
  start("{type: labfs, block: 4KiB}, {type: compress}, {type: labkvs}", "fs::/lab");
  std::string source;
  for (uint64_t number = 0; number < 3000; ++number) source += record_of('s', number);
  ASSERT_EQ(rig().apply({{"source", source}, {"m0", ""}, {"n0", ""}}), 0);
  const auto open = [&](const char* path, uint32_t flags) {
    return static_cast<uint64_t>(rig().on_path(Op::open, path, {.tether = liveness_lock, .option = flags}));
  };
  const uint64_t log = open("log", O_CREAT | O_WRONLY | O_APPEND | O_DSYNC);
  const uint64_t shared = open("shared", O_CREAT | O_WRONLY);
  const uint64_t input = open("source", O_RDONLY);
  const uint64_t counter = open("source", O_RDONLY);

  std::map<uint64_t, std::string> written;
  std::string read;
  std::vector<int64_t> positions;
  for (const char name : {'m', 'n'}) {
    for (const uint64_t handle : {log, shared}) {
      add({[=](Slot& slot) {
             return slot.with_bytes({.op = Op::write, .offset = files::at_position, .argument = handle},
                                    record_of(name, slot.count));
           },
           [&, handle](Slot& slot, int64_t result) { written[handle] += result == 8 ? slot.bytes : "failed!!"; }});
    }
    add({[=](Slot& slot) { return slot.with_bytes({.offset = files::at_position, .argument = input}, "unfilled"); },
         [&](Slot& slot, int64_t /*result*/) { read += slot.bytes; }});
    add({[=](Slot& slot) {
           return slot.on_path(Op::seek, "", {{.handle = counter}, {}, 0, 1, 0, uint32_t(files::Seeking::current)});
         },
         [&](Slot& /*slot*/, int64_t result) { positions.push_back(result); }});
    add({[=](Slot& slot) {
           return slot.on_path(Op::rename, name + std::to_string(slot.count), {},
                               name + std::to_string(slot.count + 1));
         },
         succeeds});
    add({[=](Slot& slot) {
           constexpr std::array cycle{Op::open, Op::unlink, Op::mkdir, Op::rmdir};
           return slot.on_path(cycle[slot.count % 4], {name}, {.tether = liveness_lock, .option = O_CREAT | O_EXCL});
         },
         succeeds});
  }
  run();

  EXPECT_GT(written[log].size(), 8 * kills);
  EXPECT_EQ(sorted_records(rig().get("log")), sorted_records(written[log]));
  EXPECT_EQ(sorted_records(rig().get("shared")), sorted_records(written[shared]));
  EXPECT_EQ(sorted_records(read), sorted_records(source.substr(0, read.size())));
  std::ranges::sort(positions);
  for (int64_t expected = 0; const int64_t position : positions) ASSERT_EQ(position, ++expected);
}

TEST_P(KilledRuntime, CarriesOutEachChangeOfAKeyOnce) {
  start("{type: cache}, {type: labkvs}", "kv::/lab");
  // A token is put only when the last has been taken, so a put that was made twice gives one too many.
  int64_t put = 0;
  int64_t taken = 0;
  add({[&](Slot& slot) {
         const Op op = taken == put ? Op::write : Op::stat;
         return slot.with_bytes({.kind = Kind::key_value, .op = op, .path = "token"}, "value");
       },
       [&](Slot& slot, int64_t result) { put += slot.request.op == Op::write && result == 5 ? 1 : 0; }});
  for (int takers = 0; takers < 4; ++takers) {
    add({[](Slot& /*slot*/) { return Request{.kind = Kind::key_value, .op = Op::unlink, .path = "token"}; },
         [&](Slot& /*slot*/, int64_t result) { taken += result == 0 ? 1 : 0; }});
  }
  run();
  EXPECT_GT(put, kills / 2);
  EXPECT_EQ(taken + std::ssize(rig().list()), put);
}

INSTANTIATE_TEST_SUITE_P(AtRandom, KilledRuntime, testing::Range<uint64_t>(1, 4));

TEST(Replay, TwoWritesThatAModuleSendsUnderOneIdAreBothMade) {
  Disk disk{4_MiB};
  Rig rig{disk, "{type: labkvs}"};
  rig.id = {7, 1};
  ASSERT_EQ(rig.put("key", "pending"), 0);
  rig.is_replaying = true;
  for (const char* value : {"pending", "final"}) ASSERT_EQ(rig.put("key", value), 0);
  ASSERT_EQ(rig.put("mirror", "final"), 0);
  EXPECT_EQ(rig.contents(), (Contents{{"key", "final"}, {"mirror", "final"}}));
}

TEST(Replay, WhatTheFirstReleaseHasDoneIsKnownByItsInodes) {
  const std::string modules = "{type: labfs}, {type: labkvs}";
  Disk disk{4_MiB};
  disk.identity = std::random_device{}() | 1U;
  std::optional<Rig> rig{std::in_place, disk, modules, "fs::/lab"};
  ASSERT_EQ(rig->apply({{"from/a", ""}, {"gone/b", ""}}), 0);
  const auto make_calls = [&](uint64_t step) {
    rig->id = {1, step};
    EXPECT_EQ(rig->on_path(Op::rename, "from/a", {}, "from/c"), 0);
    rig->id = {1, 2 * step};
    EXPECT_EQ(rig->on_path(Op::unlink, "gone/b"), 0);
    rig->id = {1, 3 * step};
    EXPECT_EQ(rig->on_path(Op::mkdir, "made"), 0);
  };
  make_calls(1);
  ASSERT_EQ(rig->on_path(Op::sync, ""), 0);
  Disk left = disk.after_kill();
  rig.reset();
  left.kept.clear();
  rig.emplace(left, modules, "fs::/lab");
  rig->is_replaying = true;
  make_calls(slots_in_a_queue);
  rig.reset();
}

TEST(Replay, TheRecordsOfQueuesThatHaveEndedAreUsedAgain) {
  Disk disk{4_MiB};
  disk.identity = std::random_device{}() | 1U;
  Rig rig{disk, "{type: labkvs}"};
  for (rig.id = {1, 1}; rig.id.queue < 5000; ++rig.id.queue) ASSERT_EQ(rig.put("key", "value"), 0);
  const Disk left = disk.after_kill();
  ASSERT_EQ(left.kept.size(), 1);
  EXPECT_LE(left.kept.begin()->second.size(), (128_KiB).count);
}

}  // namespace
}  // namespace weir::test
