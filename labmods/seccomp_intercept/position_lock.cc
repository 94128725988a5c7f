#include "position_lock.hpp"

#include <thread>

#include "guest/shared/machine_clock.hpp"
#include "leader_followers.hpp"

namespace weir::supervisor {
namespace {

/// For a call that is left to its thread. One that fails shows no sign of having ended.
constexpr Duration longest_hold = 1s;
constexpr Duration poll_interval = 20us;

struct Holder {
  pid_t thread;
  uint32_t process;
  int descriptor;
  ino_t inode;
  PositionLock::Purpose purpose;
  // Set once the call is left to the thread.
  std::optional<long> call{};
  Instant since{};
  int64_t offset = 0;
};

constinit std::mutex holders_mutex;
constinit std::vector<Holder> holders;
constinit std::atomic<bool> has_holders = false;

template <class Predicate>
void release_if(Predicate predicate) {
  if (!has_holders) return;
  const std::scoped_lock lock{holders_mutex};
  std::erase_if(holders, predicate);
  has_holders = !holders.empty();
}

std::optional<int64_t> position_on(ino_t copy, Task& task, int descriptor) {
  const FilePosition position = task.position(descriptor);
  return position.inode == copy ? std::optional{position.offset} : std::nullopt;
}

/// The kernel does not tell the supervisor when a call that it has let through ends.
bool has_finished(Task& observer, const Holder& holder) {
  if (position_on(holder.inode, observer, holder.descriptor) != holder.offset) return true;
  // It says "running", or begins with the number of the call in which the thread sleeps.
  const std::string state = observer.contents(("task/" + std::to_string(holder.thread) + "/syscall").c_str());
  return !state.starts_with("running") && !state.starts_with(std::to_string(*holder.call) + ' ');
}

bool has_finished_in_any_process(Task& observer, const Holder& holder) {
  if (holder.process == observer.caller().pid) return has_finished(observer, holder);
  Task other{holder.thread};
  other.inspect_quietly();
  return has_finished(other, holder);
}

bool are_rivals(const Holder& one, const Holder& other) {
  constexpr auto move = PositionLock::Purpose::move;
  if (one.inode != other.inode) return false;
  return (one.process == other.process &&
          (one.purpose == move || other.purpose == move || one.descriptor == other.descriptor)) ||
         is_same_open_file(one.thread, one.descriptor, other.thread, other.descriptor);
}

bool try_to_lock(Task& task, const Holder& wanted) {
  const std::scoped_lock lock{holders_mutex};
  const Instant now = machine_clock().now();
  const auto is_rival = [&](const Holder& each) { return are_rivals(each, wanted); };
  std::erase_if(holders, [&](const Holder& each) {
    return each.call &&
           (now - each.since > longest_hold || (is_rival(each) && has_finished_in_any_process(task, each)));
  });
  // A move takes its place at once, so that a stream of reads cannot keep it waiting.
  const auto is_own = [&](const Holder& each) { return each.thread == wanted.thread; };
  const auto own = std::ranges::find_if(holders, is_own);
  const bool is_free = std::none_of(holders.begin(), own, is_rival);
  if (own == holders.end() && (is_free || wanted.purpose == PositionLock::Purpose::move)) holders.push_back(wanted);
  has_holders = true;
  return is_free;
}

}  // namespace

PositionLock::PositionLock(Task& task, int descriptor, const struct stat& copy, Purpose purpose)
    : task_{task}, descriptor_{descriptor}, inode_{copy.st_ino} {
  while (!try_to_lock(task, {task.thread(), task.caller().pid, descriptor, copy.st_ino, purpose})) {
    before_blocking();
    std::this_thread::sleep_for(poll_interval);
  }
}

PositionLock::~PositionLock() {
  if (!is_left_) release_position_lock(task_);
}

std::optional<int64_t> PositionLock::position() const { return position_on(inode_, task_, descriptor_); }

void PositionLock::leave_to_thread(long call, int64_t position) {
  const std::scoped_lock lock{holders_mutex};
  const auto own = std::ranges::find(holders, task_.thread(), &Holder::thread);
  own->offset = position;
  own->call = call;
  own->since = machine_clock().now();
  is_left_ = true;
}

void release_position_lock(const Task& task) {
  release_if([&](const Holder& each) { return each.thread == task.thread(); });
}

void release_position_lock(const Task& task, int descriptor) {
  release_if([&](const Holder& each) {
    return each.call && each.process == task.caller().pid && each.descriptor == descriptor;
  });
}

}  // namespace weir::supervisor
