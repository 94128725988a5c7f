// A mark is a read lock of the open file on one byte of the copy, whose offset is the mark's number. /proc shows it for
// every descriptor of that open file, and it ends with the last of them. A program's own locks go to the source.
#include "shared_copies.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include "guest/door/copies.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::supervisor {
namespace {

struct SharedMoves {
  std::mutex mutex;
  std::map<off_t, CopyAndSource> by_mark;
  off_t last_mark = 0;
};

SharedMoves& moves() {
  static SharedMoves all;
  return all;
}

constinit std::atomic<bool> has_moves = false;
/// Lower marks are those of a supervisor that has died. 0 once a program has been told.
constinit std::atomic<off_t> first_own_mark = 0;

/// By the clock, so that a standby, or another run's supervisor, uses other numbers.
off_t mark_by_clock() { return (machine_clock().now() - Instant{}) / 1ns; }

/// 0 stands for all marks.
struct flock lock_on(off_t mark, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = mark, .l_len = mark != 0 ? 1 : 0, .l_pid = 0};
}

bool has_mark(int copy, off_t mark) {
  struct flock holder = lock_on(mark, F_WRLCK);
  return ::fcntl(copy, F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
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
  if (source_of_copy(link_target(AT_FDCWD, link_in_proc(file.get()))).empty() || is_shared(task, descriptor)) {
    return;
  }
  const std::scoped_lock lock{moves().mutex};
  moves().last_mark = std::max(moves().last_mark + 1, mark_by_clock());
  const struct flock mark = lock_on(moves().last_mark, F_RDLCK);
  ::fcntl(file.get(), F_OFD_SETLK, &mark);
}

bool is_shared(const Task& task, int descriptor) { return mark_of(task, descriptor) != 0; }

bool has_any_mark(int copy) { return has_mark(copy, 0); }

bool record_shared_move(const Task& task, int descriptor, int source) {
  const off_t mark = mark_of(task, descriptor);
  if (mark == 0) return true;
  CopyAndSource move{guest::open_scoped(task.route_to(descriptor, "").c_str(), O_RDONLY),
                     ScopedDescriptor{::fcntl(source, F_DUPFD_CLOEXEC, 0)}};
  const std::scoped_lock lock{moves().mutex};
  // Half of the descriptors stay for the supervisor's other work.
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  if (!move.copy || !move.source || moves().by_mark.size() >= descriptors.rlim_cur / 4) return false;
  moves().by_mark.try_emplace(mark, std::move(move));
  has_moves = true;
  return true;
}

ScopedDescriptor find_shared_move(const Task& task, int descriptor) {
  const off_t mark = has_moves || first_own_mark != 0 ? mark_of(task, descriptor) : 0;
  if (mark == 0) return ScopedDescriptor{-ENOENT};
  if (mark < first_own_mark && first_own_mark.exchange(0) != 0) {
    task.say(
        "warning: Weir's supervisor has died, so a cached file that this program shares with another may have lost its "
        "position and its locks");
  }
  const std::scoped_lock lock{moves().mutex};
  const auto found = moves().by_mark.find(mark);
  return ScopedDescriptor{found != moves().by_mark.end() ? ::fcntl(found->second.source.get(), F_DUPFD_CLOEXEC, 0)
                                                         : -ENOENT};
}

void release_finished_moves() {
  // They are closed after the lock has been released.
  std::vector<ScopedDescriptor> unused;
  const std::scoped_lock lock{moves().mutex};
  unused = take_unused_sources(moves().by_mark, [](off_t mark, int copy) { return !has_mark(copy, mark); });
  has_moves = !moves().by_mark.empty();
}

void note_lost_moves() { first_own_mark = mark_by_clock(); }

}  // namespace weir::supervisor
