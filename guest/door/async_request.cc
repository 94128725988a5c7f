#include "guest/door/async_request.hpp"

#include "guest/attach/kernel_version.hpp"

namespace weir::guest {

void refuse(io_uring_sqe& entry, int error) {
  // IORING_NOP_INJECT_RESULT.
  constexpr uint32_t inject_result = 1;
  io_uring_sqe failing{};
  failing.user_data = entry.user_data;
  failing.flags = entry.flags & (IOSQE_IO_DRAIN | IOSQE_IO_LINK | IOSQE_IO_HARDLINK);
  failing.fd = -1;
  // An earlier kernel ignores the flag, and the entry would seem to have succeeded.
  failing.opcode = is_linux_at_least(6, 10) ? IORING_OP_NOP : IORING_OP_FSYNC;
  if (failing.opcode == IORING_OP_NOP) {
    failing.rw_flags = inject_result;
    failing.len = static_cast<uint32_t>(-error);
  }
  entry = failing;
}

}  // namespace weir::guest
