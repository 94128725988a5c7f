#include "own_files.hpp"

#include "calls.hpp"
#include "guest/attach/control_call.hpp"

namespace weir::intercept::store {
namespace {

constexpr uint32_t files_in_a_chunk = CallerTable::files_in_a_chunk;
/// Chunks whose owners have gone are tried this often before a new one is taken.
constexpr uint32_t most_tries = 16;

struct Chunk {
  const Store* store;
  OpenFile* files;
  /// Its number in the table, and the table's count of its used slots.
  uint32_t number;
  std::atomic<uint16_t>* used;
  /// A bit for each slot.
  std::array<std::atomic<uint64_t>, files_in_a_chunk / 64> taken;
  /// How many descriptors each file has besides its first.
  std::array<std::atomic<uint32_t>, files_in_a_chunk> duplicates;
};

constinit std::array<std::atomic<Chunk*>, 64> chunks{};
constinit std::atomic<bool> is_adding{false};

/// Returns the chunk's number, or 0.
uint32_t lock_some_chunk(int file, CallerTable::Header& table) {
  const auto lock = [&](uint32_t number) { return guest::lock_bytes(file, F_WRLCK, number, 1) == 0; };
  uint32_t last = table.last_chunk;
  const uint32_t first = last > most_tries ? static_cast<uint32_t>(cpu::ticks() >> 4U) : 0;
  for (uint32_t tried = 0; tried < std::min(last, most_tries); ++tried) {
    if (const uint32_t number = 1 + (first + tried) % last; lock(number)) return number;
  }
  for (uint32_t number = last + 1; number < CallerTable::most_chunks; ++number) {
    // A page that the file system has no room for would raise SIGBUS.
    if (system_call(SYS_fallocate, file, 0, number * CallerTable::chunk_size, CallerTable::chunk_size) != 0) break;
    if (!lock(number)) continue;
    while (last < number && !table.last_chunk.compare_exchange_weak(last, number)) continue;
    return number;
  }
  return 0;
}

[[gnu::noinline]] Chunk* claim_chunk(Store& store, CallerTable::Header& table) {
  const guest::ScopedDescriptor file = open_part(store, SegmentName::Part::table);
  const uint32_t number = file ? lock_some_chunk(file.get(), table) : 0;
  const long address = number == 0 ? -ENOSPC
                                   : system_call(SYS_mmap, nullptr, CallerTable::chunk_size, PROT_READ | PROT_WRITE,
                                                 MAP_SHARED, file.get(), number * CallerTable::chunk_size);
  if (address < 0) return nullptr;
  auto* files = reinterpret_cast<OpenFile*>(address);
  auto* chunk = reinterpret_cast<Chunk*>(guest::allocate_pages(sizeof(Chunk)));
  if (chunk == nullptr) {
    guest::unmap_memory(files, CallerTable::chunk_size);
    return nullptr;
  }
  // The mapping is what keeps the lock, and a child must not.
  system_call(SYS_madvise, files, CallerTable::chunk_size, MADV_DONTFORK);
  for (OpenFile& left : std::span{files, std::min<size_t>(table.used[number].exchange(0), files_in_a_chunk)})
    left.handle = left.node = 0;
  chunk->store = &store;
  chunk->files = files;
  chunk->number = number;
  chunk->used = &table.used[number];
  return chunk;
}

std::optional<uint32_t> take_slot(Chunk& chunk, uint32_t flags) {
  for (uint32_t word = 0; word < chunk.taken.size(); ++word) {
    for (uint64_t taken = chunk.taken[word].load(std::memory_order_relaxed); taken != UINT64_MAX;) {
      const uint32_t slot = word * 64 + std::countr_one(taken);
      if (!chunk.taken[word].compare_exchange_weak(taken, taken | uint64_t{1} << slot % 64)) continue;
      for (uint16_t used = *chunk.used; used <= slot && !chunk.used->compare_exchange_weak(used, slot + 1);) continue;
      OpenFile& file = chunk.files[slot];
      file.position = file.directory = 0;
      file.flags = flags;
      // A request of the slot's last file may still be in the store, so each file gets another handle.
      const uint64_t uses = ++file.opener % (CallerTable::handle_bit / CallerTable::slot_count / 2);
      file.handle = CallerTable::handle_bit | uses * CallerTable::slot_count | (chunk.number * files_in_a_chunk + slot);
      return slot;
    }
  }
  return std::nullopt;
}

Chunk& chunk_of(uint32_t place) { return *chunks[place / files_in_a_chunk].load(std::memory_order_acquire); }

}  // namespace

std::optional<uint32_t> take_own_file(Store& store, CallerTable::Header& table, uint32_t flags) {
  for (uint32_t index = 0; index < chunks.size(); ++index) {
    if (chunks[index] == nullptr && !store.lacks_chunks && !is_adding.exchange(true)) {
      if (chunks[index] == nullptr) chunks[index] = claim_chunk(store, table);
      store.lacks_chunks = chunks[index] == nullptr;
      is_adding = false;
    }
    Chunk* chunk = chunks[index];
    if (chunk == nullptr) break;
    if (const std::optional<uint32_t> slot = chunk->store == &store ? take_slot(*chunk, flags) : std::nullopt)
      return index * files_in_a_chunk + *slot;
  }
  return std::nullopt;
}

OpenFile& own_file(uint32_t place) { return chunk_of(place).files[place % files_in_a_chunk]; }

void add_descriptor_of_own_file(uint32_t place) { ++chunk_of(place).duplicates[place % files_in_a_chunk]; }

void drop_descriptor_of_own_file(uint32_t place) {
  Chunk& chunk = chunk_of(place);
  const uint32_t slot = place % files_in_a_chunk;
  for (uint32_t others = chunk.duplicates[slot]; others > 0;) {
    if (chunk.duplicates[slot].compare_exchange_weak(others, others - 1)) return;
  }
  chunk.files[slot].handle = chunk.files[slot].node = 0;
  chunk.taken[slot / 64].fetch_and(~(uint64_t{1} << slot % 64), std::memory_order_release);
}

void forget_own_files() {
  for (size_t index = 0; index < chunks.size() && chunks[index] != nullptr; ++index)
    guest::unmap_memory(chunks[index].exchange(nullptr), sizeof(Chunk));
  is_adding = false;
}

}  // namespace weir::intercept::store
