#include "move_watch.hpp"

#include <unistd.h>

#include "guest/door/copies.hpp"

namespace weir::supervisor {
namespace {

constinit std::mutex watches_mutex;
constinit std::vector<MoveWatch*> watches;

}  // namespace

MoveWatch::MoveWatch(const Task& task, int descriptor, int borrowed)
    : process_{task.caller().pid}, descriptor_{descriptor}, borrowed_{borrowed} {
  const std::scoped_lock lock{watches_mutex};
  watches.push_back(this);
}

MoveWatch::~MoveWatch() {
  const std::scoped_lock lock{watches_mutex};
  std::erase(watches, this);
}

ScopedDescriptor MoveWatch::take_source() {
  const std::scoped_lock lock{watches_mutex};
  return std::move(source_);
}

void MoveWatch::announce(const Task& task, int descriptor, int source) {
  const std::scoped_lock lock{watches_mutex};
  for (MoveWatch* watch : watches) {
    if (!watch->is_on(task, descriptor)) continue;
    watch->source_ = ScopedDescriptor{::fcntl(source, F_DUPFD_CLOEXEC, 0)};
    watch->borrowed_ = -1;
  }
}

/// The number alone does not tell: the program may have closed it, and opened another file under it.
bool MoveWatch::is_on(const Task& task, int descriptor) const {
  if (borrowed_ < 0) return false;
  if (guest::may_call(guest::OptionalCall::kcmp))
    return is_same_open_file(::getpid(), borrowed_, task.thread(), descriptor);
  return process_ == task.caller().pid && descriptor_ == descriptor &&
         guest::tag_at(borrowed_) == guest::tag_at(AT_FDCWD, task.route_to(descriptor, "").c_str());
}

}  // namespace weir::supervisor
