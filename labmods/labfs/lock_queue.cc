#include "lock_queue.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace weir::labfs {

bool LockQueue::set_byte(uint64_t ticket, short type) const {
  const struct flock byte { type, SEEK_SET, static_cast<off_t>(ticket), 1, 0 };
  return ::fcntl(descriptor_, F_OFD_SETLK, &byte) == 0;
}

int64_t LockQueue::add(const StackEnvironment& environment, const OpenFile& file, const files::Lock& wanted,
                       uint64_t random) {
  if (descriptor_ < 0)
    descriptor_ = ::open((environment.directory + '/' + lock_wait_file_name).c_str(), O_WRONLY | O_CLOEXEC);
  if (waiters_.size() >= OpenFiles::most_files || !set_byte(random, F_WRLCK)) return -EAGAIN;
  waiters_.push_back({random, file.handle, file.node, wanted});
  has_news_ = true;
  return static_cast<int64_t>(random);
}

void LockQueue::withdraw(uint64_t ticket) {
  waiters_.remove_if([&](const Waiter& waiter) { return waiter.ticket == ticket && set_byte(ticket, F_UNLCK); });
}

void LockQueue::grant(OpenFiles& open_files, uint64_t node) {
  const auto is_done = [&](Waiter& waiter) {
    if (node != 0 && waiter.node != node) return false;
    const OpenFile* file = open_files.find(waiter.handle);
    // The open file may be shared with a process that lives on, and that has not asked for this lock.
    if (file != nullptr && !has_ended(waiter.wanted.pid) && open_files.lock(*file, waiter.wanted, false) == -EAGAIN)
      return false;
    std::ignore = set_byte(waiter.ticket, F_UNLCK);
    return true;
  };
  // A lock that is granted may replace a stronger one of the same owner, for which an earlier caller waits.
  while (waiters_.remove_if(is_done) > 0) has_news_ = true;
}

void LockQueue::stop() {
  waiters_.clear();
  if (descriptor_ >= 0) ::close(std::exchange(descriptor_, -1));
}

}  // namespace weir::labfs
