#include "mapped_copies.hpp"

#include "exact.hpp"
#include "files.hpp"
#include "guest/door/copies.hpp"

namespace weir::intercept {
namespace {

struct MappedCopy {
  enum class State : uint8_t { free, busy, mapped };

  std::atomic<State> state;
  uint64_t tag;
  struct stat status;
  guest::FixedText<1024> source;
};

using State = MappedCopy::State;

/// No munmap is followed, so the oldest entries make way.
constexpr uint32_t most_mapped_copies = 1024;
/// So many are asked about at every call. With more, they take turns at each tick of the coarse clock.
constexpr uint32_t checks_at_a_time = 4;

constinit std::atomic<MappedCopy*> table{nullptr};
constinit std::atomic<uint32_t> added_count{0};
constinit std::atomic<uint32_t> checked_count{0};
constinit std::atomic<Duration> checked_at{};

std::span<MappedCopy> mapped_copies() { return {table.load(), std::min(added_count.load(), most_mapped_copies)}; }

/// `line` is of /proc/self/maps: "START-END rwxs OFFSET DEVICE INODE PATH".
void replace_if_of(const MappedCopy& copy, std::string_view line, int source) {
  const uint64_t start = number_in(guest::take_until(line, "-"), 16);
  const uint64_t end = number_in(guest::take_until(line, " "), 16);
  const std::string_view rights = guest::take_until(line, " ");
  const uint64_t offset = number_in(guest::take_until(line, " "), 16);
  guest::take_until(line, " ");
  if (!rights.ends_with('s') || number_in(line) != copy.status.st_ino || source_of_copy(line).empty()) return;
  const int protection = (rights.starts_with('r') ? PROT_READ : 0) | (rights[2] == 'x' ? PROT_EXEC : 0);
  system_call(SYS_mmap, start, end - start, protection, MAP_SHARED | MAP_FIXED, source, offset);
}

/// Only the kernel knows what the program has unmapped, split or protected since.
[[gnu::noinline]] void move(MappedCopy& copy, bool is_changed_here) {
  if (State mapped = State::mapped; !copy.state.compare_exchange_strong(mapped, State::busy)) return;
  const guest::ScopedDescriptor source =
      guest::open_source({copy.source.c_str(), copy.status, -1, is_changed_here}, O_RDONLY);
  const guest::ScopedDescriptor maps = guest::open_scoped("/proc/self/maps", O_RDONLY);
  guest::PathText text;
  while (source && maps) {
    const long size = system_call(SYS_read, maps.get(), text.data() + text.size(), text.max_size - text.size());
    if (size <= 0) break;
    std::string_view rest{text.data(), text.size() + static_cast<size_t>(size)};
    while (rest.find('\n') != std::string_view::npos) replace_if_of(copy, guest::take_until(rest, "\n"), source.get());
    std::memmove(text.data(), rest.data(), rest.size());
    text.resize(rest.size() < text.max_size ? rest.size() : 0);
  }
  copy.state = source || source.error() == ESTALE ? State::free : State::mapped;
}

}  // namespace

void remember_mapped_copy(int descriptor) {
  constexpr size_t size = most_mapped_copies * sizeof(MappedCopy);
  if (MappedCopy* none = nullptr; table == nullptr) {
    std::byte* pages = guest::allocate_pages(size);
    if (pages == nullptr) return;
    if (!table.compare_exchange_strong(none, reinterpret_cast<MappedCopy*>(pages))) guest::unmap_memory(pages, size);
  }
  const FileLookup file{descriptor};
  const auto is_same = [&](const MappedCopy& each) {
    return each.state == State::mapped && each.tag == file.copy_tag();
  };
  if (std::ranges::any_of(mapped_copies(), is_same)) return;
  MappedCopy& copy = table[added_count++ % most_mapped_copies];
  if (copy.state.exchange(State::busy) == State::busy) return;
  copy.tag = file.copy_tag();
  copy.source.resize(0);
  copy.source << file.path();
  system_call(SYS_newfstatat, descriptor, "", &copy.status, AT_EMPTY_PATH);
  copy.state = State::mapped;
}

void move_mappings_of(std::string_view path, bool with_tree) {
  for (MappedCopy& each : mapped_copies()) {
    if (each.state != State::mapped) continue;
    if (with_tree ? guest::is_within(each.source.view(), path) : each.source.view() == path) move(each, true);
  }
}

void move_stale_mappings() {
  const std::span<MappedCopy> all = mapped_copies();
  if (all.empty() || is_confined()) return;
  if (const Duration now = coarse_time(); all.size() > checks_at_a_time && checked_at.exchange(now) == now) return;
  for (size_t count = std::min<size_t>(all.size(), 4 * checks_at_a_time); count > 0; --count) {
    MappedCopy& copy = all[checked_count++ % all.size()];
    if (copy.state != State::mapped) continue;
    const CopyState state = OwnDoor{}.ask(guest::question_about_copy(copy.source.view(), -1, copy.tag)).state.copy;
    if (!state.is_current) move(copy, state.is_changed_here);
  }
}

}  // namespace weir::intercept
