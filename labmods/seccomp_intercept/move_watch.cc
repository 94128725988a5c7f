#include "move_watch.hpp"

namespace weir::supervisor {
namespace {

constinit std::mutex watches_mutex;
constinit std::vector<MoveWatch*> watches;

}  // namespace

MoveWatch::MoveWatch(const Task& task, int descriptor) : process_{task.caller().pid}, descriptor_{descriptor} {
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
    if (watch->process_ == task.caller().pid && watch->descriptor_ == descriptor && !watch->source_)
      watch->source_ = ScopedDescriptor{::fcntl(source, F_DUPFD_CLOEXEC, 0)};
  }
}

}  // namespace weir::supervisor
