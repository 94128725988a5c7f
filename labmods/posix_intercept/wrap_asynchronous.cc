// POSIX aio, libaio and liburing.
#include <aio.h>
#include <liburing.h>

#include <cerrno>

#include "asynchronous.hpp"
#include "copies.hpp"
#include "exact.hpp"
#include "files.hpp"
#include "pointers.hpp"
#include "process.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

/// The C library serves these with threads of its own, whose calls pass no wrapper.
/// False, with errno, if a module refuses it.
bool charge_control_block(const aiocb* block, Op op, StopCheck stop = {}) {
  if (!is_governing() || block == nullptr) return true;
  const int error = charge_request(
      {.op = op, .descriptor = block->aio_fildes, .offset = block->aio_offset, .size = block->aio_nbytes}, stop);
  if (error != 0) errno = error;
  return error == 0;
}

bool charge_control_blocks(aiocb* const* blocks, int count) {
  const StopCheck stop;
  return std::ranges::all_of(std::span{blocks, static_cast<size_t>(std::max(count, 0))}, [&](const aiocb* block) {
    return block == nullptr || block->aio_lio_opcode == LIO_NOP ||
           charge_control_block(block, block->aio_lio_opcode == LIO_READ ? Op::read : Op::write, stop);
  });
}

/// Like Next, for a library that may come after the C library, be loaded later, or be missing.
template <SymbolName name, class... Arguments>
[[gnu::always_inline]] inline int call_liburing(Arguments... arguments) {
  static constinit std::atomic<int (*)(Arguments...)> known{nullptr};
  auto* function = known.load(std::memory_order_relaxed);
  if (function == nullptr) [[unlikely]] {
    function = reinterpret_cast<decltype(function)>(symbol_in_any_library(name.letters.data()));
    if (function == nullptr) return -ENOSYS;
    known.store(function, std::memory_order_relaxed);
  }
  return function(arguments...);
}

/// liburing has yet to show these entries to the kernel, so each comes by once, also where the kernel polls.
io_uring* charge_new_entries(io_uring* ring) {
  if (!is_governing() || is_supervised_ring(ring->ring_fd)) return ring;
  const io_uring_sq& queue = ring->sq;
  const unsigned shift = (ring->flags & IORING_SETUP_SQE128) != 0 ? 1 : 0;
  const StopCheck stop;
  for (unsigned number = queue.sqe_head; number != queue.sqe_tail; ++number) {
    io_uring_sqe& entry = queue.sqes[(number & *queue.kring_mask) << shift];
    if (entry.opcode == IORING_OP_CLOSE) forget_file(entry.fd);
    int error = 0;
    guest::each_request(entry, [&](const guest::AsyncRequest& request) {
      if (error == 0) error = charge_request(request, stop, ring->ring_fd);
    });
    if (error != 0) guest::refuse(entry, error);
  }
  return ring;
}

/// A ring keeps the file itself, so a later move would not reach it.
const int* on_sources(const int* files, unsigned count) {
  for (unsigned index = 0;
       index < count && (needs(Needs::copies) || store::is_open()) && is_readable(files + index, sizeof *files);
       ++index) {
    if (copy_tag_of(files[index]) != 0) move_to_source(files[index]);
    store::give_to_kernel(files[index], "asynchronous I/O");
  }
  return files;
}

int after_registering(int result, const io_uring* ring, const int* files, unsigned count) {
  if (result < 0 || !is_governing()) return result;
  reset_registered_files(ring->ring_fd, count);
  if (files != nullptr) note_registered_files(ring->ring_fd, 0, {files, count});
  return result;
}

int after_updating(int updated, const io_uring* ring, unsigned first, const int* files) {
  if (updated > 0 && is_governing()) note_registered_files(ring->ring_fd, first, {files, static_cast<size_t>(updated)});
  return updated;
}

}  // namespace

