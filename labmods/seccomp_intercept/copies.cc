#include "copies.hpp"

#include <linux/kcmp.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>

#include "guest/door/copies.hpp"
#include "leader_followers.hpp"
#include "proxy_rules.hpp"

namespace weir::supervisor {
namespace {

constinit std::atomic<bool> has_met_copy = false;

template <class Visit>
void each_descriptor(const Task& task, Visit visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator each{"/proc/" + std::to_string(task.thread()) + "/fd", error}, end;
       !error && each != end; each.increment(error)) {
    visit(number_in<int>(each->path().filename().native()));
  }
}

/// Returns 0 or an errno; ESTALE if the copy is all that is left of the file.
int move_to_source(Call& call, int descriptor, bool is_changed_here) {
  Task& task = call.task();
  const std::optional<OpenFile> file = task.file(descriptor);
  if (!file || !file->is_copy) return 0;
  const std::string path{file->path};
  before_blocking();
  const ScopedDescriptor own = guest::open_scoped(task.route_to(descriptor, "").c_str(), O_RDONLY);
  guest::CopyInUse copy{path.c_str(), {}, own.get(), is_changed_here};
  if (::fstat(own.get(), &copy.status) != 0) return EIO;
  const FilePosition position = task.position(descriptor);
  const ScopedDescriptor source = guest::open_source(copy, position.flags & ~O_CLOEXEC);
  if (!source) return source.error();
  ::lseek(source.get(), position.offset, SEEK_SET);
  std::vector<int> duplicates{descriptor};
  each_descriptor(task, [&](int other) {
    const bool is_on_it = other != descriptor && task.position(other).inode == position.inode;
    if (is_on_it && task.position(other).offset == position.offset &&
        system_call(SYS_kcmp, task.thread(), task.thread(), KCMP_FILE, descriptor, other) == 0) {
      duplicates.push_back(other);
    }
  });
  int error = 0;
  for (const int each : duplicates) {
    error = std::max(error, -call.add_descriptor(source.get(), (task.position(each).flags & O_CLOEXEC) != 0, each));
  }
  Task::invalidate_known_files();
  return error;
}

}  // namespace

uint64_t copy_tag_of(Task& task, int descriptor) {
  const auto found = descriptor >= 0 ? task.data_file(descriptor) : std::nullopt;
  if (!found || !found->first.is_copy) return 0;
  has_met_copy = true;
  return guest::tag_at(AT_FDCWD, task.route_to(descriptor, "").c_str());
}

Reply leave_stale_copy(Call& call, int descriptor, Op op) {
  const uint64_t tag = copy_tag_of(call.task(), descriptor);
  if (tag == 0) return proceed;
  const std::string path{call.task().file(descriptor).value_or(OpenFile{}).path};
  const Side question = guest::question_about_copy(path, descriptor, tag);
  SupervisedAdmission admission{call.task(), call, {&question, 1}, 0_B};
  const SupervisedAdmission::Outcome outcome = admission.admit({});
  if (outcome == SupervisedAdmission::Outcome::abandoned) return -restart;
  if (outcome == SupervisedAdmission::Outcome::granted) admission.finish(0, Ending::untimed);
  const CopyState& state = admission.state(0).copy;
  const bool only_reads = op == Op::read || op == Op::stat;
  if (state.is_current && only_reads) return proceed;
  const int error = move_to_source(call, descriptor, state.is_changed_here);
  const bool is_change = guest::outdates_copies({.path = {}, .op = op, .flags = call.shape().own_flags});
  return error == 0 || (error == ESTALE && !is_change) ? proceed : Reply{-error};
}

Reply leave_stale_copies(Call& call) {
  const CallShape& shape = call.shape();
  const bool may_have_one = has_met_copy || call.needs(Needs::copies);
  // A shared mapping of a copy is a read of it. Its ioctls are all changes.
  const Op op = shape.number == SYS_mmap ? Op::read : shape.op;
  return may_have_one && shape.descriptor != CallShape::none && op != Op::write
             ? leave_stale_copy(call, call.descriptor(shape.descriptor), op)
             : proceed;
}

void move_copies_of(Call& call, std::string_view path) {
  if (!has_met_copy || path.empty() || !call.task().attachment().stacks.governs(path)) return;
  each_descriptor(call.task(), [&](int descriptor) {
    const std::optional<OpenFile> file = call.task().file(descriptor);
    if (file && file->is_copy && guest::is_within(file->path, path)) move_to_source(call, descriptor, true);
  });
}

void move_copies_before_fork(Call& call) {
  if (!has_met_copy && !call.needs(Needs::copies)) return;
  uint64_t flags = 0;
  if (call.shape().number == SYS_clone3) call.task().read(call.argument(0), &flags, sizeof flags);
  if ((flags & CLONE_FILES) != 0) return;
  each_descriptor(call.task(), [&](int descriptor) { move_to_source(call, descriptor, false); });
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
  if (number >= 0) clear_file_hint(call.task().caller().pid, number);
  Task::invalidate_known_files();
  return number;
}

}  // namespace weir::supervisor
