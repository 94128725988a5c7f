#include "tools/weir/run/mount_namespace.hpp"

#include <sched.h>
#include <sys/mount.h>

#include "base/files.hpp"
#include "base/numbers.hpp"
#include "tools/weir/run/detached_process.hpp"

namespace weir::cli {
namespace {

std::string namespace_at(const std::string& link) {
  std::error_code unknown;
  return std::filesystem::read_symlink(link, unknown);
}

bool write_setting(const char* file, const std::string& text) {
  const Descriptor setting{::open(file, O_WRONLY | O_CLOEXEC)};
  return setting && write_all(setting.get(), text);
}

/// Root would lose its rights over other users' files. And inside, every other user appears as the overflow user, whom
/// the runtime must not take for its own.
bool suits_user_namespace() {
  const std::string overflow = read_whole("/proc/sys/kernel/overflowuid").value_or("65534");
  return ::geteuid() != 0 && ::geteuid() != number_in<uint32_t>(overflow);
}

bool unshare_users() {
  const std::string user = std::to_string(::geteuid());
  const std::string group = std::to_string(::getegid());
  return ::unshare(CLONE_NEWUSER) == 0 && write_setting("/proc/self/setgroups", "deny") &&
         write_setting("/proc/self/uid_map", user + ' ' + user + " 1") &&
         write_setting("/proc/self/gid_map", group + ' ' + group + " 1");
}

}  // namespace

bool may_mount_directly() {
  // The kernel checks the right to mount, and only then refuses two kinds of propagation at once.
  return ::mount(nullptr, "/", nullptr, MS_PRIVATE | MS_SHARED, nullptr) != 0 && errno == EINVAL;
}

std::string own_mount_namespace() { return namespace_at("/proc/self/ns/mnt"); }

bool enter_new_mount_namespace() {
  const auto enter = [] {
    if (!may_mount_directly() && !(suits_user_namespace() && unshare_users())) return false;
    // As a slave, it still gets the mounts that are made outside later, such as an automounter's.
    return ::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0 &&
           may_mount_directly();
  };
  // There is no way back from a user namespace, and a security module may forbid only the later steps.
  return succeeds_in_child(enter) && enter();
}

bool enter_mount_namespace_of(pid_t process, const std::string& directory) {
  const std::string links = "/proc/" + std::to_string(process) + "/ns/";
  const auto enter = [&] {
    const Descriptor users{::open((links + "user").c_str(), O_RDONLY | O_CLOEXEC)};
    const Descriptor mounts{::open((links + "mnt").c_str(), O_RDONLY | O_CLOEXEC)};
    const bool has_same_users = namespace_at(links + "user") == namespace_at("/proc/self/ns/user");
    return (has_same_users || ::setns(users.get(), CLONE_NEWUSER) == 0) && ::setns(mounts.get(), CLONE_NEWNS) == 0 &&
           ::chdir(directory.c_str()) == 0;
  };
  return succeeds_in_child(enter) && enter();
}

}  // namespace weir::cli
