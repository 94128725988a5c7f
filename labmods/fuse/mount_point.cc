#include "mount_point.hpp"

#include <fmt/core.h>
#include <linux/mount.h>
#include <mntent.h>
#include <poll.h>
#include <spawn.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <weir/text.hpp>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "fuse.hpp"
#include "guest/arch/system_call.hpp"

namespace weir::fuse_door {
namespace {

/// MOVE_MOUNT_BENEATH, of Linux 6.5.
constexpr unsigned move_beneath = 0x200;
/// MNT_DETACH and UMOUNT_NOFOLLOW, whose header clashes with the kernel's before glibc 2.37.
constexpr int detach_without_following = 2 | 8;

/// Whether a killed runtime has left its mount at `path`, with no process to serve it.
bool has_dead_mount(const std::string& path) {
  // A bare call, since an enclosing run may serve this path. The kernel never answers it from a cache.
  struct statfs space {};
  return system_call(SYS_statfs, path.c_str(), &space) == -ENOTCONN;
}

/// The source of the topmost mount at `path` if that is a door, or else an empty string.
std::string source_of_door(const std::string& path) {
  std::string source;
  const std::unique_ptr<FILE, int (*)(FILE*)> table{::setmntent("/proc/self/mounts", "re"), ::endmntent};
  mntent entry{};
  for (std::array<char, size_t{4} * PATH_MAX> room;
       table && ::getmntent_r(table.get(), &entry, room.data(), room.size());) {
    if (path == entry.mnt_dir) source = std::string_view{entry.mnt_type} == "fuse.weir" ? entry.mnt_fsname : "";
  }
  return source;
}

void detach(const std::string& path) {
  if (system_call(SYS_umount2, path.c_str(), detach_without_following) == 0) return;
  const std::array<const char*, 5> words{"fusermount3", "-uzq", "--", path.c_str(), nullptr};
  pid_t child = 0;
  if (::posix_spawnp(&child, words[0], nullptr, nullptr, const_cast<char* const*>(words.data()), environ) == 0) {
    ::waitpid(child, nullptr, 0);
  }
}

/// Creates a mount with the options that libfuse would use, not yet attached to any path.
Descriptor detached_mount(int device, const std::vector<std::string>& flags, const char* source) {
  const Descriptor context{static_cast<int>(system_call(SYS_fsopen, "fuse", FSOPEN_CLOEXEC))};
  const std::array<std::pair<const char*, std::string>, 6> options{{{"source", source},
                                                                    {"subtype", "weir"},
                                                                    {"fd", std::to_string(device)},
                                                                    {"rootmode", "40000"},
                                                                    {"user_id", std::to_string(::getuid())},
                                                                    {"group_id", std::to_string(::getgid())}}};
  const auto configure = [&](int command, const char* key, const char* value) {
    return system_call(SYS_fsconfig, context.get(), command, key, value, 0) == 0;
  };
  bool is_good = true;
  for (const auto& [key, value] : options) is_good = is_good && configure(FSCONFIG_SET_STRING, key, value.c_str());
  for (const std::string& flag : flags) is_good = is_good && configure(FSCONFIG_SET_FLAG, flag.c_str(), nullptr);
  if (!is_good || !configure(FSCONFIG_CMD_CREATE, nullptr, nullptr)) return {};
  constexpr int attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOATIME;
  return Descriptor{static_cast<int>(system_call(SYS_fsmount, context.get(), FSMOUNT_CLOEXEC, attributes))};
}

}  // namespace

fuse_session* new_session(const char* source, const std::vector<std::string>& flags,
                          const fuse_lowlevel_ops& operations, void* door) {
  std::string text = fmt::format("-ofsname={},subtype=weir,noatime", source);
  for (const std::string& flag : flags) text += ',' + flag;
  std::string program = "weir";
  std::array words{program.data(), text.data()};
  fuse_args arguments = FUSE_ARGS_INIT(static_cast<int>(words.size()), words.data());
  fuse_session* session = fuse_session_new(&arguments, &operations, sizeof operations, door);
  fuse_opt_free_args(&arguments);
  return session;
}

MountPoint::~MountPoint() {
  if (has_made_directory_) ::rmdir(path.c_str());
}

/// Returns false if the runtime has no right to mount, or if the kernel does not know the flags of move_mount in `how`.
bool MountPoint::mount_directly(fuse_session& session, const std::vector<std::string>& flags, const char* source,
                                unsigned how) {
  Descriptor device{::open("/dev/fuse", O_RDWR | O_CLOEXEC)};
  const Descriptor mount = detached_mount(device.get(), flags, source);
  if (system_call(SYS_move_mount, mount.get(), "", AT_FDCWD, path.c_str(), MOVE_MOUNT_F_EMPTY_PATH | how) != 0) {
    return false;
  }
  is_mounted_by_libfuse_ = false;
  // Given a /dev/fd/N path, libfuse adopts the descriptor. That fails only if the descriptor is not open.
  fuse_session_mount(&session, ("/dev/fd/" + std::to_string(device.release())).c_str());
  return true;
}

Result<std::string> MountPoint::mount(fuse_session& session, const std::vector<std::string>& flags,
                                      MountPoint* replaced, const std::function<void()>& remove_replaced) {
  if (replaced != nullptr) has_made_directory_ = std::exchange(replaced->has_made_directory_, false);
  if (replaced != nullptr || has_dead_mount(path)) {
    const bool is_mounted = mount_directly(session, flags, daemon_source, move_beneath);
    replaced != nullptr ? remove_replaced() : detach(path);
    if (is_mounted) return "";
  }
  std::error_code error;
  has_made_directory_ |= std::filesystem::create_directories(path, error);
  if (error) return fail(error.message());
  const Descriptor beneath{::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  if (fuse_session_mount(&session, path.c_str()) != 0) return fail("");
  const std::vector<std::string> hidden = names_in(link_in_proc(beneath.get()));
  if (hidden.empty()) return "";
  return fmt::format("the mount hides what is in the directory beneath it, such as {}", in_quotes(hidden.front()));
}

Result<std::string> MountPoint::mount_on_top(fuse_session& session, const std::vector<std::string>& flags) {
  if (mount_directly(session, flags, run_source, 0) || fuse_session_mount(&session, path.c_str()) == 0) return "";
  return fail("");
}

void MountPoint::unmount(fuse_session& session) const {
  if (is_mounted_by_libfuse_) return fuse_session_unmount(&session);
  // If somebody else has already unmounted this mount, whatever is at the path now must be left alone.
  pollfd device{fuse_session_fd(&session), 0, 0};
  if (::poll(&device, 1, 0) == 0) detach(path);
}

}  // namespace weir::fuse_door

bool weir::has_fuse_door(const std::string& path) { return !fuse_door::source_of_door(path).empty(); }

void weir::detach_mount_of_killed_run(const std::string& path) {
  using namespace fuse_door;
  if (source_of_door(path) == run_source && has_dead_mount(path)) detach(path);
}

bool weir::try_fusermount(const std::string& path) {
  const std::unique_ptr<fuse_session, void (*)(fuse_session*)> session{
      fuse_door::new_session(fuse_door::run_source, {}, {}, nullptr), fuse_session_destroy};
  if (!session || fuse_session_mount(session.get(), path.c_str()) != 0) return false;
  fuse_session_unmount(session.get());
  return true;
}
