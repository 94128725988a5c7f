#include "index.hpp"

namespace weir::labmods::caching {
namespace {

/// A damaged index must not hold a reader for ever.
constexpr int longest_chain = 256;

uint32_t slots_in(const struct stat& file) {
  const auto size = static_cast<uint64_t>(file.st_size);
  return size < index_size(slots_per_step) ? 0
                                           : static_cast<uint32_t>(std::min<uint64_t>(
                                                 (size - sizeof(Header)) / sizeof(Step) * slots_per_step, most_slots));
}

}  // namespace

std::atomic<Index::Mapping*>& Index::place_of(uint64_t folder_hash) {
  static constinit std::array<std::atomic<Mapping*>, 64> places{};
  for (size_t probe = 0; probe < places.size(); ++probe) {
    std::atomic<Mapping*>& place = places[(folder_hash + probe) % places.size()];
    const Mapping* mapping = place.load(std::memory_order_acquire);
    if (mapping == nullptr || mapping->folder_hash == folder_hash) return place;
  }
  return places[folder_hash % places.size()];
}

Index Index::known(std::string_view folder) {
  const uint64_t hash = mix(0, folder);
  Mapping* mapping = place_of(hash).load(std::memory_order_acquire);
  return Index{mapping != nullptr && mapping->folder_hash == hash && mapping->capacity > 0 ? mapping : nullptr};
}

/// Other threads may be using an earlier mapping, so none is ever unmapped. Each leaves the file room to double.
Index::Mapping* Index::map(Kernel& kernel, const char* path, uint64_t folder_hash, int& error) {
  const OpenFile file{kernel, AT_FDCWD, path, O_RDWR | O_NOFOLLOW};
  struct stat status {};
  error = file ? EUCLEAN : file.error();
  struct {
    uint64_t magic;
    uint32_t version;
    uint32_t slot_count;
  } head{};
  // In this order, since the file grows before its count does.
  if (file.read({reinterpret_cast<char*>(&head), sizeof head}, 0) != 0 || !file.status(status) ||
      head.magic != index_magic || head.version != layout_version || head.slot_count == 0 ||
      head.slot_count > slots_in(status) || status.st_uid != kernel.call(SYS_geteuid)) {
    return nullptr;
  }
  error = ENOMEM;
  Buffer memory{kernel, sizeof(Mapping)};
  const size_t size = 2 * static_cast<size_t>(status.st_size) + (16_MiB).count;
  const long address =
      memory.bytes.empty() ? -1 : kernel.call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (address < 0) return nullptr;
  return new (std::exchange(memory.bytes, {}).data())
      Mapping{reinterpret_cast<Header*>(address), size, folder_hash, status.st_ino, slots_in(status), Instant{}};
}

Index Index::open(Kernel& kernel, std::string_view folder, Instant now, int& error) {
  const Text path{folder, "/", index_file};
  const Index earlier = known(folder);
  Mapping* mapping = earlier.mapping_;
  struct stat status {};
  const bool is_same = earlier && earlier.is_mapping_of(kernel, AT_FDCWD, path.c_str(), status);
  if (earlier && !is_same) mapping->capacity = 0;
  if (is_same && static_cast<size_t>(status.st_size) <= mapping->size) {
    for (uint32_t seen = mapping->capacity; seen != 0 && seen < slots_in(status);) {
      if (mapping->capacity.compare_exchange_weak(seen, slots_in(status))) break;
    }
  } else {
    mapping = map(kernel, path.c_str(), mix(0, folder), error);
    if (mapping == nullptr) return Index{nullptr};
    place_of(mapping->folder_hash).store(mapping, std::memory_order_release);
    // Or its pages would count twice in the process's memory.
    if (earlier) kernel.call(SYS_madvise, earlier.mapping_->header, earlier.mapping_->size, MADV_DONTNEED);
  }
  error = mapping->header->magic != index_magic ? EUCLEAN : 0;
  if (error != 0) return Index{nullptr};
  mapping->seen_at.store(now, std::memory_order_relaxed);
  return Index{mapping};
}

bool Index::is_trusted(Instant now) const {
  return mapping_ != nullptr && now - mapping_->seen_at.load(std::memory_order_relaxed) < time_trusted &&
         header().slot_count.load(std::memory_order_relaxed) <= capacity();
}

bool Index::is_mapping_of(Kernel& kernel, int directory, const char* path, struct stat& file) const {
  // First, since another thread may learn meanwhile that the file has grown.
  const uint32_t capacity_before = capacity();
  if (kernel.call(SYS_newfstatat, directory, path, &file, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0) return false;
  return file.st_ino == mapping_->inode && slots_in(file) > 0 && slots_in(file) >= capacity_before;
}

std::atomic<uint32_t>& Index::bucket_of(Key key) const {
  const auto bucket = static_cast<uint32_t>(key.low) & (header().bucket_count.load(std::memory_order_relaxed) - 1);
  return at(bucket < capacity() ? bucket : 0).bucket;
}

Found Index::find(Key key) const {
  Found found;
  uint32_t slot = bucket_of(key).load(std::memory_order_acquire);
  for (int step = 0; slot != 0 && slot < capacity() && step < longest_chain; ++step) {
    Entry& entry = at(slot);
    const uint32_t sequence = entry.sequence.load(std::memory_order_acquire);
    if (entry.record.key != key) {
      slot = entry.next.load(std::memory_order_acquire);
      continue;
    }
    found.record = entry.record;
    std::atomic_thread_fence(std::memory_order_acquire);
    if (sequence % 2 != 0 || entry.sequence.load(std::memory_order_relaxed) != sequence) continue;
    found.entry = found.record.key == key ? &entry : nullptr;
    break;
  }
  return found;
}

uint32_t Index::slot_of(const Entry& entry) const {
  const size_t step = (reinterpret_cast<uintptr_t>(&entry) - reinterpret_cast<uintptr_t>(steps())) / sizeof(Step);
  return static_cast<uint32_t>(step * slots_per_step + static_cast<size_t>(&entry - steps()[step].entries.data()));
}

void Index::note_use(const Entry& entry) const {
  Use& use = use_at(slot_of(entry));
  const uint64_t now = header().opens.fetch_add(1, std::memory_order_relaxed) + 1;
  const uint64_t before = use.used.exchange(now, std::memory_order_relaxed);
  uint64_t distance = before == 0 ? 0 : std::min<uint64_t>(now - before, UINT32_MAX);
  // Several workers that read one file in turn say little about when it will be wanted again.
  if (before != 0 && distance * 8 < header().copy_count.load(std::memory_order_relaxed)) {
    distance = std::max(distance, uint64_t{use.reuse_distance.load(std::memory_order_relaxed)} * 31 / 32);
  }
  use.reuse_distance.store(static_cast<uint32_t>(distance), std::memory_order_relaxed);
}

}  // namespace weir::labmods::caching
