#include "replies.hpp"

#include <csignal>
#include <weir/context.hpp>
#include <weir/key_value.hpp>

namespace weir::fuse_door {

void answer(fuse_req_t request, int64_t result) {
  if (result == kills_caller) {
    // The kernel names the caller, and gives 0 for one that the daemon cannot see.
    if (const pid_t caller = fuse_req_ctx(request)->pid; caller > 0) ::kill(caller, SIGKILL);
    result = -EINTR;
  }
  fuse_reply_err(request, static_cast<int>(-std::min<int64_t>(result, 0)));
}

bool has_failed(fuse_req_t request, int64_t result) {
  if (result < 0) answer(request, result);
  return result < 0;
}

void answer_with_entries(fuse_req_t request, std::span<const Listed> entries, size_t size, off_t offset) {
  auto* room = reinterpret_cast<char*>(thread_buffer(size).data());
  size_t filled = 0;
  for (auto index = static_cast<size_t>(offset); index < entries.size(); ++index) {
    struct stat status {};
    status.st_ino = entries[index].inode;
    status.st_mode = mode_t{entries[index].type} << 12U;
    const size_t needed = fuse_add_direntry(request, room + filled, size - filled, entries[index].name.c_str(), &status,
                                            static_cast<off_t>(index + 1));
    if (needed > size - filled) break;
    filled += needed;
  }
  fuse_reply_buf(request, room, filled);
}

bool appends(const fuse_file_info& written) { return (written.flags & O_APPEND) != 0 && written.writepage == 0; }

std::span<std::byte> thread_buffer(size_t size) {
  thread_local kv::Buffer buffer;
  if (buffer.size() < size) buffer = kv::Buffer{size};
  return buffer.bytes().first(size);
}

}  // namespace weir::fuse_door
