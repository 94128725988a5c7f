#include "process.hpp"

#include <cstdio>

#include "copies.hpp"
#include "guest/arch/cpu.hpp"
#include "guest/shared/symbols.hpp"
#include "metadata.hpp"
#include "move_lock.hpp"
#include "store_door.hpp"
#include "transfer.hpp"

namespace weir::intercept {
namespace {

using Slots = store::StreamSlots;

/// glibc's _IO_jump_t.
struct JumpTable {
  std::array<void*, 14> earlier;
  Slots slots;
  int (*stat)(FILE* stream, void* status);
};

WEIR_USED_AT_START constinit Slots original{};

ssize_t read_stream(FILE* stream, void* buffer, ssize_t size) {
  return transfer<Op::read>(
      stream->_fileno, buffer, static_cast<size_t>(size), at_file_position, [=](size_t done, size_t part) {
        return original.read(stream, static_cast<char*>(buffer) + done, static_cast<ssize_t>(part));
      });
}

/// As the C library's: it goes on until an error, which it notes in the stream, and its count is never negative.
ssize_t write_stream(FILE* stream, const void* buffer, ssize_t size) {
  for (ssize_t total = 0;;) {
    const char* rest = static_cast<const char*>(buffer) + total;
    bool has_failed = false;
    const ssize_t moved = transfer<Op::write>(
        stream->_fileno, rest, static_cast<size_t>(size - total), at_file_position, [&](size_t done, size_t part) {
          const ssize_t written = original.write(stream, rest + done, static_cast<ssize_t>(part));
          has_failed = written < static_cast<ssize_t>(part);
          return written;
        });
    // A module has refused it.
    if (moved < 0) stream->_flags |= _IO_ERR_SEEN;
    total += std::max<ssize_t>(moved, 0);
    if (moved <= 0 || has_failed || total == size) return total;
  }
}

int close_stream(FILE* stream) {
  return govern_close(stream->_fileno, [=] { return original.close(stream); });
}

WEIR_USED_AT_START constinit decltype(JumpTable::stat) original_stat = nullptr;

/// A seek to the end learns the size here.
int stat_stream(FILE* stream, void* status) {
  move_if_stale(stream->_fileno);
  return original_stat(stream, status);
}

off64_t seek_stream(FILE* stream, off64_t offset, int whence) {
  if (whence > SEEK_CUR) move_if_stale(stream->_fileno);
  const Pin pin{file_entry(stream->_fileno)};
  return note_position(stream->_fileno, original.seek(stream, offset, whence));
}

}  // namespace

bool govern_stdio() {
  original.read = reinterpret_cast<decltype(original.read)>(symbol_in_libc("_IO_file_read"));
  original.write = reinterpret_cast<decltype(original.write)>(symbol_in_libc("_IO_file_write"));
  original.close = reinterpret_cast<decltype(original.close)>(symbol_in_libc("_IO_file_close"));
  const std::array tables{static_cast<JumpTable*>(symbol_in_libc("_IO_file_jumps")),
                          static_cast<JumpTable*>(symbol_in_libc("_IO_wfile_jumps"))};
  const auto is_as_expected = [](const JumpTable* table) {
    return table != nullptr && table->slots.read == original.read && table->slots.write == original.write &&
           table->slots.close == original.close;
  };
  if (!std::ranges::all_of(tables, is_as_expected)) return false;

  const auto [first, last] = std::ranges::minmax(tables);
  const uintptr_t start = reinterpret_cast<uintptr_t>(first) / cpu::page_size() * cpu::page_size();
  const uintptr_t length = reinterpret_cast<uintptr_t>(last + 1) - start;
  const bool is_protected = is_read_only_in_libc(first);
  if (is_protected != is_read_only_in_libc(&last->slots.close)) return false;
  if (is_protected && system_call(SYS_mprotect, start, length, PROT_READ | PROT_WRITE) != 0) return false;
  original = store::serve_streams(first->slots);
  original_stat = first->stat;
  for (JumpTable* table : tables) {
    table->slots = {read_stream, write_stream, seek_stream, close_stream};
    if (table->stat == original_stat) table->stat = stat_stream;
  }
  if (is_protected) system_call(SYS_mprotect, start, length, PROT_READ);
  return true;
}

}  // namespace weir::intercept
