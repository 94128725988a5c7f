#include "copies.hpp"

#include <linux/fs.h>
#include <sched.h>
#include <sys/uio.h>
#include <unistd.h>

#include <filesystem>

#include "guest/door/copies.hpp"
#include "kept_sources.hpp"
#include "leader_followers.hpp"
#include "move_watch.hpp"
#include "position_lock.hpp"
#include "proxy_rules.hpp"
#include "shared_copies.hpp"

namespace weir::supervisor {
namespace {

constinit std::atomic<bool> has_met_copy = false;
constinit std::atomic<bool> sees_every_seek = false;

template <class Visit>
void each_descriptor(const Task& task, Visit visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator each{"/proc/" + std::to_string(task.thread()) + "/fd", error}, end;
       !error && each != end; each.increment(error)) {
    visit(number_in<int>(each->path().filename().native()));
  }
}

pid_t process_of(const Call& call) { return static_cast<pid_t>(call.task().caller().pid); }

/// Returns the state that the cache has given the request; nothing if the call is to be restarted.
std::optional<CopyState> ask(Call& call, const Side& question) {
  SupervisedAdmission admission{call.task(), call, {&question, 1}, 0_B};
  const SupervisedAdmission::Outcome outcome = admission.admit({});
  if (outcome == SupervisedAdmission::Outcome::abandoned) return std::nullopt;
  if (outcome == SupervisedAdmission::Outcome::granted) admission.finish(0, Ending::untimed);
  return admission.state(0).copy;
}

/// Returns 0 or an errno.
int replace_one(Call& call, int descriptor, int source) {
  const int result = call.add_descriptor(source, (call.task().position(descriptor).flags & O_CLOEXEC) != 0, descriptor);
  Task::invalidate_known_files();
  return std::max(-result, 0);
}

/// Puts `source` in the place of a descriptor and its duplicates, at their position. Returns 0 or an errno.
int replace(Call& call, int descriptor, int source) {
  Task& task = call.task();
  std::vector<int> descriptors;
  each_descriptor(task, [&](int other) {
    if (other != descriptor && task.are_duplicates(descriptor, other)) descriptors.push_back(other);
  });
  descriptors.push_back(descriptor);
  // Unlike /proc, a seek waits for a read that has outlasted its lock.
  const off_t offset = ::lseek(task.borrow(descriptor).get(), 0, SEEK_CUR);
  ::lseek(source, offset >= 0 ? offset : task.position(descriptor).offset, SEEK_SET);
  if (!record_shared_move(task, descriptor, source)) return EMFILE;
  MoveWatch::announce(task, descriptor, source);
  int error = 0;
  for (const int each : descriptors) error = std::max(error, replace_one(call, each, source));
  return error;
}

/// Returns 0 or an errno; ESTALE if the copy is all that is left of the file.
int move_to_source(Call& call, int descriptor, bool is_changed_here) {
  Task& task = call.task();
  const std::optional<OpenFile> file = task.file(descriptor);
  if (!file || !file->is_copy) return 0;
  if (find_shared_move(task, descriptor)) {
    // A second replacement would close the source, and release a lock that another thread has just taken.
    const PositionLock lock{task, descriptor, file->status, PositionLock::Purpose::move};
    if (follow_shared_move(call, descriptor)) return 0;
  }
  const std::string path{file->path};
  before_blocking();
  const ScopedDescriptor own = guest::open_scoped(task.route_to(descriptor, "").c_str(), O_RDONLY);
  guest::CopyInUse copy{path.c_str(), {}, own.get(), is_changed_here};
  if (::fstat(own.get(), &copy.status) != 0) return EIO;
  // Another thread's call may have moved it since the first look.
  if (copy.status.st_ino != file->status.st_ino || copy.status.st_dev != file->status.st_dev) return 0;
  const uint64_t tag = tag_of_copy(copy.status);
  const int flags = task.position(descriptor).flags & ~O_CLOEXEC;
  std::optional<ScopedDescriptor> kept = open_kept_source(tag, flags);
  const ScopedDescriptor source = kept && *kept ? std::move(*kept) : guest::open_source(copy, flags);
  std::optional<PositionLock> lock{std::in_place, task, descriptor, copy.status, PositionLock::Purpose::move};
  if (guest::tag_at(AT_FDCWD, task.route_to(descriptor, "").c_str()) != tag || follow_shared_move(call, descriptor))
    return 0;
  if (!source) {
    lock.reset();
    if (source.error() == ESTALE) ask(call, guest::report_of_lost_source(path, descriptor, tag));
    return source.error();
  }
  return replace(call, descriptor, source.get());
}

bool has_been_changed_here(Call& call, std::string_view path, int descriptor, uint64_t tag) {
  return ask(call, guest::question_about_copy(path, descriptor, tag)).value_or(CopyState{}).is_changed_here;
}

/// Another thread may give the number to any file meanwhile, so all is learnt from one look.
void keep_source_of(Call& call, int descriptor) {
  const ScopedDescriptor place = guest::open_scoped(call.task().route_to(descriptor, "").c_str(), O_PATH);
  const std::string link = link_in_proc(place.get());
  std::string path{source_of_copy(link_target(AT_FDCWD, link))};
  guest::remove_deleted_mark(path);
  const uint64_t tag = path.empty() ? 0 : guest::tag_at(place.get());
  if (tag == 0 || has_kept_source(process_of(call), descriptor, tag)) return;
  before_blocking();
  ScopedDescriptor own = guest::open_scoped(link.c_str(), O_RDONLY);
  guest::CopyInUse copy{path.c_str(), {}, own.get(), has_been_changed_here(call, path, descriptor, tag)};
  if (::fstat(own.get(), &copy.status) != 0) return;
  if (ScopedDescriptor source = guest::open_source(copy, O_RDONLY))
    keep_source(process_of(call), descriptor, tag, {std::move(own), std::move(source)});
}

/// A descriptor that the call does not name can be moved only in a process with no other thread. One could close it in
/// the middle of the move, and no close comes here.
bool has_threads(const Call& call) { return call.task().signals().has_other_threads; }

void mark_copies_as_shared(Task& task) {
  each_descriptor(task, [&](int descriptor) {
    const std::optional<OpenFile> file = task.file(descriptor);
    if (!file || !file->is_copy) return;
    // A move that is under way would not see the mark.
    const PositionLock lock{task, descriptor, file->status, PositionLock::Purpose::move};
    mark_as_shared(task, descriptor);
  });
}

/// copy_file_range and a clone work only within one file system.
Reply leave_copy_before_copy_in_kernel(Call& call, int from, int to) {
  Task& task = call.task();
  const bool needs_source =
      copy_tag_of(task, from) != 0 && task.attachment().stacks.governs(task.file(to).value_or(OpenFile{}).path) &&
      guest::are_on_different_devices(task.route_to(from, "").c_str(), task.route_to(to, "").c_str());
  return needs_source ? leave_copy(call, from) : leave_stale_copy(call, from, Op::read);
}

Reply before_seek(Call& call, int descriptor) {
  const int whence = call.descriptor(2);
  // A copy has no holes.
  if (whence == SEEK_DATA) return leave_copy(call, descriptor);
  if (whence != SEEK_SET && whence != SEEK_CUR) {
    if (const Reply reply = leave_stale_copy(call, descriptor, Op::stat)) return reply;
  }
  const auto found = call.task().data_file(descriptor);
  if (!found || !found->first.is_copy) return proceed;
  const struct stat& copy = found->first.status;
  PositionLock lock{call.task(), descriptor, copy};
  follow_shared_move(call, descriptor);
  const std::optional<int64_t> position = lock.position();
  if (!position) return proceed;
  // A seek that changes nothing is answered here, since nobody could tell when the thread had made it.
  const uint64_t offset = call.argument(1);
  if (whence == SEEK_HOLE && offset >= static_cast<uint64_t>(copy.st_size)) return -ENXIO;
  const int64_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? *position : copy.st_size;
  const auto target = static_cast<int64_t>(static_cast<uint64_t>(base) + (whence == SEEK_HOLE ? 0 : offset));
  if (target < 0 || whence < SEEK_SET || whence > SEEK_HOLE) return -EINVAL;
  if (target == *position) return target;
  lock.leave_to_thread(SYS_lseek, *position);
  return proceed;
}

/// The descriptor that an ioctl clones from; negative for any other call.
int cloned_descriptor(Call& call) {
  const auto request = call.shape().number == SYS_ioctl ? static_cast<uint32_t>(call.argument(1)) : 0;
  if (request != FICLONERANGE) return request == FICLONE ? call.descriptor(2) : -1;
  return static_cast<int>(call.task().read<int64_t>(call.argument(2)).value_or(-1));
}

}  // namespace