WEIR_WRAP(int, aio_read64, aiocb* block) { return charge_control_block(block, Op::read) ? next_aio_read64(block) : -1; }
WEIR_WRAP(int, aio_write64, aiocb* block) {
  return charge_control_block(block, Op::write) ? next_aio_write64(block) : -1;
}
WEIR_WRAP(int, aio_fsync64, int kind, aiocb* block) {
  return charge_control_block(block, Op::sync) ? next_aio_fsync64(kind, block) : -1;
}
WEIR_WRAP(int, lio_listio64, int mode, aiocb* const* blocks, int count, sigevent* event) {
  return charge_control_blocks(blocks, count) ? next_lio_listio64(mode, blocks, count, event) : -1;
}
WEIR_ALIAS(aio_read, aio_read64);
WEIR_ALIAS(aio_write, aio_write64);
WEIR_ALIAS(aio_fsync, aio_fsync64);
WEIR_ALIAS(lio_listio, lio_listio64);
#if WEIR_HAS_EARLY_GLIBC
// It sends no signal for each request.
WEIR_WRAP_FIRST(int, lio_listio64, int mode, aiocb* const* blocks, int count, sigevent* event) {
  return charge_control_blocks(blocks, count) ? first_lio_listio64(mode, blocks, count, event) : -1;
}
WEIR_ALIAS_FIRST(lio_listio, lio_listio64);
// As it was in librt. The linker would drop the default version if both had one address.
WEIR_EXPORT(int, weir_alias_lio_listio, int mode, aiocb* const* blocks, int count, sigevent* event);
int wrap_weir_alias_lio_listio(int mode, aiocb* const* blocks, int count, sigevent* event) {
  return wrap_lio_listio64(mode, blocks, count, event);
}
WEIR_ALIAS_VERSION(lio_listio, "GLIBC_2.4", weir_alias_lio_listio);
WEIR_ALIAS_VERSION(lio_listio64, "GLIBC_2.4", weir_alias_lio_listio);
#endif

// libaio's function is the system call and no more.
WEIR_EXPORT(int, io_submit, aio_context_t context, long count, iocb* const* entries);
int wrap_io_submit(aio_context_t context, long count, iocb* const* entries) {
  return submit_to_kernel(context, count, entries);
}

#define WEIR_WRAP_LIBURING(name, ...)  \
  WEIR_EXPORT(int, name, __VA_ARGS__); \
  int wrap_##name(__VA_ARGS__)

/// None of these takes more than five further arguments, all of them integers or pointers.
#define WEIR_WRAP_SUBMIT(name)                                                                             \
  WEIR_WRAP_LIBURING(name, io_uring* ring, long second, long third, long fourth, long fifth, long sixth) { \
    return call_liburing<#name>(charge_new_entries(ring), second, third, fourth, fifth, sixth);            \
  }

WEIR_WRAP_SUBMIT(io_uring_submit)
WEIR_WRAP_SUBMIT(io_uring_submit_and_get_events)
WEIR_WRAP_SUBMIT(io_uring_submit_and_wait)
WEIR_WRAP_SUBMIT(io_uring_submit_and_wait_min_timeout)
WEIR_WRAP_SUBMIT(io_uring_submit_and_wait_reg)
WEIR_WRAP_SUBMIT(io_uring_submit_and_wait_timeout)

WEIR_WRAP_LIBURING(io_uring_register_files, io_uring* ring, const int* files, unsigned count) {
  return after_registering(call_liburing<"io_uring_register_files">(ring, on_sources(files, count), count), ring, files,
                           count);
}
WEIR_WRAP_LIBURING(io_uring_register_files_tags, io_uring* ring, const int* files, const void* tags, unsigned count) {
  return after_registering(call_liburing<"io_uring_register_files_tags">(ring, on_sources(files, count), tags, count),
                           ring, files, count);
}
WEIR_WRAP_LIBURING(io_uring_register_files_sparse, io_uring* ring, unsigned count) {
  return after_registering(call_liburing<"io_uring_register_files_sparse">(ring, count), ring, nullptr, count);
}
WEIR_WRAP_LIBURING(io_uring_register_files_update, io_uring* ring, unsigned first, const int* files, unsigned count) {
  return after_updating(call_liburing<"io_uring_register_files_update">(ring, first, on_sources(files, count), count),
                        ring, first, files);
}
WEIR_WRAP_LIBURING(io_uring_register_files_update_tag, io_uring* ring, unsigned first, const int* files,
                   const void* tags, unsigned count) {
  return after_updating(
      call_liburing<"io_uring_register_files_update_tag">(ring, first, on_sources(files, count), tags, count), ring,
      first, files);
}

// Whoever calls this manages the ring without the library.
WEIR_WRAP_LIBURING(io_uring_setup, unsigned entries, io_uring_params* parameters) {
  const long ring = set_up_bare_ring(parameters, [=] {
    const long result = system_call(SYS_io_uring_setup, entries, parameters);
    if (result < 0) errno = static_cast<int>(-result);
    return std::max(result, -1L);
  });
  return ring < 0 ? -errno : static_cast<int>(ring);
}

}  // namespace weir::intercept
