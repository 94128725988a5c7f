#include "tools/weir/backoff/probe_files.hpp"

#include <sys/statfs.h>

#include <filesystem>
#include <weir/path.hpp>

#include "base/processes.hpp"
#include "base/random.hpp"

namespace weir::cli {
namespace {

using Place = Mount::Place;

constexpr uint64_t own_size = 64 << 10;
/// In a file of this size, a random block is seldom in the device's or the server's cache.
constexpr uint64_t ample_size = 256 << 20;
constexpr size_t most_searched = 256;
/// A borrowed file is let go at least this long before the command can reach its end.
constexpr double margin_seconds = 0.5;
/// On NFS, each direct read makes the client write out all that others have written to the file.
constexpr int64_t least_age_seconds = 60;

}  // namespace

ProbeFiles::ProbeFiles(const UsedFile& first, bool is_chosen) : first_{first} {
  std::ranges::generate(block_.words, std::ref(random_));
  if (first.mount.type == Mount::raw_device) {
    try_to_read(first.route, 0);
    return;
  }
  if (is_chosen ? make_own_file(first.route, true) : first.is_new_mount) return;
  // Others' directories are often closed to the user, who has some other place on the same file system.
  std::vector<std::string> directories;
  for (std::filesystem::path path = first.path; is_within(path.native(), first.mount.point);
       path = path.parent_path()) {
    directories.push_back(first.root + path.native());
    if (path == "/") break;
  }
  if (first.mount.place() == Place::local)
    directories.insert(directories.end(), {"/var/tmp", "/tmp", environment_variable("HOME")});
  const auto is_made_in = [&](const std::string& directory) {
    struct stat status {};
    const bool is_elsewhere = !directory.starts_with(first.root) &&
                              (!guest::status_at(AT_FDCWD, directory.c_str(), status, guest::Freshness::cached) ||
                               status.st_dev != first.mount.device);
    return !is_elsewhere && make_own_file(directory, false);
  };
  if (!std::ranges::any_of(directories, is_made_in) && may_hold_files()) search(first.route);
}

bool ProbeFiles::may_hold_files() const {
  return !first_.is_new_mount && (first_.mount.place() == Place::local || first_.mount.is_read_only);
}

bool ProbeFiles::make_own_file(const std::string& directory, bool may_name) {
  constexpr int flags = O_RDWR | O_CLOEXEC;
  guest::ScopedDescriptor file{system_call(SYS_openat, AT_FDCWD, directory.c_str(), flags | O_TMPFILE, 0600)};
  if (!file && may_name) {
    const std::string name = directory + "/.weir-probe-" + random_text(8);
    file = guest::ScopedDescriptor{system_call(SYS_openat, AT_FDCWD, name.c_str(), flags | O_CREAT | O_EXCL, 0600)};
    if (file) system_call(SYS_unlinkat, AT_FDCWD, name.c_str(), 0);
  }
  if (!file) return false;
  const bool is_direct = system_call(SYS_fcntl, file.get(), F_SETFL, O_DIRECT) == 0;
  for (uint64_t at = 0; at < own_size; at += sizeof block_) {
    if (system_call(SYS_pwrite64, file.get(), &block_, sizeof block_, at) != sizeof block_) return false;
  }
  if (system_call(SYS_fdatasync, file.get()) != 0) return false;
  file_ = std::move(file);
  is_own_ = true;
  is_direct_ = is_direct;
  size_ = own_size;
  return true;
}

bool ProbeFiles::try_to_read(const std::string& route, uint64_t least_size) {
  struct statx status {};
  constexpr unsigned wanted = STATX_TYPE | STATX_SIZE | STATX_BLOCKS | STATX_MTIME;
  if (system_call(SYS_statx, AT_FDCWD, route.c_str(), AT_STATX_DONT_SYNC, wanted, &status) != 0) return false;
  const bool is_device = S_ISBLK(status.stx_mode) && first_.mount.type == Mount::raw_device;
  // A hole is read without the device. A file system that compresses, or keeps no count, may report few blocks.
  const bool is_sparse = first_.mount.place() == Place::local && status.stx_blocks * S_BLKSIZE < status.stx_size / 4;
  const bool is_changing = first_.mount.type.starts_with("nfs") && !first_.mount.is_read_only &&
                           std::time(nullptr) - status.stx_mtime.tv_sec < least_age_seconds;
  if (!is_device && (!S_ISREG(status.stx_mode) || status.stx_size < least_size || is_sparse || is_changing))
    return false;

  constexpr int flags = O_RDONLY | O_DIRECT | O_NONBLOCK;
  guest::ScopedDescriptor file = guest::open_scoped(route.c_str(), flags | O_NOATIME);
  if (file.error() == EPERM) file = guest::open_scoped(route.c_str(), flags);
  const long size = file ? system_call(SYS_lseek, file.get(), 0, SEEK_END) : 0;
  if (size <= 0) return false;
  file_ = std::move(file);
  is_direct_ = true;
  size_ = static_cast<uint64_t>(size);
  return true;
}

void ProbeFiles::search(const std::string& directory) {
  namespace fs = std::filesystem;
  struct stat top {};
  if (try_to_read(directory, 1) || !guest::status_at(AT_FDCWD, directory.c_str(), top, guest::Freshness::cached))
    return;
  std::error_code error;
  fs::recursive_directory_iterator entry{directory, fs::directory_options::skip_permission_denied, error};
  for (size_t count = 0; !error && entry != end(entry) && count < most_searched && size_ < ample_size; ++count) {
    struct stat status {};
    const bool is_here = guest::status_at(AT_FDCWD, entry->path().c_str(), status, guest::Freshness::cached,
                                          AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) &&
                         !S_ISLNK(status.st_mode) && status.st_dev == top.st_dev;
    if (is_here) try_to_read(entry->path(), 2 * size_ + 1);
    if (!is_here) entry.disable_recursion_pending();
    entry.increment(error);
  }
}

void ProbeFiles::consider(std::span<const UsedFile> files, double rate) {
  if (is_own_) return;
  // The process through whose root the mount was found may have ended.
  if (!files.empty())
    std::tie(first_.root, first_.mount.point) = std::tie(files.front().root, files.front().mount.point);
  const auto is_read = [](const UsedFile& file) { return guest::is_open_for(file.flags, true); };
  if (may_hold_files()) {
    for (const UsedFile& file : files) {
      if (size_ < ample_size && (is_read(file) || !file_)) try_to_read(file.route, 2 * size_ + 1);
    }
    return;
  }
  const auto least_size = [&](const UsedFile& file) {
    return file.position + static_cast<uint64_t>(std::min(rate * margin_seconds, 0x1p62));
  };
  const auto held = std::ranges::find(files, borrowed_path_, &UsedFile::path);
  if (file_ && held != files.end() && size_ >= least_size(*held)) return;
  file_ = guest::ScopedDescriptor{-EBADF};
  for (const UsedFile& file : files) {
    const auto writes_it = [&](const UsedFile& other) {
      return other.path == file.path && (other.flags & O_ACCMODE) != O_RDONLY;
    };
    if (file_ || !is_read(file) || std::ranges::any_of(files, writes_it)) continue;
    if (try_to_read(file.route, least_size(file))) borrowed_path_ = file.path;
  }
}

ProbeFiles::Times ProbeFiles::call() {
  Times times;
  const auto timed = [&](const auto& call) {
    const Instant start = std::chrono::steady_clock::now();
    const bool has_worked = call();
    const Duration took = std::chrono::steady_clock::now() - start;
    times.slowest = std::max(times.slowest, took);
    times.total += took;
    return has_worked;
  };
  const auto somewhere = [&] { return random_() % std::max<uint64_t>(size_ / sizeof block_, 1) * sizeof block_; };
  const auto read = [&] { return system_call(SYS_pread64, file_.get(), &block_, sizeof block_, somewhere()) > 0; };
  const auto sync = [&] {
    return system_call(SYS_pwrite64, file_.get(), &block_, sizeof block_, somewhere()) > 0 &&
           system_call(SYS_fdatasync, file_.get()) == 0;
  };
  const auto ask_server = [&] {
    struct statfs status {};
    return system_call(SYS_statfs, (first_.root + first_.mount.point).c_str(), &status) == 0;
  };

  // A sync is a write and then a commit, and each waits in the server's queue. Two other calls in a row stand in for
  // it.
  const bool is_remote = first_.mount.place() == Place::remote;
  const auto twice = [](const auto& call) { return call() ? call() : false; };
  const auto reads = [&] { return is_remote && !is_own_ ? twice(read) : read(); };
  const auto round_trips = [&] { return twice(ask_server); };

  if (file_ && (!is_direct_ || timed(reads)) && (!is_own_ || timed(sync))) {
    times.calls = is_own_ ? (is_direct_ ? Calls::reads_and_syncs : Calls::syncs) : Calls::reads;
    return times;
  }
  // The file has been cut short, or the disk is full.
  file_ = guest::ScopedDescriptor{-EBADF};
  is_own_ = false;
  size_ = 0;
  if (is_remote && timed(round_trips)) times.calls = Calls::round_trips;
  return times;
}

}  // namespace weir::cli
