#include "task.hpp"

#include <elf.h>
#include <linux/kcmp.h>
#include <sys/uio.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <filesystem>

#include "guest/attach/filter.hpp"
#include "guest/attach/launch.hpp"
#include "guest/attach/redirected_directory.hpp"
#include "guest/door/async_request.hpp"
#include "guest/door/stop_signals.hpp"
#include "leader_followers.hpp"
#include "opened_names.hpp"

namespace weir::supervisor {
namespace {

/// A change of user, of a thread's name or of a file's name is noticed within this time.
constexpr Duration refresh_interval = 50ms;

std::atomic<uint64_t> files_epoch{1};

using guest::is_pseudo_file;
using guest::proc_field;

uint32_t effective_id(std::string_view ids) {
  guest::take_until(ids, "\t");
  return static_cast<uint32_t>(number_in(ids));
}

std::string_view variable_in(std::string_view environment, std::string_view name) {
  while (!environment.empty()) {
    std::string_view entry = guest::take_until(environment, {"\0", 1});
    if (guest::take_until(entry, "=") == name) return entry;
  }
  return {};
}

/// /proc names no directory whose path is longer than PATH_MAX. A guard must still learn which tree it lies in.
std::string nearest_named_ancestor(int directory, const std::string& name) {
  for (ScopedDescriptor at = guest::open_scoped(name.c_str(), O_PATH, directory); at;) {
    at = guest::open_scoped("..", O_PATH, at.get());
    std::string path = link_target(AT_FDCWD, link_in_proc(at.get()));
    if (!path.empty() || errno != ENAMETOOLONG) return path;
  }
  return {};
}

std::string entry_in_proc(int descriptor) {
  return descriptor == AT_FDCWD ? "cwd" : "fd/" + std::to_string(descriptor);
}

}  // namespace

std::string link_target(int directory, const std::string& name) {
  std::array<char, PATH_MAX> text;
  const ssize_t length = ::readlinkat(directory, name.c_str(), text.data(), text.size());
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))};
}

bool is_same_open_file(pid_t thread, int descriptor, pid_t other_thread, int other_descriptor) {
  return guest::may_call(guest::OptionalCall::kcmp) &&
         system_call(SYS_kcmp, thread, other_thread, KCMP_FILE, descriptor, other_descriptor) == 0;
}

Task::Task(pid_t thread) : thread_{thread} {}

