// Answers to the kernel that both doors give alike. A result is not negative, or a negated errno.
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
/// True if it has answered with the error.
[[nodiscard]] bool has_failed(fuse_req_t request, int64_t result);
/// As many as fit in `size`, from the `offset`-th on.
void answer_with_entries(fuse_req_t request, std::span<const Listed> entries, size_t size, off_t offset);

/// For the answer to an open. Through the page cache, the kernel would cut even a small append at a page's end.
void keep_appends_whole(fuse_file_info& file);
/// The kernel also writes mapped pages back through a file that appends.
bool appends(const fuse_file_info& written);

/// This thread's, until it asks again.
std::span<std::byte> thread_buffer(size_t size);

}  // namespace weir::fuse_door
