#include <weir/shared_cache_writer.hpp>

#include "tests/storage/rig.hpp"
#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span{text}); }

std::string_view text_of(const SharedCache::Entry& entry) {
  return {reinterpret_cast<const char*>(entry.value.data()), entry.value.size()};
}

class SharedCaches : public testing::TestWithParam<uint64_t> {
 protected:
  struct alignas(4096) Memory {
    std::array<std::byte, SharedCacheWriter::smallest_size> bytes{};
  };

  SharedCaches() { holder() = 1; }

  std::atomic<uint32_t>& holder() { return reinterpret_cast<SharedCache::Header*>(memory_->bytes.data())->holder; }

  std::unique_ptr<Memory> memory_ = std::make_unique<Memory>();
  SharedCacheWriter writer_{memory_->bytes};
  SharedCache reader_{memory_->bytes};
};

TEST_P(SharedCaches, NeverGiveAnEarlierValueAndKnowWhenAnEntryHasChanged) {
  struct Seen {
    SharedCache::Entry entry;
    std::string value;
  };
  std::mt19937_64 random{GetParam()};
  std::map<uint64_t, std::string> values;
  std::map<uint64_t, Seen> seen;
  const uint64_t keys = 10 << GetParam() * 2;
  size_t hits = 0;
  for (int step = 0; step < 30'000; ++step) {
    const uint64_t number = random() % keys;
    const std::string text(number % 3, 'k');
    const CacheKey key{number / 3, 0, text};
    const uint64_t choice = random() % 100;
    if (choice < 40) {
      const std::string_view value = noise(random() % (choice == 0 ? 100'000 : 1 << random() % 13), random());
      writer_.put(key, bytes_of(values[number] = value));
      ASSERT_EQ(static_cast<bool>(reader_.find(key)), value.size() <= writer_.largest_value());
    } else if (choice < 45 && writer_.patch(key, 3, bytes_of("patch"))) {
      values.at(number).replace(3, 5, "patch");
    } else if (choice < 55) {
      choice < 50 ? writer_.erase(key) : static_cast<void>(writer_.hide(key));
      values.erase(number);
    } else if (step % 10'000 == 9999) {
      writer_.clear();
      values.clear();
    }
    if (const auto earlier = seen.find(number); earlier != seen.end() && reader_.is_current(earlier->second.entry)) {
      ASSERT_TRUE(text_of(earlier->second.entry) == earlier->second.value &&
                  earlier->second.value == values.at(number));
    }
    const SharedCache::Entry entry = reader_.find(key);
    if (!entry) continue;
    ASSERT_TRUE(text_of(entry) == values.at(number)) << "at step " << step;
    seen[number] = {entry, std::string{text_of(entry)}};
    hits += choice >= 55 ? 1 : 0;
  }
  EXPECT_GT(hits, 500);
}

INSTANTIATE_TEST_SUITE_P(FromFewKeysToMoreThanFit, SharedCaches, testing::Range<uint64_t>(0, 6));

TEST_F(SharedCaches, NoEntryIsCurrentOnceTheRuntimeHasGone) {
  writer_.put({1}, bytes_of("value"));
  const SharedCache::Entry entry = reader_.find({1});
  ASSERT_TRUE(reader_.is_current(entry));
  holder() = 0;
  EXPECT_FALSE(reader_.is_current(entry));
}

}  // namespace
}  // namespace weir::test
