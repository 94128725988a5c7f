#include "runtime/queues/threads.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <system_error>

#include "guest/shared/futex.hpp"

namespace weir {
namespace {

constexpr size_t most_blocking_threads = 32;
constexpr size_t most_words = 128;
constexpr Duration longest_wait = 1h;

}  // namespace

size_t FutexSet::capacity() {
  static const bool has_waitv = system_call(SYS_futex_waitv) == -EINVAL;
  return has_waitv ? most_words : 1;
}

void FutexSet::wait(Duration time) const {
  time = std::min(time, longest_wait);
  if (entries_.size() == 1) return futex_wait(*entries_[0].address, static_cast<uint32_t>(entries_[0].value), time);
  const Duration end = std::chrono::steady_clock::now().time_since_epoch() + time;
  const timespec deadline{end / 1s, (end % 1s).count()};
  system_call(SYS_futex_waitv, entries_.data(), entries_.size(), 0, &deadline, CLOCK_MONOTONIC);
}

IdleQueueWatcher::IdleQueueWatcher(WorkerPool& pool, size_t capacity)
    : pool_{pool}, capacity_{capacity}, thread_{start_thread("weir-idle-watch", [this] { run(); })} {}

IdleQueueWatcher::~IdleQueueWatcher() {
  {
    const std::lock_guard lock{mutex_};
    is_stopping_ = true;
    interrupt();
  }
  thread_.join();
}

bool IdleQueueWatcher::add(const std::shared_ptr<Queue>& queue) {
  const std::lock_guard lock{mutex_};
  if (watched_.size() == capacity_) return false;
  interrupt();
  watched_.push_back({queue, queue->header().watcher_doorbell});
  return true;
}

void IdleQueueWatcher::remove(const Queue& queue) {
  const std::lock_guard lock{mutex_};
  const auto is_it = [&](const Watched& each) { return each.queue.get() == &queue; };
  if (std::ranges::none_of(watched_, is_it)) return;
  interrupt();
  std::erase_if(watched_, is_it);
}

void IdleQueueWatcher::interrupt() {
  ++changes_;
  futex_wake(changes_);
  if (capacity_ > 1 || watched_.empty()) return;
  std::atomic<uint32_t>& doorbell = watched_.front().queue->header().watcher_doorbell;
  ++doorbell;
  futex_wake(doorbell);
}

void IdleQueueWatcher::run() {
  // With only one futex the thread sleeps on the client's doorbell, and the client could make it miss an interruption.
  const Duration longest_sleep = capacity_ > 1 ? Duration::max() : 1s;
  for (FutexSet words;; words.wait(longest_sleep)) {
    const std::lock_guard lock{mutex_};
    if (is_stopping_) return;
    words.clear();
    if (capacity_ > 1 || watched_.empty()) words.add(changes_, changes_);
    for (auto& [queue, seen] : watched_) {
      const std::atomic<uint32_t>& doorbell = queue->header().watcher_doorbell;
      if (const uint32_t rung = doorbell; std::exchange(seen, rung) != rung) pool_.wake(*queue);
      words.add(doorbell, seen);
    }
  }
}

BlockingPool::~BlockingPool() {
  {
    const std::lock_guard lock{mutex_};
    is_stopping_ = true;
  }
  has_offload_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void BlockingPool::start() {
  threads_.push_back(start_thread("weir-blocking", [this] { run(); }));
  ++idle_;
}

void BlockingPool::run_blocking(Engine& engine, OffloadedWork& offload) {
  {
    const std::lock_guard lock{mutex_};
    offloads_.emplace_back(engine.shared_from_this(), &offload);
    try {
      if (offloads_.size() > idle_ && threads_.size() < most_blocking_threads) start();
    } catch (const std::system_error&) {
      // The offloaded work waits for one of the existing threads.
    }
  }
  has_offload_.notify_one();
}

void BlockingPool::run() {
  for (std::unique_lock lock{mutex_};; ++idle_) {
    has_offload_.wait(lock, [this] { return is_stopping_ || !offloads_.empty(); });
    if (offloads_.empty()) return;
    const auto [engine, offload] = std::move(offloads_.front());
    offloads_.pop_front();
    --idle_;
    lock.unlock();
    offload->run(offload->argument);
    {
      const EngineLock engine_lock{*engine};
      engine->pipeline().end_offload(*offload);
    }
    if (engine->needs_poll()) pool_.wake(*engine);
    lock.lock();
  }
}

DescriptorWatcher::DescriptorWatcher(std::function<void(uint64_t workers)> wake)
    : epoll_{::epoll_create1(EPOLL_CLOEXEC)}, stop_{::eventfd(0, EFD_CLOEXEC)} {
  if (!epoll_ || !stop_) throw std::system_error{errno, std::generic_category()};
  watch(stop_.get(), 0);
  thread_ = start_thread("weir-watch", [this, wake_workers = std::move(wake)] {
    for (epoll_event event{};;) {
      if (::epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
      if (event.data.u64 == 0) return;
      wake_workers(event.data.u64);
    }
  });
}

DescriptorWatcher::~DescriptorWatcher() {
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

void DescriptorWatcher::watch(int descriptor, uint64_t workers) const {
  epoll_event event{.events = EPOLLIN | EPOLLONESHOT, .data = {.u64 = workers}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &event) != 0) {
    ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event);
  }
}

}  // namespace weir