uint64_t copy_tag_of(Task& task, int descriptor) {
  const auto found = descriptor >= 0 ? task.data_file(descriptor) : std::nullopt;
  if (!found || !found->first.is_copy) return 0;
  has_met_copy = true;
  return guest::tag_at(AT_FDCWD, task.route_to(descriptor, "").c_str());
}

bool follow_shared_move(Call& call, int descriptor) {
  const ScopedDescriptor source = find_shared_move(call.task(), descriptor);
  return source && replace_one(call, descriptor, source.get()) == 0;
}

Reply leave_stale_copy(Call& call, int descriptor, Op op) {
  const uint64_t tag = copy_tag_of(call.task(), descriptor);
  if (tag == 0) return proceed;
  const std::string path{call.task().file(descriptor).value_or(OpenFile{}).path};
  const std::optional<CopyState> state = ask(call, guest::question_about_copy(path, descriptor, tag));
  if (!state) return -restart;
  const bool only_reads = op == Op::read || op == Op::stat;
  if (state->is_current && only_reads && !find_shared_move(call.task(), descriptor)) return proceed;
  const int error = move_to_source(call, descriptor, state->is_changed_here);
  const bool is_change = guest::outdates_copies({.path = {}, .op = op, .flags = call.shape().own_flags});
  return error == 0 || (error == ESTALE && !is_change) ? proceed : Reply{-error};
}

