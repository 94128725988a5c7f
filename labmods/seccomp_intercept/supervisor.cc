// The threads that take calls from the listener, and the standby that outlives them.
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <unordered_map>

#include "base/resource_limits.hpp"
#include "copies.hpp"
#include "guest/shared/machine_clock.hpp"
#include "kept_sources.hpp"
#include "leader_followers.hpp"
#include "page_cache.hpp"
#include "position_lock.hpp"
#include "proxy_rules.hpp"
#include "rings.hpp"
#include "roles.hpp"
#include "shared_copies.hpp"
#include "signal_guard.hpp"

namespace weir::supervisor {
namespace {

constexpr Duration tidy_interval = 100ms;
constexpr Duration stall_interval = 10ms;
constexpr size_t most_waiting_calls = 4096;

/// SECCOMP_IOCTL_NOTIF_SET_FLAGS and SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP, from Linux 6.6 on: a call and its answer
/// switch threads on one processor, and wake no other.
constexpr unsigned long set_listener_flags = _IOW(SECCOMP_IOC_MAGIC, 4, uint64_t);
constexpr uint64_t wake_synchronously = 1;

/// What a standby needs to take over. Both are the same executable, so it has no version.
struct Journal {
  guest::Filter kind;
  bool sees_every_seek;
  std::atomic<uint32_t> slot_count;
  RingLayouts layouts;
  SignalGuard::Record guarded;
  /// One for each thread, and so for each call that can wait at once.
  std::array<Slot, most_waiting_calls> slots;
  /// A stack of some process has needed exact paths, so no call may go ahead unseen.
  std::atomic<bool> has_seen_guard;
  /// Calls that a dead supervisor had taken, and that the leader serves before any other.
  std::atomic<uint32_t> orphan_count;
  std::array<seccomp_notif, most_waiting_calls> orphans;

  void add_orphan(const seccomp_notif& call) {
    const std::span known = std::span{orphans}.first(orphan_count);
    if (known.size() == orphans.size() || std::ranges::count(known, call.id, &seccomp_notif::id) > 0) return;
    orphans[known.size()] = call;
    ++orphan_count;
  }
};

/// Where a standby finds its descriptors.
enum : int { inherited_listener = 3, inherited_journal, inherited_lifeline };

Journal* map_journal(int descriptor) {
  return reinterpret_cast<Journal*>(guest::map_memory(sizeof(Journal), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor));
}

/// POLLERR does not mean that the listener has ended: a signal, a stop or a freeze that interrupts the poll gives it.
bool is_hang_up(const pollfd& state) { return (state.revents & (POLLHUP | POLLNVAL)) != 0; }

bool has_hung_up(int descriptor, int timeout_ms = 0) {
  pollfd state{descriptor, 0, 0};
  return ::poll(&state, 1, timeout_ms) > 0 && is_hang_up(state);
}

class Supervisor {
 public:
  Supervisor(int listener, int journal_file, Journal& journal)
      : listener_{listener},
        journal_file_{journal_file},
        journal_{journal},
        rings_{journal.layouts, journal.kind == guest::Filter::whole} {}

  [[noreturn]] void run() {
    ::prctl(PR_SET_NAME, "weir-supervisor");
    ::ioctl(listener_, set_listener_flags, wake_synchronously);
    for (std::atomic<pid_t>& process : journal_.guarded) {
      if (process != 0) guard_.protect(process);
    }
    if (journal_.sees_every_seek) allow_copies();
    threads_pool_.begin();
    for (Instant tidied_at{};;) {
      if (!lifeline_) start_standby();
      std::array<pollfd, 2> ends{{{listener_, 0, 0}, {lifeline_.get(), 0, 0}}};
      ::poll(ends.data(), ends.size(),
             static_cast<int>(threads_pool_.has_calls() ? stall_interval / 1ms : tidy_interval / 1ms));
      if (is_hang_up(ends[0])) break;
      if (ends[1].revents != 0) bury_standby();
      const Instant now = machine_clock().now();
      threads_pool_.look_for_stall(now);
      if (now - tidied_at >= tidy_interval) tidy(std::exchange(tidied_at, now));
    }
    finish_files_idle_since(Instant::max());
    ::_exit(0);
  }

