// Reads and writes of several buffers, and copies inside the kernel.
#include <sys/uio.h>

#include <climits>

#include "copies.hpp"
#include "pointers.hpp"
#include "transfer.hpp"
#include "wrap.hpp"

namespace weir::intercept {
namespace {

/// RWF_ATOMIC, which this C library's headers may not have.
constexpr int atomic_write_flag = 0x40;

using VectorCall = FunctionRef<ssize_t(const iovec* parts, int count, off_t offset)>;

/// Makes the call for `size` bytes after the first `done`, or for fewer if they lie in very many buffers.
ssize_t call_on_slice(std::span<const iovec> parts, size_t done, size_t& size, off_t offset, VectorCall call) {
  std::array<iovec, 64> slice;
  size_t count = 0;
  size_t taken = 0;
  for (size_t skipped = done; const iovec& part : parts) {
    const size_t start = std::min(skipped, part.iov_len);
    const size_t length = std::min(part.iov_len - start, size - taken);
    skipped -= start;
    if (length == 0) continue;
    slice[count++] = {static_cast<char*>(part.iov_base) + start, length};
    taken += length;
    if (count == slice.size()) break;
  }
  size = taken;
  return call(slice.data(), static_cast<int>(count),
              offset + (offset == at_file_position ? 0 : static_cast<off_t>(done)));
}

template <Op op>
ssize_t transfer_vector(int descriptor, const iovec* parts, int count, off_t offset, int flags, VectorCall call) {
  const auto whole = [&] { return call(parts, count, offset); };
  const RouteKey route = route_of(descriptor, op);
  if (is_free(route) || count < 0 || count > IOV_MAX || !is_readable(parts, count * sizeof *parts)) return whole();
  const std::span all{parts, static_cast<size_t>(count)};
  size_t total = 0;
  for (const iovec& part : all) {
    if (__builtin_add_overflow(total, part.iov_len, &total)) return whole();
  }
  return by_any_lease_or<op>(route, descriptor, total, offset, whole, [&] {
    const bool must_stay_whole = (flags & (RWF_APPEND | atomic_write_flag)) != 0;
    return transfer_through_stacks({op, descriptor, total, offset, must_stay_whole, all},
                                   [&](size_t done, size_t& size) {
                                     return size == total ? whole() : call_on_slice(all, done, size, offset, call);
                                   });
  });
}

}  // namespace

WEIR_WRAP(ssize_t, readv, int descriptor, const iovec* parts, int count) {
  return transfer_vector<Op::read>(
      descriptor, parts, count, at_file_position, 0,
      [=](const iovec* some, int many, off_t) { return next_readv(descriptor, some, many); });
}
WEIR_WRAP(ssize_t, writev, int descriptor, const iovec* parts, int count) {
  return transfer_vector<Op::write>(
      descriptor, parts, count, at_file_position, 0,
      [=](const iovec* some, int many, off_t) { return next_writev(descriptor, some, many); });
}
WEIR_WRAP(ssize_t, preadv64, int descriptor, const iovec* parts, int count, off_t offset) {
  return transfer_vector<Op::read>(descriptor, parts, count, offset, 0,
                                   [=](auto... rest) { return next_preadv64(descriptor, rest...); });
}
WEIR_WRAP(ssize_t, pwritev64, int descriptor, const iovec* parts, int count, off_t offset) {
  return transfer_vector<Op::write>(descriptor, parts, count, offset, 0,
                                    [=](auto... rest) { return next_pwritev64(descriptor, rest...); });
}
WEIR_WRAP(ssize_t, preadv64v2, int descriptor, const iovec* parts, int count, off_t offset, int flags) {
  return transfer_vector<Op::read>(descriptor, parts, count, offset, flags,
                                   [=](auto... rest) { return next_preadv64v2(descriptor, rest..., flags); });
}
WEIR_WRAP(ssize_t, pwritev64v2, int descriptor, const iovec* parts, int count, off_t offset, int flags) {
  return transfer_vector<Op::write>(descriptor, parts, count, offset, flags,
                                    [=](auto... rest) { return next_pwritev64v2(descriptor, rest..., flags); });
}
WEIR_ALIAS(preadv, preadv64);
WEIR_ALIAS(pwritev, pwritev64);
WEIR_ALIAS(preadv2, preadv64v2);
WEIR_ALIAS(pwritev2, pwritev64v2);

WEIR_WRAP(ssize_t, copy_file_range, int from, off_t* from_offset, int to, off_t* to_offset, size_t size,
          unsigned flags) {
  move_before_copy_in_kernel(from, to);
  return copy_through_stacks({from, from_offset, to, size, false, to_offset}, [=](size_t part) {
    return next_copy_file_range(from, from_offset, to, to_offset, part, flags);
  });
}
WEIR_WRAP(ssize_t, sendfile64, int to, int from, off_t* offset, size_t size) {
  return copy_through_stacks({from, offset, to, size},
                             [=](size_t part) { return next_sendfile64(to, from, offset, part); });
}
WEIR_ALIAS(sendfile, sendfile64);

// A second piece could block on the pipe where the one call would have returned.
WEIR_WRAP(ssize_t, splice, int from, off_t* from_offset, int to, off_t* to_offset, size_t size, unsigned flags) {
  return copy_through_stacks({from, from_offset, to, size, true, to_offset},
                             [=](size_t part) { return next_splice(from, from_offset, to, to_offset, part, flags); });
}

}  // namespace weir::intercept