Reply leave_copy(Call& call, int descriptor) { return leave_stale_copy(call, descriptor, Op::seek); }

Reply leave_copy_if_shared(Call& call, int descriptor) {
  if (copy_tag_of(call.task(), descriptor) == 0) return proceed;
  return has_threads(call) || is_shared(call.task(), descriptor) ? leave_copy(call, descriptor) : proceed;
}

Reply leave_sent_copies(Call& call) {
  // The kernel takes no more.
  constexpr uint32_t most_messages = UIO_MAXIOV;
  constexpr size_t largest_control = (128_KiB).count;
  const uint32_t count = call.shape().number == SYS_sendmmsg ? static_cast<uint32_t>(call.argument(2)) : 1;
  Reply reply = proceed;
  for (uint32_t index = 0; index < std::min(count, most_messages); ++index) {
    msghdr message = call.task().read<msghdr>(call.argument(1) + index * sizeof(mmsghdr)).value_or(msghdr{});
    std::vector<std::byte> control(std::min(message.msg_controllen, largest_control));
    if (control.empty() ||
        !call.task().read(reinterpret_cast<uint64_t>(message.msg_control), control.data(), control.size()))
      continue;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    guest::each_sent_descriptor(message, [&](int descriptor) { reply = reply ? reply : leave_copy(call, descriptor); });
  }
  return reply;
}

