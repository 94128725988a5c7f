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

/// 2^64 nanoseconds.
inline constexpr timespec lateness{18'446'744'073, 709'551'616};

inline timespec to_timespec(int64_t time, bool is_late) {
  const timespec early = to_timespec(time);
  if (!is_late) return early;
  const int64_t fraction = early.tv_nsec + lateness.tv_nsec;
  return {early.tv_sec + lateness.tv_sec + fraction / nanoseconds_a_second, fraction % nanoseconds_a_second};
}

/// Fills in a utime call from the two times that utimensat takes. Returns false for a time that is not valid, or that
/// lies outside the years 1678 to 2846.
inline bool set_times(Call& call, const timespec& accessed, const timespec& modified) {
  constexpr int64_t farthest = INT64_MAX / nanoseconds_a_second - 1;
  call.option = 0;
  const auto set = [&](const timespec& time, int64_t& number, uint16_t late_bit) {
    if (time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT) return (number = to_time(time)) != 0;
    if (time.tv_nsec < 0 || time.tv_nsec >= nanoseconds_a_second) return false;
    if (time.tv_sec < -farthest || time.tv_sec > farthest + lateness.tv_sec) return false;
    __extension__ using Wide = __int128;
    const Wide whole = Wide{time.tv_sec} * nanoseconds_a_second + time.tv_nsec;
    number = static_cast<int64_t>(whole);
    if (whole > INT64_MAX) call.option |= late_bit;
    return true;
  };
  return set(accessed, call.first, late::accessed) && set(modified, call.second, late::modified);
}

inline struct stat to_stat(const Status& status, uint64_t device = 0) {
  struct stat made {};
  made.st_dev = device;
  made.st_ino = status.node;
  made.st_nlink = status.links;
  made.st_mode = status.mode;
  made.st_uid = status.user;
  made.st_gid = status.group;
  made.st_rdev = status.device % (uint64_t{1} << late::shift);
  made.st_size = static_cast<off_t>(status.size);
  made.st_blksize = status.block_size;
  made.st_blocks = static_cast<blkcnt_t>(status.sectors);
  made.st_atim = to_timespec(status.accessed, (status.device >> late::shift & late::accessed) != 0);
  made.st_mtim = to_timespec(status.modified, (status.device >> late::shift & late::modified) != 0);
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
