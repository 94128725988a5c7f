#include "mapped_copies.hpp"

#include "exact.hpp"
#include "files.hpp"
#include "guest/door/copies.hpp"
#include "move_lock.hpp"

namespace weir::intercept {
namespace {

struct MappedCopy {
  enum class State : uint8_t { free, busy, mapped };

  std::atomic<State> state;
  /// Cleared when a search for unmapped entries begins.
  std::atomic<bool> is_seen;
  uint64_t tag;
  struct stat status;
  guest::FixedText<1024> source;
};

using State = MappedCopy::State;

constexpr uint32_t most_mapped_copies = 1024;
/// No munmap is followed. When the table is full, the kernel is asked what has gone, but only once in so many mappings.
constexpr uint32_t mappings_for_a_search = 256;
/// So many are asked about at every call. With more, they take turns at each tick of the coarse clock.
constexpr uint32_t checks_at_a_time = 4;

constinit std::atomic<MappedCopy*> table{nullptr};
constinit std::atomic<uint32_t> added_count{0};
constinit std::atomic<uint32_t> mappings_since_search{0};
constinit std::atomic<uint32_t> checked_count{0};
constinit std::atomic<Duration> checked_at{};

std::span<MappedCopy> mapped_copies() { return {table.load(), std::min(added_count.load(), most_mapped_copies)}; }

struct Range {
  uint64_t start;
  uint64_t end;
  int protection;
  uint64_t offset;
  uint64_t inode;
};

/// `line` is of /proc/self/maps: "START-END rwxs OFFSET DEVICE INODE PATH".
std::optional<Range> shared_copy_in(std::string_view line) {
  const uint64_t start = number_in(guest::take_until(line, "-"), 16);
  const uint64_t end = number_in(guest::take_until(line, " "), 16);
  const std::string_view rights = guest::take_until(line, " ");
  const uint64_t offset = number_in(guest::take_until(line, " "), 16);
  guest::take_until(line, " ");
  if (!rights.ends_with('s') || source_of_copy(line).empty()) return std::nullopt;
  const int protection = (rights.starts_with('r') ? PROT_READ : 0) | (rights[2] == 'x' ? PROT_EXEC : 0);
  return Range{start, end, protection, offset, number_in(line)};
}

/// Only the kernel knows what the program has unmapped, split or protected. False if it cannot be asked.
bool each_shared_copy(FunctionRef<void(const Range&)> visit) {
  const guest::ScopedDescriptor maps = guest::open_scoped("/proc/self/maps", O_RDONLY);
  for (guest::PathText text;;) {
    const long size = system_call(SYS_read, maps.get(), text.data() + text.size(), text.max_size - text.size());
    if (size <= 0) return size == 0;
    std::string_view rest{text.data(), text.size() + static_cast<size_t>(size)};
    while (rest.find('\n') != std::string_view::npos) {
      if (const std::optional<Range> range = shared_copy_in(guest::take_until(rest, "\n"))) visit(*range);
    }
    std::memmove(text.data(), rest.data(), rest.size());
    text.resize(rest.size() < text.max_size ? rest.size() : 0);
  }
}

CopyState ask_about(const MappedCopy& copy) {
  return OwnDoor{}.ask(guest::question_about_copy(copy.source.view(), -1, copy.tag)).state.copy;
}

bool change(MappedCopy& copy, State from, State to) { return copy.state.compare_exchange_strong(from, to); }

[[gnu::noinline]] void move(MappedCopy& copy, bool is_changed_here) {
  if (!change(copy, State::mapped, State::busy)) return;
  const guest::ScopedDescriptor source =
      guest::open_source({copy.source.c_str(), copy.status, -1, is_changed_here}, O_RDONLY);
  const Move exclusion{move_lock_of_mappings(), Move::Need::required};
  const auto replace = [&](const Range& range) {
    if (range.inode != copy.status.st_ino) return;
    system_call(SYS_mmap, range.start, range.end - range.start, range.protection, MAP_SHARED | MAP_FIXED, source.get(),
                range.offset);
  };
  copy.state = (source ? each_shared_copy(replace) : source.error() == ESTALE) ? State::free : State::mapped;
}

void free_unmapped_entries() {
  const Move exclusion{move_lock_of_mappings(), Move::Need::required};
  for (MappedCopy& each : mapped_copies()) each.is_seen = false;
  const bool is_whole = each_shared_copy([](const Range& range) {
    for (MappedCopy& each : mapped_copies()) {
      if (each.status.st_ino == range.inode) each.is_seen = true;
    }
  });
  for (MappedCopy& each : mapped_copies()) {
    if (is_whole && !each.is_seen) change(each, State::mapped, State::free);
  }
}

MappedCopy* take_entry() {
  for (;; ++added_count) {
    for (MappedCopy& each : mapped_copies()) {
      if (each.state == State::free && change(each, State::free, State::busy)) return &each;
    }
    if (added_count >= most_mapped_copies) return nullptr;
  }
}

}  // namespace

bool remember_mapped_copy(int descriptor) {
  constexpr size_t size = most_mapped_copies * sizeof(MappedCopy);
  if (MappedCopy* none = nullptr; table == nullptr) {
    std::byte* pages = guest::allocate_pages(size);
    if (pages == nullptr) return false;
    if (!table.compare_exchange_strong(none, reinterpret_cast<MappedCopy*>(pages))) guest::unmap_memory(pages, size);
  }
  if (++mappings_since_search >= mappings_for_a_search && added_count >= most_mapped_copies &&
      std::ranges::none_of(mapped_copies(), [](const MappedCopy& each) { return each.state == State::free; })) {
    mappings_since_search = 0;
    free_unmapped_entries();
  }
  const Pin pin{&move_lock_of_mappings()};
  const FileLookup file{descriptor};
  const uint64_t tag = file.copy_tag();
  if (tag == 0) return false;
  const auto is_same = [&](const MappedCopy& each) { return each.state == State::mapped && each.tag == tag; };
  if (std::ranges::any_of(mapped_copies(), is_same)) return true;
  MappedCopy* copy = take_entry();
  if (copy == nullptr) return false;
  copy->tag = tag;
  copy->source.resize(0);
  copy->source << file.path();
  system_call(SYS_newfstatat, descriptor, "", &copy->status, AT_EMPTY_PATH);
  copy->state = State::mapped;
  return true;
}

Pin pin_mappings() { return Pin{table != nullptr ? &move_lock_of_mappings() : nullptr}; }

void move_mappings_of(std::string_view path, bool with_tree) {
  for (MappedCopy& each : mapped_copies()) {
    if (each.state != State::mapped) continue;
    if (with_tree ? is_within(each.source.view(), path) : each.source.view() == path)
      move(each, ask_about(each).is_changed_here);
  }
}

void move_stale_mappings() {
  const std::span<MappedCopy> all = mapped_copies();
  if (all.empty() || is_confined()) return;
  if (const Duration now = coarse_time(); all.size() > checks_at_a_time && checked_at.exchange(now) == now) return;
  for (size_t count = std::min<size_t>(all.size(), 4 * checks_at_a_time); count > 0; --count) {
    MappedCopy& copy = all[checked_count++ % all.size()];
    if (copy.state != State::mapped) continue;
    const CopyState state = ask_about(copy);
    if (!state.is_current) move(copy, state.is_changed_here);
  }
}

}  // namespace weir::intercept