std::string Task::contents(const char* name) const {
  const ScopedDescriptor file = guest::open_scoped(name, O_RDONLY, directory_.get());
  std::string text;
  std::array<char, 8192> piece;
  for (ssize_t length = 0; file && (length = ::read(file.get(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), static_cast<size_t>(length));
  }
  return text;
}

std::string Task::link(const std::string& name) const { return link_target(directory_.get(), name); }

void Task::refresh(Instant now) {
  const bool may_have_changed_program = expects_exec_.load() && expects_exec_.exchange(false);
  if (!may_have_changed_program && now - refreshed_at_ < refresh_interval) return;
  refreshed_at_ = now;
  files_.clear();
  opened_information_ = 0;
  // The /proc directory of a thread that has ended stays empty, even when its id is reused. And another thread's call
  // during an exec may have been mistaken for the new program's first. So both are checked.
  if (!may_have_changed_program && read_credentials() &&
      guest::base_name(link_target(directory_.get(), "exe")) == resolved_program_)
    return;

  inspect_quietly();
  credit = {};
  unanswered = 0;
  queues.clear();
  registered_rings.clear();
  is_guarded = false;
  read_program();
  has_reported_ = false;
  if (!descriptors_ && ::kill(thread_, 0) == 0) report_problem("Weir's supervisor cannot open its directory in /proc");
  for (size_t link = 0; link < attachment_->runtimes.links().size(); ++link) {
    if (attachment_->runtimes.segment(link) == nullptr) report_problem("one of its runtimes has gone");
  }
}

void Task::inspect_quietly() {
  directory_ = guest::open_scoped(("/proc/" + std::to_string(thread_)).c_str(), O_PATH | O_DIRECTORY);
  descriptors_ = guest::open_scoped("fd", O_PATH | O_DIRECTORY, directory_.get());
  // Nobody can be told of anything until the runtimes are known.
  has_reported_ = true;
  read_credentials();
}

bool Task::read_credentials() {
  const std::string status = contents("status");
  if (status.empty()) return false;
  const uint32_t user = effective_id(proc_field(status, "Uid:"));
  if (user != caller_.user) queues.clear();
  caller_.user = user;
  caller_.group = effective_id(proc_field(status, "Gid:"));
  caller_.pid = static_cast<uint32_t>(number_in(proc_field(status, "Tgid:")));
  caller_.thread = name_ = proc_field(status, "Name:");
  other_groups_.clear();
  for (std::string_view groups = proc_field(status, "Groups:"); !groups.empty() && groups[0] != ' ';) {
    other_groups_.push_back(static_cast<uint32_t>(number_in(guest::take_until(groups, " "))));
  }
  caller_.other_groups = other_groups_;
  has_no_new_privs_ = proc_field(status, "NoNewPrivs:") == "1";
  return true;
}

void Task::read_program() {
  caller_.resolved_program = resolved_program_ = guest::base_name(link_target(directory_.get(), "exe"));
  program_ = resolved_program_.empty() ? name_ : resolved_program_;
  const std::string hints = contents("auxv");
  for (size_t at = 0; at + sizeof(Elf64_auxv_t) <= hints.size(); at += sizeof(Elf64_auxv_t)) {
    Elf64_auxv_t hint{};
    std::memcpy(&hint, hints.data() + at, sizeof hint);
    if (hint.a_type == AT_EXECFN) program_ = guest::base_name(read_text(hint.a_un.a_val).value_or(program_));
  }
  caller_.program = program_;

  // What the program's environment lacks is as it was when the filter was installed.
  const std::string environment = contents("environ");
  const auto value_of = [&](const char* name) {
    const std::string_view value = variable_in(environment, name);
    const char* inherited = guest::find_variable(environ, name);
    return value.empty() && inherited != nullptr ? inherited : value;
  };
  // Either may be empty.
  const std::string_view first_slurm_job =
      std::max(guest::own_label(guest::job_variables).slurm_job, guest::own_label(guest::account_variables).slurm_job);
  const auto name_in = [&](const guest::LabelVariables& variables) {
    const guest::Label own =
        guest::label_in(variables, [&](const char* name) { return variable_in(environment, name); });
    const guest::Label inherited = guest::own_label(variables);
    // A job name with no scope would apply again in a Slurm job that this one submits.
    if (variable_in(environment, guest::slurm_job_variable).empty() && !own.holds_in(first_slurm_job)) {
      return inherited.name;
    }
    return own.name.empty() && inherited.holds_in(own.slurm_job) ? inherited.name : own.name;
  };
  caller_.job = job_ = name_in(guest::job_variables);
  caller_.account = account_ = name_in(guest::account_variables);
  caller_.context = context_ = value_of(guest::context_variable);
  directory_variable_ = variable_in(environment, guest::directory_variable);
  const std::optional<Duration> timeout = guest::timeout_in(value_of(timeout_variable));
  // Once for each program: not for its other threads, nor for the launcher that is about to become it.
  if (!timeout && caller_.pid == static_cast<uint32_t>(thread_) &&
      variable_in(environment, guest::launch_variable).empty()) {
    say(guest::bad_timeout);
  }
  timeout_ = timeout.value_or(default_timeout);
  attachment_ = Attachment::of(variable_in(environment, guest::runtimes_variable), program_, resolved_program_);
}

/// Through /proc, and not a copy of the descriptor: closing a copy would flush the file on NFS and FUSE.
std::optional<OpenFile> Task::file(int descriptor, guest::Freshness freshness) {
  OpenFile file{};
  const std::string number = std::to_string(descriptor);
  if (!guest::status_at(descriptors_.get(), number.c_str(), file.status, freshness)) {
    if (::fstatat(descriptors_.get(), number.c_str(), &file.status, 0) != 0 && errno == EACCES) {
      report_problem("the kernel does not let Weir's supervisor inspect it");
    }
    return std::nullopt;
  }
  if (!file.is_regular() && !S_ISBLK(file.status.st_mode) && !S_ISDIR(file.status.st_mode)) {
    files_.erase(descriptor);
    return file;
  }
  KnownFile& known = files_[descriptor];
  if (const uint64_t epoch = files_epoch; std::exchange(known.epoch, epoch) != epoch ||
                                          known.status.st_dev != file.status.st_dev ||
                                          known.status.st_ino != file.status.st_ino) {
    known.mount = 0;
    known.path = link_target(descriptors_.get(), number);
    if (file.status.st_nlink == 0) guest::remove_deleted_mark(known.path);
    if (is_pseudo_file(known.path)) known.path.clear();
    known.is_copy = file.is_regular() && !source_of_copy(known.path).empty() &&
                    (position(descriptor).flags & O_ACCMODE) == O_RDONLY;
    if (known.is_copy) known.path = std::string{source_of_copy(known.path)};
    restore_opened_name(known.path, {caller_.pid, descriptor});
  }
  known.status = file.status;
  file.path = known.path;
  file.is_copy = known.is_copy;
  return file;
}

FilePosition Task::position(int descriptor) {
  KnownFile& known = files_[descriptor];
  // The fdinfo file follows the descriptor's number, so it can be kept open whatever file that number refers to.
  // An idle thread keeps them all, so with no bound many threads would use up the supervisor's descriptors.
  constexpr unsigned most_kept = 16;
  ScopedDescriptor unkept{-EBADF};
  ScopedDescriptor& information = known.information || ++opened_information_ <= most_kept ? known.information : unkept;
  if (!information)
    information = guest::open_scoped(("fdinfo/" + std::to_string(descriptor)).c_str(), O_RDONLY, directory_.get());
  std::array<char, 112> text;
  const ssize_t length = ::pread(information.get(), text.data(), text.size(), 0);
  if (length <= 0) return {};
  const std::string_view lines{text.data(), static_cast<size_t>(length)};
  known.mount = number_in(proc_field(lines, "mnt_id:"));
  struct stat status {};
  status.st_ino = number_in(proc_field(lines, "ino:"));
  // Before Linux 5.14 there is no such line.
  if (status.st_ino == 0)
    guest::status_at(descriptors_.get(), std::to_string(descriptor).c_str(), status, guest::Freshness::cached);
  return {static_cast<int64_t>(number_in(proc_field(lines, "pos:"))),
          static_cast<int>(number_in(proc_field(lines, "flags:"), 8)), known.mount, status.st_ino};
}

std::optional<std::pair<OpenFile, FilePosition>> Task::data_file(int descriptor) {
  if (const auto found = files_.find(descriptor); found != files_.end()) {
    const KnownFile& known = found->second;
    const OpenFile file{known.path, known.status, known.is_copy};
    if (const uint64_t mount = known.mount; mount != 0 && known.epoch == files_epoch && file.holds_data()) {
      const FilePosition now = position(descriptor);
      if (now.mount == mount && now.inode == known.status.st_ino) return std::pair{file, now};
    }
  }
  const std::optional<OpenFile> found = file(descriptor);
  return found && found->holds_data() ? std::optional{std::pair{*found, position(descriptor)}} : std::nullopt;
}

std::string Task::real_path(int descriptor) const {
  const std::string entry = entry_in_proc(descriptor);
  std::string path = link(entry);
  if (path.empty() && errno == ENAMETOOLONG) return nearest_named_ancestor(directory_.get(), entry);
  if (struct stat status{}; path.ends_with(guest::deleted_mark) &&
                            guest::status_at(directory_.get(), entry.c_str(), status, guest::Freshness::cached) &&
                            status.st_nlink == 0) {
    guest::remove_deleted_mark(path);
  }
  return path.starts_with('/') && !path.starts_with("/memfd:") ? path : std::string{};
}

bool Task::has_too_long_a_path(int descriptor) const {
  return link(entry_in_proc(descriptor)).empty() && errno == ENAMETOOLONG;
}

void Task::invalidate_known_files() { ++files_epoch; }

std::string Task::route_to(int directory, std::string_view name) const {
  std::string route = "/proc/" + std::to_string(thread_);
  if (name.starts_with('/')) return route.append("/root").append(name);
  route += '/' + entry_in_proc(directory);
  return name.empty() ? route : route.append("/").append(name);
}

std::string Task::resolve(int directory, std::string_view name) const {
  while (name.size() > 1 && name.ends_with('/')) name.remove_suffix(1);
  size_t parent_size = name.size() - guest::base_name(name).size();
  if (guest::base_name(name) == "." || guest::base_name(name) == "..") parent_size = name.size();
  // From a directory that is missing, it goes on by the names alone.
  for (;;) {
    const ScopedDescriptor parent =
        guest::open_scoped(route_to(directory, name.substr(0, parent_size)).c_str(), O_PATH);
    if (parent) {
      std::string path = link_target(AT_FDCWD, link_in_proc(parent.get()));
      if (parent_size < name.size()) path.append(path == "/" ? "" : "/").append(name.substr(parent_size));
      return is_pseudo_file(path) ? std::string{} : path;
    }
    if (parent_size <= 1) return {};
    parent_size = name.rfind('/', parent_size - 2) + 1;
  }
}

ScopedDescriptor Task::borrow(int descriptor) const {
  if (!guest::may_call(guest::OptionalCall::pidfd_getfd)) return ScopedDescriptor{-EPERM};
  // PIDFD_THREAD, from Linux 6.9 on. Before that the process's first thread stands in.
  constexpr int of_thread = O_EXCL;
  ScopedDescriptor handle{system_call(SYS_pidfd_open, thread_, of_thread)};
  if (!handle) handle = ScopedDescriptor{system_call(SYS_pidfd_open, caller_.pid, 0)};
  return ScopedDescriptor{system_call(SYS_pidfd_getfd, handle.get(), descriptor, 0)};
}

long Task::access_memory(Op op, uint64_t address, void* ours, size_t size) const {
  const iovec here{ours, size};
  const iovec there{reinterpret_cast<void*>(address), size};
  const long number = op == Op::read ? SYS_process_vm_readv : SYS_process_vm_writev;
  const long result =
      guest::may_call(guest::OptionalCall::process_vm) ? system_call(number, thread_, &here, 1, &there, 1, 0) : -ENOSYS;
  if (result >= 0 || result == -EFAULT || result == -ESRCH) return result;
  // A seccomp filter may forbid those two calls. This way needs the same rights, and is slower.
  const ScopedDescriptor memory = guest::open_scoped("mem", op == Op::read ? O_RDONLY : O_WRONLY, directory_.get());
  if (!memory) return memory.get();
  return system_call(op == Op::read ? SYS_pread64 : SYS_pwrite64, memory.get(), ours, size, address);
}

bool Task::read(uint64_t address, void* into, size_t size) {
  const long length = access_memory(Op::read, address, into, size);
  if (length == -EACCES || length == -EPERM) {
    report_problem("the kernel does not let Weir's supervisor read its memory, so only plain reads and writes count");
  }
  return length == static_cast<long>(size);
}

bool Task::write(uint64_t address, const void* from, size_t size) const {
  return access_memory(Op::write, address, const_cast<void*>(from), size) == static_cast<long>(size);
}

std::optional<std::string> Task::read_text(uint64_t address) {
  std::string text;
  std::array<char, 512> piece;
  while (text.size() < PATH_MAX) {
    // The next page may not be there.
    const size_t size =
        std::min<size_t>(piece.size(), cpu::smallest_page - (address + text.size()) % cpu::smallest_page);
    if (!read(address + text.size(), piece.data(), size)) break;
    const size_t length = ::strnlen(piece.data(), size);
    text.append(piece.data(), length);
    if (length < size) return text;
  }
  return std::nullopt;
}

uint64_t Task::vector_size(uint64_t address, uint64_t count) {
  std::array<iovec, IOV_MAX> parts;
  if (count > parts.size() || !read(address, parts.data(), count * sizeof(iovec))) return 0;
  uint64_t total = 0;
  for (const iovec& part : std::span{parts}.first(count)) total += std::min(part.iov_len, guest::largest_transfer);
  return total;
}

/// The wait begins as an interruptible sleep, and turns into a killable one, state D, only when a signal wakes this
/// very thread. The kernel is then sure to look at the call's result for a restart.
SignalState Task::signals() const {
  const std::string status = contents("status");
  const auto mask = [&](std::string_view name) { return number_in(proc_field(status, name), 16); };
  const uint64_t pending = (mask("SigPnd:") | mask("ShdPnd:")) & ~mask("SigBlk:");
  const uint64_t ignored_by_default = signal_bit(SIGCHLD) | signal_bit(SIGURG) | signal_bit(SIGWINCH);
  const bool has_other_threads = number_in(proc_field(status, "Threads:")) > 1;
  const bool is_woken = proc_field(status, "State:").starts_with('D');
  return {.pending = pending,
          .handled_stops = stop_signal_bits & mask("SigCgt:"),
          .unignored_stops = stop_signal_bits & ~mask("SigIgn:"),
          .ignored = mask("SigIgn:") | (ignored_by_default & ~mask("SigCgt:")),
          .sleeps = number_in(proc_field(status, "voluntary_ctxt_switches:")),
          .is_held_up = is_woken && (pending != 0 || (has_other_threads && has_stopped_thread())),
          .has_other_threads = has_other_threads};
}

/// The thread that takes a SIGTSTP stops, and wakes the others to do the same with no signal pending.
bool Task::has_stopped_thread() const {
  std::error_code error;
  for (std::filesystem::directory_iterator each{"/proc/" + std::to_string(thread_) + "/task", error}, end;
       !error && each != end; each.increment(error)) {
    const std::string status = contents((each->path() / "status").c_str());
    const std::string_view state = proc_field(status, "State:");
    if (state.starts_with('T') || state.starts_with('t')) return true;
  }
  return false;
}

void Task::say(std::string_view message) const {
  before_blocking();
  ScopedDescriptor stream = borrow(STDERR_FILENO);
  if (!stream) stream = guest::open_scoped("2", O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK, descriptors_.get());
  const std::string line = "weir: " + std::string{message} + '\n';
  std::ignore = ::write(stream.get(), line.data(), line.size());
}

bool Task::tolerate(std::string_view program, std::string_view obstacle) const {
  before_blocking();
  return guest::tolerate_ungoverned(attachment_->runtimes, program, obstacle,
                                    [this](std::string_view message) { say(message); });
}

/// Under `--strict` it kills the program, as the interposer ends a program that it turns out unable to govern.
void Task::report_problem(std::string_view obstacle) {
  if (!std::exchange(has_reported_, true) && !tolerate(program_, obstacle)) system_call(SYS_tkill, thread_, SIGKILL);
}

}  // namespace weir::supervisor
