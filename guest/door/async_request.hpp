// What an entry of libaio or io_uring asks for, in Weir's terms. Freestanding.
#pragma once

#include <fcntl.h>
#include <linux/aio_abi.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <weir/call.hpp>

#include "guest/arch/io_uring.hpp"

namespace weir::guest {

/// The kernel moves no more in one call.
inline constexpr uint64_t largest_transfer = 0x7ffff000;

struct AsyncRequest {
  Op op;
  int descriptor;
  /// `descriptor` is an index into the ring's registered files.
  bool is_registered = false;
  /// Negative for the file's position.
  int64_t offset = -1;
  /// Bytes, or the number of buffers at `vector`.
  uint64_t size = 0;
  // Addresses in the program, or 0.
  uint64_t vector = 0;
  uint64_t path = 0;
  /// As in <weir/call.hpp>.
  uint32_t flags = 0;
  uint64_t argument = 0;
  /// The address of an openat2's open_how, which has its flags and mode.
  uint64_t how = 0;
  /// The second path of a rename or link.
  int other_descriptor = AT_FDCWD;
  uint64_t other_path = 0;

  [[nodiscard]] bool reads_at_position() const { return op == Op::read && offset < 0; }
};

/// What a read of `size` bytes at `offset` finds in a regular file.
constexpr uint64_t bytes_within(int64_t file_size, int64_t offset, uint64_t size) {
  return std::min(size, static_cast<uint64_t>(std::max<int64_t>(0, file_size - offset)));
}

template <class Visit>
void each_request(const iocb& entry, Visit visit) {
  AsyncRequest request{.op = Op::read,
                       .descriptor = static_cast<int>(entry.aio_fildes),
                       .offset = entry.aio_offset,
                       .size = entry.aio_nbytes};
  switch (entry.aio_lio_opcode) {
    case IOCB_CMD_PWRITEV: request.op = Op::write; [[fallthrough]];
    case IOCB_CMD_PREADV: request.vector = entry.aio_buf; break;
    case IOCB_CMD_PWRITE: request.op = Op::write; break;
    case IOCB_CMD_PREAD: break;
    case IOCB_CMD_FSYNC:
    case IOCB_CMD_FDSYNC: request.op = Op::sync; break;
    default: return;
  }
  visit(request);
}

/// A splice gives two, of which one is on a pipe.
template <class Visit>
void each_request(const io_uring_sqe& entry, Visit visit) {
  // Newer than the headers that Weir is built with.
  constexpr uint8_t ftruncate = 55;
  constexpr uint8_t readv_fixed = 60;
  constexpr uint8_t writev_fixed = 61;
  AsyncRequest request{.op = Op::read,
                       .descriptor = entry.fd,
                       .is_registered = (entry.flags & IOSQE_FIXED_FILE) != 0,
                       .offset = static_cast<int64_t>(entry.off),
                       .size = entry.len};
  const auto name = [&](Op op, uint64_t path, uint32_t flags = 0, uint64_t argument = 0) {
    request.op = op;
    request.path = path;
    request.flags = flags & call_flag::kernel_flags;
    request.argument = argument;
  };
  switch (entry.opcode) {
    case IORING_OP_READ:
    case IORING_OP_READ_FIXED: break;
    case IORING_OP_WRITE:
    case IORING_OP_WRITE_FIXED: request.op = Op::write; break;
    case IORING_OP_WRITEV:
    case writev_fixed: request.op = Op::write; [[fallthrough]];
    case IORING_OP_READV:
    case readv_fixed: request.vector = entry.addr; break;
    case IORING_OP_SPLICE:
      visit(AsyncRequest{Op::read, entry.splice_fd_in, (entry.splice_flags & SPLICE_F_FD_IN_FIXED) != 0,
                         static_cast<int64_t>(entry.splice_off_in), entry.len});
      request.op = Op::write;
      break;
    case IORING_OP_FSYNC:
    case IORING_OP_SYNC_FILE_RANGE: request.op = Op::sync; break;
    case IORING_OP_FALLOCATE: request.op = Op::fallocate; break;
    case ftruncate: request.op = Op::truncate; break;
    case IORING_OP_OPENAT: name(Op::open, entry.addr, entry.open_flags, entry.len); break;
    case IORING_OP_OPENAT2:
      name(Op::open, entry.addr);
      request.how = entry.addr2;
      break;
    case IORING_OP_STATX: name(Op::stat, entry.addr, entry.statx_flags); break;
    case IORING_OP_UNLINKAT: name((entry.unlink_flags & AT_REMOVEDIR) != 0 ? Op::rmdir : Op::unlink, entry.addr); break;
    case IORING_OP_RENAMEAT:
      name(Op::rename, entry.addr, entry.rename_flags);
      request.other_descriptor = static_cast<int>(entry.len);
      request.other_path = entry.addr2;
      break;
    case IORING_OP_MKDIRAT: name(Op::mkdir, entry.addr, 0, entry.len); break;
    case IORING_OP_LINKAT:
      name(Op::link, entry.addr2, entry.hardlink_flags);
      request.other_descriptor = std::exchange(request.descriptor, static_cast<int>(entry.len));
      request.other_path = entry.addr;
      break;
    case IORING_OP_SYMLINKAT: name(Op::symlink, entry.addr2); break;
    case IORING_OP_GETXATTR:
    case IORING_OP_SETXATTR:
      request.descriptor = AT_FDCWD;
      request.path = entry.addr3;
      [[fallthrough]];
    case IORING_OP_FGETXATTR:
    case IORING_OP_FSETXATTR:
      request.op = Op::xattr;
      request.flags = entry.opcode == IORING_OP_SETXATTR || entry.opcode == IORING_OP_FSETXATTR ? call_flag::sets : 0;
      break;
    default: return;
  }
  visit(request);
}

/// Turns an entry that the kernel has not seen yet into one that only fails: with `error` from Linux 6.10 on, and with
/// EBADF before.
void refuse(io_uring_sqe& entry, int error);

/// Why the supervisor cannot see the entries of a ring with these IORING_SETUP flags; empty if it can.
constexpr std::string_view obstacle_in_ring(uint32_t flags) {
  constexpr uint32_t in_own_memory = 1U << 14U;
  constexpr uint32_t first_unknown_flag = 1U << 19U;
  if ((flags & IORING_SETUP_SQPOLL) != 0) {
    return "the kernel polls its io_uring ring, unseen; --refuse-unseen-rings makes that set-up fail";
  }
  if ((flags & in_own_memory) != 0 || flags >= first_unknown_flag) {
    return "its io_uring ring is of a kind that Weir cannot read; --refuse-unseen-rings makes that set-up fail";
  }
  return {};
}

inline constexpr std::string_view unknown_registered_file =
    "its io_uring ring uses a file that Weir did not see opened";

}  // namespace weir::guest
