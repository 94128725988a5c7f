#include "update.hpp"

#include <sys/file.h>
#include <sys/resource.h>

#include <bit>

namespace weir::labmods::caching {
namespace {

/// A holder of the lock is taken to be stopped after this.
constexpr Duration longest_hold = 1s;

/// Entries may take an eighth of the cache.
uint32_t slot_limit(Bytes size_limit) {
  return static_cast<uint32_t>(std::clamp<uint64_t>(size_limit.count / 8 / slot_size, slots_per_step, most_slots));
}

}  // namespace

Folder::Folder(Kernel& its_kernel, Host& its_clock, std::string_view its_path, Index its_index)
    : kernel{its_kernel},
      clock{its_clock},
      path{its_path},
      index{its_index},
      directory{kernel, AT_FDCWD, Text{path}.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW} {
  rlimit limit{};
  if (kernel.call(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit) == 0) largest_file = {limit.rlim_cur};
}

Update::Update(Folder& folder)
    : folder_{folder}, file_{folder.kernel, folder.directory.get(), index_file, O_RDWR | O_NOFOLLOW} {
  error_ = folder.directory ? file_.error() : folder.directory.error();
  if (!file_ || !lock()) return;
  is_locked_ = true;
  if (header().locked_at.exchange(folder_.clock.now()) != Instant{}) rebuild();
}

bool Update::lock() {
  Kernel& kernel = folder_.kernel;
  struct stat status {};
  const auto is_whole = [&] { return folder_.index.is_mapping_of(kernel, file_.get(), "", status); };
  const Instant began = folder_.clock.now();
  for (Duration pause = 20us; kernel.call(SYS_flock, file_.get(), LOCK_EX | LOCK_NB) != 0; pause += pause / 4) {
    if (!is_whole()) return false;
    const Instant since = header().locked_at;
    if (folder_.clock.now() - (since != Instant{} ? std::min(since, began) : began) > longest_hold) return false;
    pause_for(kernel, std::min<Duration>(pause, 2ms));
  }
  if (is_whole() && header().slot_count > folder_.index.capacity()) {
    if (const Index grown = Index::open(kernel, folder_.path, folder_.clock.now(), error_)) folder_.index = grown;
  }
  if (is_whole() && header().slot_count <= folder_.index.capacity()) return true;
  kernel.call(SYS_flock, file_.get(), LOCK_UN);
  return false;
}

Update::~Update() {
  if (!is_locked_) return;
  header().locked_at = Instant{};
  // A child that another thread has forked meanwhile has the descriptor too.
  folder_.kernel.call(SYS_flock, file_.get(), LOCK_UN);
}

void Update::remove(const char* name, int flags) const {
  folder_.kernel.call(SYS_unlinkat, folder_.directory.get(), name, flags);
}

void Update::store(const Found& found) {
  std::atomic<uint32_t>& sequence = found.entry->sequence;
  const uint32_t odd = sequence.load(std::memory_order_relaxed) | 1U;
  sequence.store(odd, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_release);
  found.entry->record = found.record;
  sequence.store(odd + 1, std::memory_order_release);
}

void Update::link(Entry& entry) {
  std::atomic<uint32_t>& bucket = folder_.index.bucket_of(entry.record.key);
  entry.next = bucket.load();
  bucket = folder_.index.slot_of(entry);
}

void Update::rebuild() {
  const uint32_t size = folder_.index.size();
  header().bucket_count = std::bit_floor(std::max(size, slots_per_step));
  for (uint32_t slot = 0; slot < header().bucket_count; ++slot) folder_.index.at(slot).bucket = 0;
  uint64_t held = 0;
  uint64_t count = 0;
  for (uint32_t slot = 0; slot < size; ++slot) {
    Entry& entry = folder_.index.at(slot);
    if (entry.sequence % 2 != 0) {
      store({&entry, {}});
      header().has_strays = true;
    }
    if (entry.record.key != Key{}) link(entry);
    held += entry.record.held.count;
    count += entry.record.held > 0_B ? 1 : 0;
    header().paths_size = std::max(header().paths_size, entry.record.path_offset + entry.record.path_room);
  }
  header().held_bytes = held;
  header().copy_count = count;
  header().victim_count = 0;
}

/// The zeroes are written, so that a full disk is an error here and never a SIGBUS later.
bool Update::grow() {
  const uint32_t capacity = folder_.index.capacity();
  struct stat status {};
  if (!file_.status(status) || index_size(capacity + slots_per_step) > folder_.largest_file.count) return false;
  if (const auto size = static_cast<uint64_t>(status.st_size); size < index_size(capacity + slots_per_step)) {
    const Buffer zeroes{folder_.kernel, index_size(capacity + slots_per_step) - size};
    error_ = file_.write(zeroes.bytes, size);
    if (error_ != 0) return false;
  }
  const Index grown = Index::open(folder_.kernel, folder_.path, folder_.clock.now(), error_);
  if (!grown || !grown.is_mapping_of(folder_.kernel, file_.get(), "", status)) return false;
  folder_.index = grown;
  return grown.capacity() > capacity;
}

Entry* Update::recycle() {
  const uint32_t size = folder_.index.size();
  for (uint32_t tries = 0; tries < slots_per_step && size > 1; ++tries) {
    const uint32_t slot = header().recycled_slot = header().recycled_slot % (size - 1) + 1;
    Entry& entry = folder_.index.at(slot);
    if (entry.record.held > 0_B) continue;
    std::atomic<uint32_t>* place = &folder_.index.bucket_of(entry.record.key);
    for (size_t step = 0; *place != slot && *place != 0 && *place < size && step < size; ++step) {
      place = &folder_.index.at(*place).next;
    }
    if (*place == slot) *place = entry.next.load();
    return &entry;
  }
  return nullptr;
}

Found Update::find_or_add(Key key, Bytes size_limit) {
  if (Found found = folder_.index.find(key)) return found;
  const uint32_t count = header().slot_count;
  const bool appends = count < slot_limit(size_limit) && (count < folder_.index.capacity() || grow());
  Entry* entry = appends ? &folder_.index.at(count) : recycle();
  if (entry == nullptr) return {};
  Found found{entry, {}};
  found.record.key = key;
  if (!appends) {
    found.record.path_offset = entry->record.path_offset;
    found.record.path_room = entry->record.path_room;
  }
  Use& use = folder_.index.use_at(folder_.index.slot_of(*entry));
  use.used = 0;
  use.reuse_distance = 0;
  store(found);
  if (appends) header().slot_count = count + 1;
  const bool needs_more_buckets = appends && count + 1 >= 2 * header().bucket_count;
  needs_more_buckets ? rebuild() : link(*entry);
  return found;
}

bool Update::read_path(const Record& record, Text& path) {
  const OpenFile paths{folder_.kernel, folder_.directory.get(), paths_file, O_RDONLY};
  const size_t room = std::min<size_t>(record.path_room, longest_path + 1);
  const long size = folder_.kernel.call(SYS_pread64, paths.get(), path.data(), room, record.path_offset);
  path.resize(static_cast<size_t>(std::max(size, 0L)));
  path.resize(std::strlen(path.c_str()));
  return folder_.index.key_of(path.view()) == record.key;
}

void Update::drop_copy(Found& found) {
  Record& record = found.record;
  if (record.held == 0_B) return;
  // The tag goes first, so that a reader who misses the file does not take the cache for damaged.
  record.tag = 0;
  store(found);
  remove(KeyPath{partial_folder, record.key}.c_str());
  if (Text path; !S_ISREG(record.attributes.mode)) {
    remove(KeyPath{names_folder, record.key}.c_str());
  } else if (read_path(record, path)) {
    Text copy{files_folder, path.view()};
    remove(copy.c_str());
    do {
      copy.resize(parent_of(copy.view()).size());
    } while (copy.view() != files_folder &&
             folder_.kernel.call(SYS_unlinkat, folder_.directory.get(), copy.c_str(), AT_REMOVEDIR) == 0);
  } else {
    header().has_strays = true;
  }
  header().held_bytes -= std::min(header().held_bytes.load(), std::exchange(record.held, 0_B).count);
  header().copy_count -= header().copy_count > 0 ? 1 : 0;
  store(found);
}

void Update::find_victims() {
  const auto is_older = [](const Victim& left, const Victim& right) { return left.used < right.used; };
  Victim* const first = header().victims.data();
  Victim* end = first;
  for (uint32_t slot = 0, size = folder_.index.size(); slot < size; ++slot) {
    if (folder_.index.at(slot).record.held == 0_B) continue;
    const Victim victim{folder_.index.use_at(slot).used, slot};
    if (end == first + header().victims.size()) {
      if (!is_older(victim, *first)) continue;
      std::pop_heap(first, end--, is_older);
    }
    *end++ = victim;
    std::push_heap(first, end, is_older);
  }
  std::sort_heap(first, end, is_older);
  std::reverse(first, end);
  header().victim_count = static_cast<uint32_t>(end - first);
}

Entry* Update::oldest_copy() {
  for (const bool is_last_try : {false, true}) {
    uint32_t& count = header().victim_count;
    for (count = std::min<uint32_t>(count, header().victims.size()); count > 0; --count) {
      const auto [used, slot] = header().victims[count - 1];
      Entry& entry = folder_.index.at(slot < folder_.index.capacity() ? slot : 0);
      if (entry.record.held > 0_B && (folder_.index.use_at(slot).used == used || is_last_try)) return &entry;
    }
    if (!is_last_try) find_victims();
  }
  return nullptr;
}

bool Update::fits(Bytes size, Bytes size_limit) const { return used_room(header()) + size <= size_limit; }

bool Update::admits(const Entry& entry, Bytes size, Bytes size_limit) {
  if (fits(size, size_limit)) return true;
  const Entry* oldest = oldest_copy();
  if (oldest == nullptr || used_room(header()) - Bytes{header().held_bytes} + size > size_limit) return false;
  const uint64_t idle = header().opens - folder_.index.use_at(folder_.index.slot_of(*oldest)).used;
  const uint64_t reuse_distance = folder_.index.use_at(folder_.index.slot_of(entry)).reuse_distance;
  if (reuse_distance > 0) return idle > 2 * reuse_distance;
  // An index that is full forgets files between two epochs, and they all seem new.
  constexpr uint64_t one_in = 16;
  return header().recycled_slot == 0 || idle > 16 * uint64_t{header().slot_count} ||
         mix(entry.record.key.high, header().opens) % one_in == 0;
}

bool Update::make_room(Bytes size, Bytes size_limit, std::atomic<uint64_t>& evictions) {
  while (!fits(size, size_limit)) {
    Entry* oldest = oldest_copy();
    if (oldest == nullptr) return false;
    Found found{oldest, oldest->record};
    drop_copy(found);
    ++evictions;
  }
  return true;
}

bool Update::hold(Found& found, std::string_view path, Bytes size) {
  Record& record = found.record;
  if (S_ISREG(record.attributes.mode)) {
    if (record.path_room <= path.size()) {
      record.path_offset = header().paths_size;
      record.path_room = static_cast<uint16_t>((path.size() + 32) / 32 * 32);
      header().paths_size += record.path_room;
    }
    if (header().paths_size > folder_.largest_file.count) return false;
    const OpenFile paths{folder_.kernel, folder_.directory.get(), paths_file, O_WRONLY | O_CREAT, 0600};
    error_ = paths ? paths.write({Text{path}.c_str(), path.size() + 1}, record.path_offset) : paths.error();
    if (error_ != 0) return false;
  }
  header().copy_count += record.held == 0_B ? 1 : 0;
  header().held_bytes += size.count - record.held.count;
  record.held = size;
  store(found);
  return true;
}

bool Update::make_parents(Text& copy) {
  const std::string_view all = copy.view();
  for (size_t end = all.find('/'); end != std::string_view::npos; end = all.find('/', end + 1)) {
    copy.data()[end] = '\0';
    // What was a file may be a directory by now.
    remove(copy.c_str());
    const long result = folder_.kernel.call(SYS_mkdirat, folder_.directory.get(), copy.c_str(), 0700);
    copy.data()[end] = '/';
    if (result != 0 && result != -EEXIST) return false;
  }
  return true;
}

bool Update::publish(const Found& found, std::string_view path) {
  const KeyPath partial{partial_folder, found.record.key};
  const int at = folder_.directory.get();
  Text copy = S_ISREG(found.record.attributes.mode) ? Text{files_folder, path}
                                                    : Text{KeyPath{names_folder, found.record.key}.c_str()};
  const auto rename = [&] { return folder_.kernel.call(SYS_renameat, at, partial.c_str(), at, copy.c_str()); };
  long result = rename();
  if (result == -EISDIR) remove(copy.c_str(), AT_REMOVEDIR);
  if ((result == -ENOENT || result == -ENOTDIR || result == -EISDIR) && make_parents(copy)) result = rename();
  if (result == 0) store(found);
  // The copies of a directory that was here are in the way until they are evicted.
  error_ = result == -EISDIR ? 0 : static_cast<int>(-result);
  return result == 0;
}

}  // namespace weir::labmods::caching
