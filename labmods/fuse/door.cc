#include "door.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/messages.hpp"
#include "base/threads.hpp"
#include "fuse.hpp"

namespace weir::fuse_door {
namespace {

/// A call occupies its thread while it waits for a limit.
constexpr size_t most_threads = 256;
/// Threads that wait for a lock do not count towards `most_threads`. Otherwise no thread might be left to serve the
/// unlock or the signal that ends their wait.
constexpr size_t most_lock_waiters = 1024;
/// Idle threads beyond this number exit, because each thread keeps buffers and the kernel rotates calls among all.
constexpr size_t spare_threads = 3;
constexpr Duration surplus_lifetime = 1s;
/// A process may change its groups or its program at any time, but reading /proc costs more than a request.
constexpr Duration caller_info_lifetime = 100ms;
constexpr size_t most_known_callers = 1024;

thread_local std::string latest_problem;
thread_local std::shared_ptr<const CallerInfo> current;

void keep_problem(fuse_log_level /*level*/, const char* format, va_list arguments) {
  std::array<char, 256> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  latest_problem = text.data();
  if (latest_problem.ends_with('\n')) latest_problem.pop_back();
}

}  // namespace

Door::Door(const MountOptions& options, std::unique_ptr<DoorPort> port)
    : mount_point{options.path}, stack{std::move(port)} {
  stack->caller_state = [](const Caller& caller) {
    // The daemon's own requests, and writebacks of mapped pages, have no calling thread to examine.
    const bool has_thread = current && &caller == &current->caller && current->thread > 0;
    return has_thread ? state_of(current->thread) : CallerState::waiting;
  };
}

void Door::start(void* door, fuse_conn_info* connection) {
  Door& self = *static_cast<Door*>(door);
  self.pages.start(self.session_, *connection);
}

Door::Buffer::~Buffer() { std::free(mem); }

void Door::Buffer::give_back_pages() {
  const auto page = static_cast<size_t>(::getpagesize());
  void* start = mem;
  size_t room = ::malloc_usable_size(mem);
  if (std::align(page, page, start, room) != nullptr) ::madvise(start, room / page * page, MADV_DONTNEED);
}

const CallerInfo& Door::caller_info(uint32_t user, uint32_t group, pid_t pid) {
  const Instant now = std::chrono::steady_clock::now();
  {
    const std::lock_guard lock{mutex_};
    if (callers_.size() > most_known_callers) callers_.clear();
    current = callers_[pid];
  }
  if (current && current->caller.user == user && current->caller.group == group &&
      now - current->seen_at < caller_info_lifetime) {
    return *current;
  }
  const auto found = std::make_shared<CallerInfo>();
  found->caller = {user, group, static_cast<uint32_t>(pid)};
  found->seen_at = now;
  found->thread = pid;
  if (pid > 0) identify(*found);
  found->is_allowed = stack->allows(found->caller);
  const std::lock_guard lock{mutex_};
  current = callers_[pid] = found;
  return *current;
}

Result<> Door::mount(const MountOptions& options, std::vector<std::string> flags, const fuse_lowlevel_ops& operations) {
  fuse_set_log_func(keep_problem);
  latest_problem = "fusermount3 refused; the daemon's log has its reason";
  if (options.is_shared) flags.emplace_back("allow_other");
  // The kernel opens a named pipe and connects to a socket without asking, so it must check their modes itself.
  if (options.checks_modes && std::ranges::count(flags, "default_permissions") == 0)
    flags.emplace_back("default_permissions");
  session_ = new_session(options.ends_with_runtime ? run_source : daemon_source, flags, operations, this);

  auto* guard = options.guard != nullptr ? static_cast<Door*>(options.guard->get()) : nullptr;
  MountPoint* replaced = guard != nullptr && guard->mount_point == mount_point ? &guard->point_ : nullptr;
  if (replaced != nullptr) warning = guard->warning;
  Result<std::string> mounted = fail("");
  if (session_ != nullptr) {
    mounted = options.ends_with_runtime ? point_.mount_on_top(*session_, flags)
                                        : point_.mount(*session_, flags, replaced, [&] { options.guard->reset(); });
  }
  if (!mounted) {
    if (session_ != nullptr) fuse_session_destroy(std::exchange(session_, nullptr));
    const std::string cause = mounted.error().text();
    return fail("cannot mount {} through FUSE: {}", in_quotes(mount_point),
                !cause.empty() ? cause
                               : fmt::format("{}; without `vfs: true`, `weir run` still reaches a store",
                                             printable(latest_problem)));
  }
  if (!mounted->empty()) warning = *mounted;
  // A door over its own backing directory hides nothing, so there is nothing to warn of.
  if (options.backing == options.path) warning.clear();
  const std::lock_guard lock{mutex_};
  add_thread();
  return {};
}

void Door::unmount() {
  {
    const std::lock_guard lock{mutex_};
    is_stopping_ = true;
  }
  // Only cancellation ends a read of /dev/fuse while a process still has a file open. libfuse does the same.
  for (std::thread& thread : threads_) ::pthread_cancel(thread.native_handle());
  for (std::thread& thread : threads_) thread.join();
  if (retired_.joinable()) retired_.join();
  if (session_ != nullptr) {
    point_.unmount(*session_);
    fuse_session_destroy(session_);
  }
}

bool Door::begin_lock_wait() {
  const std::lock_guard lock{mutex_};
  if (lock_waiters_ == most_lock_waiters || is_stopping_) return false;
  try {
    if (idle_ == 0 && threads_.size() <= most_threads + lock_waiters_) add_thread();
  } catch (const std::exception&) {
    return false;
  }
  ++lock_waiters_;
  return true;
}

void Door::end_lock_wait() {
  const std::lock_guard lock{mutex_};
  --lock_waiters_;
}

void Door::add_thread() {
  const auto unused = std::ranges::find(buffers_, false, &Buffer::is_taken);
  Buffer& buffer = unused != buffers_.end() ? *unused : buffers_.emplace_back();
  threads_.push_back(start_thread("weir-fuse", [this, &buffer] { serve(buffer); }));
  buffer.is_taken = true;
  ++idle_;
}

void Door::serve(Buffer& buffer) {
  for (;;) {
    ::pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
    const int size = fuse_session_receive_buf(session_, &buffer);
    ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    if (size == -EINTR) continue;
    if (size <= 0) return;
    begin_call();
    fuse_session_process_buf(session_, &buffer);
    if (!end_call(buffer)) return;
  }
}

void Door::begin_call() {
  const std::lock_guard lock{mutex_};
  try {
    if (--idle_ == 0 && !is_stopping_ && threads_.size() < most_threads + lock_waiters_) add_thread();
  } catch (const std::exception&) {
    // No thread could be added. The existing ones go on.
  }
}

bool Door::end_call(Buffer& buffer) {
  const Instant now = std::chrono::steady_clock::now();
  std::unique_lock lock{mutex_};
  if (idle_ < spare_threads) short_of_spares_at_ = now;
  if (is_stopping_ || now - short_of_spares_at_ < surplus_lifetime) {
    ++idle_;
    return true;
  }
  buffer.give_back_pages();
  buffer.is_taken = false;
  const auto own = std::ranges::find(threads_, std::this_thread::get_id(), &std::thread::get_id);
  std::thread earlier = std::exchange(retired_, std::move(*own));
  threads_.erase(own);
  lock.unlock();
  if (earlier.joinable()) earlier.join();
  return false;
}

}  // namespace weir::fuse_door

weir::Result<std::unique_ptr<weir::VfsDoor>> weir::open_fuse_door(const VfsDoor::MountOptions& options,
                                                                  std::unique_ptr<DoorPort> port) {
  return (options.backing.empty() ? fuse_door::serve_store : fuse_door::serve_backing)(options, std::move(port));
}
