#include "proxy_call.hpp"

#include <unistd.h>

#include <climits>

#include "alarm.hpp"
#include "leader_followers.hpp"
#include "opened_names.hpp"
#include "signal_guard.hpp"

namespace weir::supervisor {
namespace {

/// No attribute is larger, and a listing may give fewer entries than would fit.
constexpr uint64_t largest_buffer = (64_KiB).count;

constexpr std::array<std::string_view, 3> own_descriptors{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"};

}  // namespace

ProxyCall::ProxyCall(Call& call, CallPaths& paths, const open_how& how)
    : call_{call}, task_{call.task()}, paths_{paths}, side_{paths.sides()[0]}, how_{how} {
  if (call.shape().number != SYS_openat2) how_ = {side_.flags & call_flag::kernel_flags, side_.argument, 0};
}

bool ProxyCall::creates() const {
  if (side_.op == Op::open) return (how_.flags & O_CREAT) != 0 || (how_.flags & O_TMPFILE) == O_TMPFILE;
  return side_.op == Op::mkdir || side_.op == Op::mknod;
}

bool ProxyCall::is_repeatable() const {
  switch (side_.op) {
    case Op::open: return (how_.flags & O_EXCL) == 0;
    case Op::xattr: return (side_.flags & call_flag::sets) == 0;
    case Op::stat:
    case Op::statfs:
    case Op::access:
    case Op::readlink:
    case Op::sync:
    case Op::chmod:
    case Op::chown:
    case Op::utime:
    case Op::truncate: return true;
    default: return false;
  }
}

std::string_view ProxyCall::copy_buffers() {
  for (size_t index = 0; const CallBuffer& buffer : buffers_of(call_.shape().number)) {
    std::string& copy = buffers_[index++];
    if (buffer.kind == CallBuffer::Kind::nested) return "Weir's supervisor cannot copy its arguments";
    if (buffer.kind == CallBuffer::Kind::none || call_.argument(buffer.address) == 0) continue;
    const uint64_t address = call_.argument(buffer.address);
    uint64_t size = buffer.length != CallShape::none ? call_.argument(buffer.length) : buffer.size;
    bool is_copied = size <= (buffer.kind == CallBuffer::Kind::output ? INT_MAX : largest_buffer);
    size = std::min(size, largest_buffer);
    copy.resize(size);
    if (buffer.kind == CallBuffer::Kind::input) is_copied = is_copied && task_.read(address, copy.data(), size);
    if (buffer.kind == CallBuffer::Kind::text) {
      const std::optional<std::string> text = task_.read_text(address);
      is_copied = text.has_value();
      copy = text.value_or("");
    }
    if (!is_copied) return "it has a bad buffer";
    arguments_[buffer.address] = reinterpret_cast<uint64_t>(copy.data());
    if (buffer.length != CallShape::none) arguments_[buffer.length] = size;
  }
  return {};
}

/// Every route is absolute, so the kernel ignores the number of the thread's directory.
std::string_view ProxyCall::route_operand(size_t index) {
  const CallShape& shape = call_.shape();
  const int8_t descriptor_index = index == 0 ? shape.descriptor : shape.other_descriptor;
  const int8_t path_index = index == 0 ? shape.path : shape.other_path;
  const Operand& operand = paths_.operands()[index];
  std::string& route = routes_[index];
  if (!operand.name) {
    if (descriptor_index != CallShape::none && side_.op != Op::open)
      borrowed_ = borrow_for(task_, operand.descriptor, side_.op);
    if (!borrowed_) return "Weir's supervisor cannot use the program's descriptor";
    arguments_[descriptor_index] = static_cast<uint64_t>(borrowed_.get());
  } else if (operand.actual() != nullptr) {
    route = operand.actual();
    for (const std::string_view own : {"/proc/self", "/proc/thread-self", "/dev/fd"}) {
      if (is_within(route, own)) return "its new path depends on which process looks it up";
    }
  } else if (operand.meets_proc) {
    // This is how a file that was made with O_TMPFILE gets its name.
    const auto* own = std::ranges::find_if(own_descriptors, [&](auto each) { return operand.name->starts_with(each); });
    if (own == own_descriptors.end() || index == 0) return "its other path leads through /proc";
    route = "/proc/" + std::to_string(task_.thread()) + "/fd/" + operand.name->substr(own->size());
  } else if (!operand.name->empty()) {
    route = operand.name->starts_with('/') ? *operand.name : task_.route_to(operand.descriptor, *operand.name);
    if (route.size() >= PATH_MAX) return "its other path is too long";
  }
  if (path_index != CallShape::none && call_.argument(path_index) != 0) {
    arguments_[path_index] = reinterpret_cast<uint64_t>(route.c_str());
  }
  return {};
}

std::string_view ProxyCall::prepare() {
  std::ranges::copy(call_.slot().notification.data.args, arguments_.begin());
  // Whoever has a descriptor may make these calls on it.
  const bool needs_no_rights =
      !paths_.operands()[0].name && (side_.op == Op::stat || side_.op == Op::statfs || side_.op == Op::sync);
  std::string_view obstacle = needs_no_rights ? "" : credentials_.emplace(task_).obstacle(side_.op);
  for (size_t index = 0; index < paths_.operands().size() && obstacle.empty(); ++index) obstacle = route_operand(index);
  if (obstacle.empty()) obstacle = copy_buffers();
  before_blocking();
  // The thread may have ended meanwhile, and its id may be another's by now.
  return obstacle.empty() && call_.is_abandoned() ? "the program has ended" : obstacle;
}

bool ProxyCall::prepare_to_time() {
  if (are_waits_interruptible()) return false;
  // The kernel hands over no O_PATH descriptor.
  if (side_.op == Op::open && ((how_.flags & O_PATH) != 0 || how_.resolve != 0)) return false;
  if (!prepare().empty()) return false;
  if (!credentials_) return true;
  if (side_.op == Op::open && changes_anything({.op = Op::open, .flags = side_.flags, .asks_permission = true}) &&
      !credentials_->has_spare_descriptor()) {
    return false;
  }
  return (is_repeatable() && side_.op != Op::open) || credentials_->is_safe_from_restart();
}

int64_t ProxyCall::open(const std::string& path, uint64_t flags) {
  open_how how = how_;
  how.flags = flags | O_CLOEXEC | O_NOCTTY;
  opened_ = ScopedDescriptor{call_.shape().number == SYS_openat2
                                 ? system_call(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how)
                                 : system_call(SYS_openat, AT_FDCWD, path.c_str(), how.flags, how.mode)};
  return -opened_.error();
}

int64_t ProxyCall::make() {
  std::optional<ScopedUmask> mask;
  if (creates() && credentials_) mask.emplace(credentials_->umask());
  if (side_.op == Op::readdir) {
    call_.slot().begin_at_position(paths_.operands()[0].descriptor, ::lseek(borrowed_.get(), 0, SEEK_CUR));
  } else if (!is_repeatable()) {
    call_.slot().begin_once();
  }
  if (side_.op == Op::open) return open(routes_[0], how_.flags);
  const auto& [first, second, third, fourth, fifth, sixth] = arguments_;
  return system_call(call_.shape().number, first, second, third, fourth, fifth, sixth);
}

bool ProxyCall::copy_output(int64_t result) {
  const CallBuffer buffer = buffers_of(call_.shape().number)[0];
  if (buffer.kind != CallBuffer::Kind::output || result < 0) return true;
  // With no room, a call on attributes returns the size that it would need.
  const size_t size =
      std::min(buffers_[0].size(), buffer.length != CallShape::none ? static_cast<size_t>(result) : buffer.size);
  return size == 0 || (!call_.is_abandoned() && task_.write(call_.argument(buffer.address), buffers_[0].data(), size));
}

Reply ProxyCall::make_timed() {
  for (size_t index = 0; index < paths_.operands().size(); ++index) {
    const Operand& operand = paths_.operands()[index];
    if (!operand.name || operand.meets_proc || !guest::follows_last_link(paths_.sides()[index], *operand.name))
      continue;
    char first = 0;
    const long length = bare_readlink(routes_[index].c_str(), &first, 1);
    // A second lookup of a missing name would double its time.
    if (length == -ENOENT && !creates() && (side_.op == Op::open || side_.op == Op::stat)) return length;
    if ((length > 0 || operand.name->ends_with('/')) && paths_.leads_through_proc(operand)) return proceed;
  }
  // Opening a device or a FIFO may wait, and may depend on who opens it.
  if (struct stat status{}; side_.op == Op::open &&
                            guest::status_at(AT_FDCWD, routes_[0].c_str(), status, guest::Freshness::cached) &&
                            !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
    return proceed;
  }
  const int64_t result = make();
  // The supervisor's own limit on descriptors is not the thread's.
  if (result == -EMFILE) return call_.slot().end(proceed);
  return copy_output(result) ? result : -EFAULT;
}

Reply ProxyCall::open_redirected(FunctionRef<void()> before_waiting) {
  const std::string& path = routes_[0];
  struct stat status {};
  const bool exists = guest::status_at(AT_FDCWD, path.c_str(), status, guest::Freshness::cached,
                                       (how_.flags & O_NOFOLLOW) != 0 ? AT_SYMLINK_NOFOLLOW : 0);
  if ((how_.flags & O_PATH) != 0) {
    // The kernel hands over no O_PATH descriptor. One that is open for reading serves the same calls.
    const bool is_plain = !exists || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode);
    const int64_t result = is_plain ? open(path, O_RDONLY | (how_.flags & (O_DIRECTORY | O_NOFOLLOW))) : -EACCES;
    if (!is_plain && (how_.flags & O_DIRECTORY) != 0) return -ENOTDIR;
    if (result != -EACCES || !exists) return result;
    return paths_.leave_to_thread("open", "the seccomp supervisor has O_PATH only for what it can open for reading");
  }
  const bool is_exclusive = (how_.flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
  if (!exists || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || is_exclusive) return make();
  before_waiting();
  std::optional<Alarm> alarm;
  if (guest::may_call(guest::OptionalCall::timer_create)) alarm.emplace();
  how_.mode = 0;
  for (;;) {
    if (const int64_t result = open(path, how_.flags & ~uint64_t{O_CREAT}); result != -EINTR) return result;
    if (!call_.must_yield_to_signal()) continue;
    note_interrupted_open(task_);
    return -restart_or_interrupt;
  }
}

Reply ProxyCall::make_redirected(FunctionRef<void()> before_waiting) {
  const std::string_view what = op_names[static_cast<size_t>(side_.op)];
  if (how_.resolve != 0)
    return paths_.leave_to_thread("openat2", "its limits on the lookup cannot hold for the new path");
  if (are_waits_interruptible() && !is_repeatable())
    return paths_.leave_to_thread(what, "before Linux 5.19 a signal could have the seccomp supervisor make it twice");
  if (are_waits_interruptible() && side_.op == Op::open && !call_.can_answer_with_descriptor())
    return paths_.leave_to_thread(what, "before Linux 5.14 a signal could leave its descriptor behind in the program");
  if (const std::string_view obstacle = prepare(); !obstacle.empty())
    return call_.is_abandoned() ? Reply{-EINTR} : paths_.leave_to_thread(what, obstacle);
  if (side_.op == Op::open) return open_redirected(before_waiting);
  const int64_t result = make();
  return copy_output(result) ? result : -EFAULT;
}

Reply ProxyCall::hand_over(Reply result) {
  if (!opened_) return result;
  // The supervisor's copy is closed before the thread goes on, or it could keep a lock, or a program busy.
  const ScopedDescriptor opened = std::move(opened_);
  const bool closes_on_exec = (how_.flags & O_CLOEXEC) != 0;
  // There the thread goes on at once, but a lock or an exec of its own waits for this call to end.
  const int number = are_waits_interruptible() ? call_.answer_with_descriptor(opened.get(), closes_on_exec)
                                               : call_.add_descriptor(opened.get(), closes_on_exec);
  call_.slot().end(number);
  if (number < 0) return number;
  clear_file_hint(task_.caller().pid, number);
  if (const Operand& operand = paths_.operands()[0]; operand.location.is_redirected()) {
    // A thread that has gone on may have closed its own.
    std::string real_path =
        are_waits_interruptible() ? link_target(AT_FDCWD, link_in_proc(opened.get())) : task_.real_path(number);
    note_redirected_open(std::move(real_path), operand.path, {task_.caller().pid, number});
  }
  Task::invalidate_known_files();
  return number;
}

}  // namespace weir::supervisor