 private:
  [[noreturn]] void receive() {
    Slot& slot = journal_.slots[journal_.slot_count++];
    threads_pool_.await_lead();
    for (;;) {
      slot.clear();
      if (journal_.orphan_count > 0) {
        slot.notification = journal_.orphans[journal_.orphan_count - 1];
        --journal_.orphan_count;
      } else if (::ioctl(listener_, SECCOMP_IOCTL_NOTIF_RECV, &slot.notification) != 0) {
        // Once the last process has gone, it fails at once.
        while (has_hung_up(listener_)) ::pause();
        continue;
      }
      const Instant now = machine_clock().now();
      threads_pool_.begin_call(now);
      const Reply reply = serve(slot, now);
      const bool leads = threads_pool_.end_call();
      answer(listener_, slot.notification.id, reply);
      if (!leads) threads_pool_.await_lead();
    }
  }

  Reply serve(Slot& slot, Instant now) {
    const CallShape* shape = shape_of(slot.notification.data.nr);
    if (shape == nullptr || slot.notification.pid == 0) return proceed;
    const std::shared_ptr<Task> task = task_of(static_cast<pid_t>(slot.notification.pid));
    std::unique_lock lock{task->mutex, std::try_to_lock};
    // An earlier try of the call may still wait. Tries that further signals have ended must not pile up behind it,
    // nor be charged once a later one has been answered.
    while (!lock) {
      before_blocking();
      lock = std::unique_lock{task->mutex, 1ms};
      if (!is_awaited(listener_, slot)) return -restart;
    }
    release_position_lock(*task);
    task->refresh(now);
    Call call{listener_, slot, *task, *shape, guard_, now};
    if (call.needs(Needs::exact_paths) && !journal_.has_seen_guard) journal_.has_seen_guard = true;
    const Reply reply = serve(call);
    call.answer_if_interruptible(reply);
    return reply;
  }

  Reply serve(Call& call) {
    const CallShape& shape = call.shape();
    Task& task = call.task();
    if (shape.family == CallShape::Family::landlock) {
      mark_as_landlocked(task);
      return proceed;
    }
    if (shape.family == CallShape::Family::fork) {
      move_copies_before_fork(call);
      return proceed;
    }
    const bool is_fcntl_dup =
        shape.number == SYS_fcntl && (call.descriptor(1) == F_DUPFD || call.descriptor(1) == F_DUPFD_CLOEXEC);
    if (shape.family == CallShape::Family::dup || is_fcntl_dup) return leave_copy_if_shared(call, call.descriptor(0));
    if (shape.family == CallShape::Family::send) return leave_sent_copies(call);
    if (const Reply reply = leave_stale_copies(call)) return reply;
    if (shape.family == CallShape::Family::implied) return serve_implied(call);
    if (shape.family == CallShape::Family::exec) {
      // Whichever thread execs goes on under the number of the first.
      task_of(static_cast<pid_t>(task.caller().pid))->expect_exec();
      guard_.forget(task);
      return serve_exec(call);
    }
    if (!task.attachment().is_governed) return proceed;
    switch (shape.family) {
      case CallShape::Family::copy: return serve_copy(call);
      case CallShape::Family::named: return serve_named(call);
      case CallShape::Family::getcwd: return serve_getcwd(call);
      case CallShape::Family::aio: return serve_aio(call);
      case CallShape::Family::ring: return rings_.serve(call);
      case CallShape::Family::sigaction: return guard_.serve(call);
      default: return serve_transfer(call);
    }
  }

  std::shared_ptr<Task> task_of(pid_t thread) {
    const std::scoped_lock lock{tasks_mutex_};
    std::shared_ptr<Task>& task = tasks_[thread];
    if (task == nullptr) task = std::make_shared<Task>(thread);
    return task;
  }

  void tidy(Instant idle_since) {
    const auto has_ended = [](pid_t thread) { return ::kill(thread, 0) != 0 && errno == ESRCH; };
    rings_.release_idle_since(idle_since);
    finish_files_idle_since(idle_since);
    release_unused_sources();
    release_finished_moves();
    for (std::atomic<pid_t>& process : journal_.guarded) {
      if (pid_t seen = process; seen != 0 && has_ended(seen)) process.compare_exchange_strong(seen, 0);
    }
    const std::scoped_lock lock{tasks_mutex_};
    std::erase_if(tasks_, [&](const auto& entry) { return has_ended(entry.first); });
  }