Reply leave_stale_copies(Call& call) {
  const CallShape& shape = call.shape();
  const bool may_have_one = has_met_copy || call.needs(Needs::copies);
  if (!may_have_one || shape.descriptor == CallShape::none || shape.op == Op::write) return proceed;
  const int descriptor = call.descriptor(shape.descriptor);
  if (shape.op == Op::lock) release_finished_moves();
  // A shared mapping must follow its file, and only the process itself could move it later.
  if (shape.number == SYS_mmap)
    return (call.argument(3) & MAP_SHARED) != 0 ? leave_copy(call, descriptor)
                                                : leave_stale_copy(call, descriptor, Op::read);
  if (shape.number == SYS_lseek) return before_seek(call, descriptor);
  if (shape.number == SYS_copy_file_range)
    return leave_copy_before_copy_in_kernel(call, descriptor, call.descriptor(shape.other_descriptor));
  if (const Reply reply = leave_copy_before_copy_in_kernel(call, cloned_descriptor(call), descriptor)) return reply;
  return leave_stale_copy(call, descriptor, shape.op);
}

void move_copies_of(Call& call, std::string_view path) {
  if (!has_met_copy || path.empty() || !call.task().attachment().stacks.governs(path)) return;
  release_unused_sources();
  release_finished_moves();
  each_descriptor(call.task(), [&](int descriptor) {
    const std::optional<OpenFile> file = call.task().file(descriptor);
    if (!file || !file->is_copy || !is_within(file->path, path)) return;
    if (has_threads(call)) return keep_source_of(call, descriptor);
    const std::string source{file->path};
    move_to_source(call, descriptor,
                   has_been_changed_here(call, source, descriptor, copy_tag_of(call.task(), descriptor)));
  });
}

void move_copies_before_fork(Call& call) {
  if (!has_met_copy && !call.needs(Needs::copies)) return;
  uint64_t flags = call.shape().number == SYS_clone ? call.argument(0) : 0;
  if (call.shape().number == SYS_clone3) call.task().read(call.argument(0), &flags, sizeof flags);
  if (has_threads(call)) {
    if ((flags & CLONE_THREAD) == 0) mark_copies_as_shared(call.task());
    return;
  }
  std::multimap<ino_t, int> copies;
  each_descriptor(call.task(), [&](int descriptor) {
    const std::optional<OpenFile> file = call.task().file(descriptor);
    if (!file || !file->is_copy) return;
    const auto [first, last] = copies.equal_range(file->status.st_ino);
    const auto is_duplicate = [&](const auto& other) { return call.task().are_duplicates(descriptor, other.second); };
    const bool must_move = (flags & CLONE_FILES) == 0 || std::any_of(first, last, is_duplicate);
    copies.emplace(file->status.st_ino, descriptor);
    if (must_move) move_to_source(call, descriptor, false);
  });
}

void allow_copies() { sees_every_seek = true; }

bool allows_copies() { return sees_every_seek; }

bool may_take_copy(const Call& call) {
  static constinit std::atomic<bool> has_warned = false;
  if (!sees_every_seek && call.needs(Needs::copies) && !has_warned.exchange(true)) {
    call.task().say(
        are_waits_interruptible()
            ? "warning: a program under the seccomp filter needs Linux 5.19 for a cache, so it reads the source"
            : "warning: this program was put under the seccomp filter before it had a cache, so it reads the source");
  }
  return sees_every_seek;
}

Reply open_copy(Call& call, SupervisedAdmission& admission, const char* path, uint32_t flags) {
  if (!Credentials{call.task()}.obstacle(Op::open).empty()) return proceed;
  const ScopedDescriptor copy = guest::open_scoped(path, static_cast<int>(flags & call_flag::kernel_flags));
  if (!copy || guest::tag_at(copy.get()) != admission.state(0).copy.tag) {
    if (copy.error() != EMFILE) admission.reject_copy();
    return proceed;
  }
  has_met_copy = true;
  const int number = call.add_descriptor(copy.get(), (flags & O_CLOEXEC) != 0);
  call.slot().end(number);
  release_position_lock(call.task(), number);
  if (number >= 0) clear_file_hint(call.task().caller().pid, number);
  Task::invalidate_known_files();
  return number;
}

}  // namespace weir::supervisor
