// Converts between <weir/files.hpp> and the C library's structures, for the doors to a file stack. Freestanding.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <weir/files.hpp>

namespace weir::files {

inline constexpr int64_t nanoseconds_a_second = 1'000'000'000;

inline timespec to_timespec(int64_t time) {
  const int64_t rest = time % nanoseconds_a_second;
  return {time / nanoseconds_a_second - (rest < 0 ? 1 : 0), rest < 0 ? rest + nanoseconds_a_second : rest};
}

/// Handles UTIME_NOW and UTIME_OMIT as utimensat does. Clamps other times to the years 1678 to 2262.
inline int64_t to_time(const timespec& time) {
  if (time.tv_nsec == UTIME_NOW) return time_now;
  if (time.tv_nsec == UTIME_OMIT) return time_unchanged;
  constexpr int64_t farthest = INT64_MAX / nanoseconds_a_second - 1;
  return std::clamp<int64_t>(time.tv_sec, -farthest, farthest) * nanoseconds_a_second + time.tv_nsec;
}

inline struct stat to_stat(const Status& status, uint64_t device = 0) {
  struct stat made {};
  made.st_dev = device;
  made.st_ino = status.node;
  made.st_nlink = status.links;
  made.st_mode = status.mode;
  made.st_uid = status.user;
  made.st_gid = status.group;
  made.st_rdev = status.device;
  made.st_size = static_cast<off_t>(status.size);
  made.st_blksize = status.block_size;
  made.st_blocks = static_cast<blkcnt_t>(status.sectors);
  made.st_atim = to_timespec(status.accessed);
  made.st_mtim = to_timespec(status.modified);
  made.st_ctim = to_timespec(status.changed);
  return made;
}

inline struct statvfs to_statvfs(const Space& space) {
  constexpr uint64_t unit = 4096;
  constexpr uint64_t cost_of_a_file = 512;
  const uint64_t free = space.capacity - std::min(space.capacity, space.used);
  struct statvfs made {};
  made.f_bsize = made.f_frsize = unit;
  made.f_blocks = space.capacity / unit;
  made.f_bfree = made.f_bavail = free / unit;
  made.f_files = space.capacity / cost_of_a_file;
  made.f_ffree = made.f_favail = free / cost_of_a_file;
  made.f_flag = ST_NOSUID;
  made.f_namemax = longest_name;
  return made;
}

inline Lock to_lock(const struct flock& lock, Lock::Family family) {
  const auto narrow = [](short number) { return static_cast<uint8_t>(std::min<unsigned>(number, UINT8_MAX)); };
  return {lock.l_start, lock.l_len, 0, 0, narrow(lock.l_type), narrow(lock.l_whence), family};
}

/// Fills in `lock` from the result of a lock test, as F_GETLK does.
inline void take_answer(struct flock& lock, const Lock& found) {
  lock.l_type = found.type;
  if (found.type == F_UNLCK) return;
  lock.l_whence = SEEK_SET;
  lock.l_start = found.start;
  lock.l_len = found.length;
  lock.l_pid = found.family == Lock::Family::process ? static_cast<pid_t>(found.pid) : -1;
}

}  // namespace weir::files
