#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <weir/shared_cache_writer.hpp>

namespace weir {
namespace {

/// The table has a slot for this many bytes of the memory, at the most.
constexpr size_t bytes_for_a_slot = 256;
constexpr size_t first_buckets = 64;
constexpr size_t populated_at_once = size_t{256} << 10U;
/// MADV_POPULATE_WRITE and MADV_COLLAPSE, which the C library may not name.
constexpr int populate_write = 23;
constexpr int collapse = 25;

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/// Few sizes, so that an erased record's room fits a later one.
constexpr size_t room_for(size_t size) { return round_up(size, size <= 1024 ? SharedCache::unit : 256); }

}  // namespace

SharedCacheWriter::SharedCacheWriter(std::span<std::byte> memory)
    : SharedCache{memory},
      memory_{memory},
      most_buckets_{std::bit_floor(memory.size() / bytes_for_a_slot / Bucket{}.size())},
      first_record_{table_offset + most_buckets_ * sizeof(Bucket)},
      head_{first_record_},
      populated_{round_up(head_, populated_at_once)} {
  auto& own = *reinterpret_cast<Header*>(memory.data());
  own.version = own_version;
  own.bucket_mask = first_buckets - 1;
}

std::span<SharedCache::Bucket> SharedCacheWriter::buckets() const {
  return {reinterpret_cast<Bucket*>(&memory_[table_offset]), size_t{header().bucket_mask} + 1};
}

SharedCache::Slot* SharedCacheWriter::slot_of(const CacheKey& key) const {
  const uint32_t tag = key.tag();
  for (const Slot& slot : bucket_of(tag)) {
    if (slot.tag.load(std::memory_order_relaxed) == tag && value_at(slot, key)) return const_cast<Slot*>(&slot);
  }
  return nullptr;
}

/// A reader that sees any later write also sees that the version has changed.
void SharedCacheWriter::begin_change(Slot& slot) {
  slot.version.store(slot.version.load(std::memory_order_relaxed) | 1U, std::memory_order_relaxed);
  fence(std::memory_order_release);
}

void SharedCacheWriter::remove(Slot& slot) {
  slot.version.store(0, std::memory_order_relaxed);
  fence(std::memory_order_release);
  slot.tag.store(0, std::memory_order_relaxed);
  --count_;
  if (oldest_end_ == 0) free_[record_of(slot).room].push_back(size_t{slot.place} * unit);
}

/// If the bucket is full, its oldest entry goes.
SharedCache::Slot& SharedCacheWriter::free_slot(uint32_t tag) {
  if (count_ >= 2 * buckets().size() && buckets().size() < most_buckets_) double_table();
  auto& bucket = const_cast<Bucket&>(bucket_of(tag));
  Slot& oldest = *std::ranges::min_element(bucket, {}, [](const Slot& slot) { return slot.version.load(); });
  if (oldest.tag != 0) remove(oldest);
  ++count_;
  return oldest;
}

void SharedCacheWriter::double_table() {
  const std::span<Bucket> earlier = buckets();
  for (Bucket& bucket : earlier) {
    Slot* moved = (&bucket + earlier.size())->data();
    for (Slot& slot : bucket) {
      if ((slot.tag & earlier.size()) == 0) continue;
      moved->place.store(slot.place, std::memory_order_relaxed);
      moved->tag.store(slot.tag, std::memory_order_relaxed);
      (moved++)->version.store(slot.version, std::memory_order_release);
      slot.version.store(0, std::memory_order_relaxed);
      slot.tag.store(0, std::memory_order_release);
    }
  }
  reinterpret_cast<Header*>(memory_.data())->bucket_mask = static_cast<uint32_t>(2 * earlier.size() - 1);
}

void SharedCacheWriter::evict_up_to(size_t end) {
  for (; oldest_ < std::min(end, oldest_end_); oldest_ += record_at(oldest_).room) {
    for (const Slot& slot : bucket_of(record_at(oldest_).tag)) {
      if (slot.tag != 0 && size_t{slot.place} * unit == oldest_) remove(const_cast<Slot&>(slot));
    }
  }
}

/// One call costs less than a fault for each page, and a huge page a fifth of that. These calls need Linux 5.14
/// and 6.1.
void SharedCacheWriter::populate() {
  std::byte* const start = &memory_[populated_];
  ::madvise(start, may_collapse() ? 1 : populated_at_once, populate_write);
  // A failure may have taken long, in a search for free memory.
  if (may_collapse()) has_huge_pages_ = ::madvise(start, huge_page, collapse) == 0;
  populated_ += may_collapse() ? huge_page : populated_at_once;
}

bool SharedCacheWriter::may_collapse() const {
  return has_huge_pages_ && populated_ % huge_page == 0 && populated_ >= first_record_ + huge_page &&
         populated_ + huge_page <= size();
}

size_t SharedCacheWriter::allocate(size_t room) {
  if (const auto erased = free_.find(room); erased != free_.end() && !erased->second.empty()) {
    const size_t start = erased->second.back();
    erased->second.pop_back();
    return start;
  }
  if (head_ + room > size()) {
    evict_up_to(size());
    free_.clear();
    oldest_end_ = head_;
    oldest_ = head_ = first_record_;
  }
  evict_up_to(head_ + room);
  while (populated_ < head_ + room && populated_ + populated_at_once <= size()) populate();
  return std::exchange(head_, head_ + room);
}

bool SharedCacheWriter::would_grow(const CacheKey& key, size_t value_size) const {
  const size_t room = room_for(sizeof(Record) + key.text.size() + value_size);
  const Slot* slot = slot_of(key);
  if (oldest_end_ != 0 || (slot != nullptr && record_of(*slot).room >= room)) return false;
  const auto erased = free_.find(room);
  return erased == free_.end() || erased->second.empty();
}

void SharedCacheWriter::put(const CacheKey& key, std::span<const std::byte> value, std::span<const std::byte> rest) {
  const size_t value_size = value.size() + rest.size();
  size_t room = room_for(sizeof(Record) + key.text.size() + value_size);
  Slot* slot = slot_of(key);
  if (slot != nullptr && (record_of(*slot).room < room || record_of(*slot).room > 2 * room))
    remove(*std::exchange(slot, nullptr));
  if (slot != nullptr) {
    room = record_of(*slot).room;
    begin_change(*slot);
  } else if (value_size <= largest_value()) {
    const size_t start = allocate(room);
    slot = &free_slot(key.tag());
    slot->place.store(static_cast<uint32_t>(start / unit), std::memory_order_relaxed);
  } else {
    return;
  }
  Record& record = record_of(*slot);
  record = {key.first,
            key.second,
            key.tag(),
            static_cast<uint32_t>(room),
            static_cast<uint32_t>(key.text.size()),
            static_cast<uint32_t>(value_size)};
  auto* end = reinterpret_cast<std::byte*>(&record + 1);
  for (const std::span<const std::byte> part : {std::as_bytes(std::span{key.text}), value, rest}) {
    end = std::copy_n(part.data(), part.size(), end);
  }
  slot->tag.store(record.tag, std::memory_order_relaxed);
  end_change(*slot);
}

bool SharedCacheWriter::patch(const CacheKey& key, size_t offset, std::span<const std::byte> bytes) {
  Slot* slot = slot_of(key);
  if (slot == nullptr || slot->version % 2 != 0 || offset + bytes.size() > record_of(*slot).value_size) return false;
  begin_change(*slot);
  std::copy_n(bytes.data(), bytes.size(),
              reinterpret_cast<std::byte*>(&record_of(*slot) + 1) + key.text.size() + offset);
  end_change(*slot);
  return true;
}

bool SharedCacheWriter::hide(const CacheKey& key) {
  Slot* slot = slot_of(key);
  if (slot != nullptr) begin_change(*slot);
  return slot != nullptr;
}

void SharedCacheWriter::erase(const CacheKey& key) {
  if (Slot* slot = slot_of(key)) remove(*slot);
}

void SharedCacheWriter::clear() {
  for (Bucket& bucket : buckets()) {
    for (Slot& slot : bucket) {
      if (slot.tag != 0) remove(slot);
    }
  }
  free_.clear();
  head_ = first_record_;
  oldest_ = oldest_end_ = 0;
}

}  // namespace weir
