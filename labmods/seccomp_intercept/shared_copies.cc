// A mark is a read lock of the open file on one byte of the copy, whose offset is the mark's number. /proc shows it for
// every descriptor of that open file, and it ends with the last of them. A program's own locks go to the source.
#include "shared_copies.hpp"

#include <unistd.h>

#include "guest/door/copies.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::supervisor {
namespace {

struct SharedMove {
  /// Another open file, which does not keep the mark alive.
  ScopedDescriptor copy;
  ScopedDescriptor source;
};

struct SharedMoves {
  std::mutex mutex;
  std::map<off_t, SharedMove> by_mark;
  off_t last_mark = 0;
};

SharedMoves& moves() {
  static SharedMoves all;
  return all;
}

constinit std::atomic<bool> has_moves = false;

struct flock lock_on(off_t mark, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = mark, .l_len = 1, .l_pid = 0};
}

/// 0 if it has none. The line is "lock: 1: OFDLCK ADVISORY READ -1 DEVICE:INODE FIRST LAST".
off_t mark_of(const Task& task, int descriptor) {
  const std::string information = task.contents(("fdinfo/" + std::to_string(descriptor)).c_str());
  const size_t lock = information.find("OFDLCK");
  if (lock == std::string::npos || source_of_copy(task.real_path(descriptor)).empty()) return 0;
  return number_in<off_t>(guest::tail_of(information, information.rfind(' ', information.find('\n', lock)) + 1));
}

}  // namespace

void mark_as_shared(const Task& task, int descriptor) {
  const ScopedDescriptor file = task.borrow(descriptor);
  // Another thread may have given the number to any file meanwhile.
  if (source_of_copy(link_target(AT_FDCWD, "/proc/self/fd/" + std::to_string(file.get()))).empty() ||
      is_shared(task, descriptor)) {
    return;
  }
  const std::scoped_lock lock{moves().mutex};
  // By the clock, so that a standby, or another run's supervisor, uses other numbers.
  moves().last_mark = std::max<off_t>(moves().last_mark + 1, (machine_clock().now() - Instant{}) / 1ns);
  const struct flock mark = lock_on(moves().last_mark, F_RDLCK);
  ::fcntl(file.get(), F_OFD_SETLK, &mark);
}

bool is_shared(const Task& task, int descriptor) { return mark_of(task, descriptor) != 0; }

void record_shared_move(const Task& task, int descriptor, int source) {
  const off_t mark = mark_of(task, descriptor);
  if (mark == 0) return;
  SharedMove move{guest::open_scoped(task.route_to(descriptor, "").c_str(), O_RDONLY),
                  ScopedDescriptor{::fcntl(source, F_DUPFD_CLOEXEC, 0)}};
  const std::scoped_lock lock{moves().mutex};
  moves().by_mark.try_emplace(mark, std::move(move));
  has_moves = true;
}

ScopedDescriptor find_shared_move(const Task& task, int descriptor) {
  const off_t mark = has_moves ? mark_of(task, descriptor) : 0;
  if (mark == 0) return ScopedDescriptor{-ENOENT};
  const std::scoped_lock lock{moves().mutex};
  const auto found = moves().by_mark.find(mark);
  return ScopedDescriptor{found != moves().by_mark.end() ? ::fcntl(found->second.source.get(), F_DUPFD_CLOEXEC, 0)
                                                         : -ENOENT};
}

void release_finished_moves() {
  // They are closed after the lock has been released.
  std::vector<ScopedDescriptor> unused;
  const std::scoped_lock lock{moves().mutex};
  for (auto& [mark, move] : moves().by_mark) {
    struct flock holder = lock_on(mark, F_WRLCK);
    if (::fcntl(move.copy.get(), F_OFD_GETLK, &holder) != 0 || holder.l_type == F_UNLCK)
      unused.push_back(std::move(move.source));
  }
  std::erase_if(moves().by_mark, [](const auto& entry) { return !entry.second.source; });
  has_moves = !moves().by_mark.empty();
}

}  // namespace weir::supervisor
