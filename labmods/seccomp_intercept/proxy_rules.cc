#include "proxy_rules.hpp"

#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>

#include "guest/attach/filter.hpp"
#include "guest/attach/kernel_version.hpp"
#include "guest/door/stop_signals.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::supervisor {
namespace {

using guest::proc_field;

/// A value for RLIMIT_LOCKS, which Linux has not enforced since 2.4.
constexpr rlim_t landlock_mark = INT64_MAX - 0x5765;
std::atomic<bool> has_unmarked_landlock = false;

/// A device number is reused after an unmount.
constexpr Duration time_type_is_kept = 10s;
std::mutex types_mutex;
std::map<dev_t, std::pair<uint32_t, Instant>> types;

std::mutex umask_mutex;
std::condition_variable is_umask_free;
size_t umask_users = 0;
std::optional<mode_t> current_umask;

std::optional<rlimit> limit_of(const Task& task, decltype(RLIMIT_FSIZE) resource) {
  rlimit limit{};
  return ::prlimit(task.thread(), resource, nullptr, &limit) == 0 ? std::optional{limit} : std::nullopt;
}

std::string rights_in(const Task& task, std::string_view status) {
  std::string rights = task.contents("attr/current");
  for (const std::string_view name : {"Uid:", "Gid:", "Groups:", "CapPrm:", "CapEff:"}) {
    rights.append("\n").append(proc_field(status, name));
  }
  return rights;
}

std::string view_of(const Task& task) { return task.link("root") + task.link("ns/mnt") + task.link("ns/user"); }

struct Identity {
  std::string rights;
  std::string view;
};

std::once_flag identity_is_read;
Identity identity;

const Identity& own_identity() {
  std::call_once(identity_is_read, [] {
    Task self{::getpid()};
    self.inspect_quietly();
    identity = {rights_in(self, self.contents("status")), view_of(self)};
  });
  return identity;
}

/// For a file system with no device of its own. A statfs may be a request to a server, so the answer is kept.
uint32_t file_system_type(const Task& task, int descriptor, dev_t device) {
  const Instant now = machine_clock().now();
  std::unique_lock lock{types_mutex};
  std::erase_if(types, [&](const auto& entry) { return now - entry.second.second > time_type_is_kept; });
  if (const auto known = types.find(device); known != types.end()) return known->second.first;
  lock.unlock();
  struct statfs status {};
  if (::statfs(task.route_to(descriptor, "").c_str(), &status) != 0) return 0;
  lock.lock();
  types[device] = {static_cast<uint32_t>(status.f_type), now};
  return static_cast<uint32_t>(status.f_type);
}

bool is_on(const Task& task, int descriptor, const OpenFile& file, std::initializer_list<uint32_t> wanted) {
  return std::ranges::count(wanted, file_system_type(task, descriptor, file.status.st_dev)) > 0;
}

}  // namespace

Credentials::Credentials(const Task& task) : task_{task}, status_{task.contents("status")} {}

std::string_view Credentials::obstacle(Op op) const {
  if (status_.empty() || rights_in(task_, status_) != own_identity().rights) {
    return "the program has other credentials than Weir's supervisor";
  }
  if (view_of(task_) != own_identity().view) return "the program has another root or namespace than Weir's supervisor";
  const std::optional<rlimit> mark = limit_of(task_, RLIMIT_LOCKS);
  if (!mark || mark->rlim_max == landlock_mark || has_unmarked_landlock) return "the program is under Landlock";
  if (op != Op::write && op != Op::truncate && op != Op::fallocate) return {};
  // Only the thread's own call can raise its SIGXFSZ.
  const bool is_unlimited = limit_of(task_, RLIMIT_FSIZE).value_or(rlimit{}).rlim_cur == RLIM_INFINITY;
  return is_unlimited ? "" : "the program has a file size limit";
}

mode_t Credentials::umask() const { return static_cast<mode_t>(number_in(proc_field(status_, "Umask:"), 8)); }

bool Credentials::has_spare_descriptor() const {
  return number_in(proc_field(status_, "FDSize:")) < limit_of(task_, RLIMIT_NOFILE).value_or(rlimit{}).rlim_cur;
}

bool Credentials::is_safe_from_restart() const {
  // These end a program or come from its own instructions. The last two are the C library's, for cancelling a thread
  // and for a change of user.
  uint64_t rare = stop_signal_bits;
  for (const int signal : {SIGHUP, SIGPIPE, SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGXFSZ, 32, 33}) {
    rare |= signal_bit(signal);
  }
  return keeps_every_answer() || (number_in(proc_field(status_, "SigCgt:"), 16) & ~rare) == 0;
}

bool keeps_every_answer() {
  static const bool keeps = guest::is_linux_at_least(6, 18) && !are_waits_interruptible();
  return keeps;
}

bool are_waits_interruptible() {
  static const bool are = !guest::has_killable_waits();
  return are;
}

void mark_as_landlocked(const Task& task) {
  const rlimit mark{landlock_mark, landlock_mark};
  if (::prlimit(task.thread(), RLIMIT_LOCKS, &mark, nullptr) != 0 && errno != ESRCH) has_unmarked_landlock = true;
}

bool flushes_on_close(Task& task, int descriptor, const OpenFile& file) {
  constexpr uint32_t zfs_magic = 0x2fc12fc1;
  return file.is_regular() && major(file.status.st_dev) == 0 &&
         guest::is_open_for(task.position(descriptor).flags, false) &&
         !is_on(task, descriptor, file,
                {TMPFS_MAGIC, RAMFS_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, zfs_magic});
}

ScopedDescriptor borrow_for(Task& task, int descriptor, Op op) {
  const std::optional<OpenFile> file = task.file(descriptor);
  const bool is_plain = file && (file->is_regular() || S_ISDIR(file->status.st_mode));
  if (!is_plain || task.caller().user != ::geteuid()) return ScopedDescriptor{-EPERM};
  // Wherever these are mounted, their files may depend on who asks.
  const bool is_pseudo = major(file->status.st_dev) == 0 && is_on(task, descriptor, *file,
                                                                  {PROC_SUPER_MAGIC, SYSFS_MAGIC, CGROUP_SUPER_MAGIC,
                                                                   CGROUP2_SUPER_MAGIC, TRACEFS_MAGIC, DEBUGFS_MAGIC});
  if (is_pseudo || (op != Op::sync && flushes_on_close(task, descriptor, *file))) return ScopedDescriptor{-EPERM};
  return task.borrow(descriptor);
}

ScopedUmask::ScopedUmask(mode_t mask) {
  std::unique_lock lock{umask_mutex};
  is_umask_free.wait(lock, [&] { return umask_users == 0 || current_umask == mask; });
  if (std::exchange(current_umask, mask) != mask) ::umask(mask);
  ++umask_users;
}

ScopedUmask::~ScopedUmask() {
  const std::scoped_lock lock{umask_mutex};
  if (--umask_users == 0) is_umask_free.notify_all();
}

}  // namespace weir::supervisor
