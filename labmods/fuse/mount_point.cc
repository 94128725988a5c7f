#include "mount_point.hpp"

#include <fmt/core.h>
#include <linux/mount.h>
#include <poll.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weir/text.hpp>

#include "base/descriptor.hpp"
#include "base/files.hpp"
#include "guest/arch/system_call.hpp"

namespace weir::fuse_door {
namespace {

/// MOVE_MOUNT_BENEATH, of Linux 6.5.
constexpr unsigned move_beneath = 0x200;
/// MNT_DETACH and UMOUNT_NOFOLLOW, whose header clashes with the kernel's before glibc 2.37.
constexpr int detach_without_following = 2 | 8;

/// Whether a killed daemon has left its mount at `path`, with no process to serve it.
bool has_dead_mount(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) != 0 && errno == ENOTCONN;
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
Descriptor detached_mount(int device, const std::vector<std::string>& flags) {
  const Descriptor context{static_cast<int>(system_call(SYS_fsopen, "fuse", FSOPEN_CLOEXEC))};
  const std::array<std::pair<const char*, std::string>, 6> options{{{"source", "weir"},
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

MountPoint::~MountPoint() {
  if (has_made_directory_) ::rmdir(path.c_str());
}

/// Returns false if the daemon has no right to mount, or if the kernel is older than 6.5.
bool MountPoint::mount_beneath(fuse_session& session, const std::vector<std::string>& flags) {
  Descriptor device{::open("/dev/fuse", O_RDWR | O_CLOEXEC)};
  const Descriptor mount = detached_mount(device.get(), flags);
  if (system_call(SYS_move_mount, mount.get(), "", AT_FDCWD, path.c_str(), MOVE_MOUNT_F_EMPTY_PATH | move_beneath) !=
      0) {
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
    const bool is_mounted = mount_beneath(session, flags);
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

void MountPoint::unmount(fuse_session& session) const {
  if (is_mounted_by_libfuse_) return fuse_session_unmount(&session);
  // If somebody else has already unmounted this mount, whatever is at the path now must be left alone.
  pollfd device{fuse_session_fd(&session), 0, 0};
  if (::poll(&device, 1, 0) == 0) detach(path);
}

}  // namespace weir::fuse_door