  /// Each holds one end of a pipe, and learns of the other's death by its hang-up.
  void start_standby() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
    ScopedDescriptor ours{ends[1]};
    const ScopedDescriptor theirs{ends[0]};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    // By way of higher numbers, so that none is written over before it is copied.
    std::vector<ScopedDescriptor> copies;
    for (int number = inherited_listener; const int descriptor : {listener_, journal_file_, theirs.get()}) {
      copies.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, inherited_lifeline + 1));
      posix_spawn_file_actions_adddup2(&actions, copies.back().get(), number++);
    }
    const std::array<const char*, 3> words{"weir-supervisor", "standby", nullptr};
    if (::posix_spawn(&standby_, "/proc/self/exe", &actions, nullptr, const_cast<char**>(words.data()), environ) == 0) {
      lifeline_ = std::move(ours);
    }
    posix_spawn_file_actions_destroy(&actions);
  }

  void bury_standby() {
    lifeline_ = ScopedDescriptor{-EBADF};
    ::waitpid(standby_, nullptr, 0);
    // One that cannot start must not be started over and over at full speed.
    has_hung_up(listener_, 10);
  }

  int listener_;
  int journal_file_;
  Journal& journal_;
  ScopedDescriptor lifeline_{-EBADF};
  pid_t standby_ = 0;
  LeaderFollowers threads_pool_{[this] { receive(); }, journal_.slots.size()};
  std::mutex tasks_mutex_;
  std::unordered_map<pid_t, std::shared_ptr<Task>> tasks_;
  RingTable rings_;
  SignalGuard guard_{journal_.guarded};
};

/// The program's limits and dispositions are no guide to the supervisor's.
void shed_inheritance() {
  std::signal(SIGCHLD, SIG_DFL);
  for (const int resource : {RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_CPU, RLIMIT_AS}) raise_to_hard_limit(resource);
}

}  // namespace

int supervise(guest::Filter kind, bool sees_every_seek) {
  shed_inheritance();
  // It keeps the private runtimes alive for programs that never attach.
  const std::shared_ptr<Attachment> hold = Attachment::of("");
  const ScopedDescriptor file{::memfd_create("weir-journal", MFD_CLOEXEC)};
  Journal* journal = file && ::ftruncate(file.get(), sizeof(Journal)) == 0 ? map_journal(file.get()) : nullptr;
  if (journal == nullptr) return 1;
  journal->kind = kind;
  journal->sees_every_seek = sees_every_seek;
  const ScopedDescriptor listener = guest::await_listener();
  if (!listener) return 1;
  Supervisor{listener.get(), file.get(), *journal}.run();
}

int stand_by() {
  ::prctl(PR_SET_NAME, "weir-standby");
  const std::shared_ptr<Attachment> hold = Attachment::of("");
  Journal* journal = map_journal(inherited_journal);
  if (journal == nullptr) return 1;
  while (!has_hung_up(inherited_lifeline, -1)) continue;
  if (has_hung_up(inherited_listener)) return 0;
  ::close(inherited_lifeline);
  // The kernel hands a call over only once. So the calls that the dead supervisor had taken go ahead uncharged, unless
  // a guard has to see them.
  const bool has_guard = journal->has_seen_guard || includes(hold->stacks.needs(), Needs::exact_paths);
  for (Slot& slot : std::span{journal->slots}.first(journal->slot_count.exchange(0))) {
    if (slot.notification.pid == 0 || !is_awaited(inherited_listener, slot)) {
      continue;
    }
    if (const Reply reply = slot.recover(); reply || !has_guard) {
      answer(inherited_listener, slot.notification.id, reply);
    } else {
      journal->add_orphan(slot.notification);
    }
    slot.clear();
  }
  note_lost_moves();
  Supervisor{inherited_listener, inherited_journal, *journal}.run();
}

}  // namespace weir::supervisor
