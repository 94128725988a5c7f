// Replies to the kernel that both FUSE doors share. A negative `result` is a negated errno.
#pragma once

#include <fuse_lowlevel.h>

#include <span>
#include <string>

namespace weir::fuse_door {

struct Listed {
  std::string name;
  uint64_t inode;
  /// As `d_type`.
  uint8_t type;
};

void answer(fuse_req_t request, int64_t result);
/// If `result` is an error, replies with that error and returns true.
[[nodiscard]] bool has_failed(fuse_req_t request, int64_t result);
/// Replies with as many entries as fit in `size` bytes, starting at index `offset`.
void answer_with_entries(fuse_req_t request, std::span<const Listed> entries, size_t size, off_t offset);

/// Whether a write appends. O_APPEND is not enough: the kernel also writes mapped pages back through such a file.
bool appends(const fuse_file_info& written);

/// This thread's buffer, which is valid until the thread calls this function again.
std::span<std::byte> thread_buffer(size_t size);

}  // namespace weir::fuse_door
