#include "runtime/queues/threads.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <system_error>

#include "guest/shared/futex.hpp"
#include "runtime/queues/futex_set.hpp"

namespace weir {
namespace {

constexpr size_t most_lent_threads = 32;

}  // namespace

IdleQueueWatcher::IdleQueueWatcher(WorkerPool& pool, size_t room)
    : pool_{pool}, room_{room}, thread_{start_thread("weir-sentry", [this] { run(); })} {}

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
  if (watched_.size() == room_) return false;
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
  if (room_ > 1 || watched_.empty()) return;
  std::atomic<uint32_t>& doorbell = watched_.front().queue->header().watcher_doorbell;
  ++doorbell;
  futex_wake(doorbell);
}

void IdleQueueWatcher::run() {
  // With room for one word it sleeps on the client's alone, and the client could swallow an interruption.
  const Duration longest_sleep = room_ > 1 ? Duration::max() : 1s;
  for (FutexSet words;; words.wait(longest_sleep)) {
    const std::lock_guard lock{mutex_};
    if (is_stopping_) return;
    words.clear();
    if (room_ > 1 || watched_.empty()) words.add(changes_, changes_);
    for (auto& [queue, seen] : watched_) {
      const std::atomic<uint32_t>& doorbell = queue->header().watcher_doorbell;
      if (const uint32_t rung = doorbell; std::exchange(seen, rung) != rung) pool_.wake(*queue);
      words.add(doorbell, seen);
    }
  }
}

LentThreads::~LentThreads() {
  {
    const std::lock_guard lock{mutex_};
    is_stopping_ = true;
  }
  has_offload_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void LentThreads::start() {
  threads_.push_back(start_thread("weir-lent", [this] { run(); }));
  ++idle_;
}

void LentThreads::lend(Engine& engine, OffloadedWork& offload) {
  {
    const std::lock_guard lock{mutex_};
    offloads_.emplace_back(engine.shared_from_this(), &offload);
    try {
      if (offloads_.size() > idle_ && threads_.size() < most_lent_threads) start();
    } catch (const std::system_error&) {
      // The offloaded work waits for one of those that there are.
    }
  }
  has_offload_.notify_one();
}

void LentThreads::run() {
  for (std::unique_lock lock{mutex_};; ++idle_) {
    has_offload_.wait(lock, [this] { return is_stopping_ || !offloads_.empty(); });
    if (offloads_.empty()) return;
    const auto [engine, offload] = std::move(offloads_.front());
    offloads_.pop_front();
    --idle_;
    lock.unlock();
    offload->run(offload->argument);
    {
      const Engine::Turn turn{*engine};
      engine->end_offload(*offload);
    }
    if (engine->needs_tending()) pool_.wake(*engine);
    lock.lock();
  }
}

DescriptorWatch::DescriptorWatch(std::function<void(uint64_t workers)> wake)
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

DescriptorWatch::~DescriptorWatch() {
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

void DescriptorWatch::watch(int descriptor, uint64_t workers) const {
  epoll_event event{.events = EPOLLIN | EPOLLONESHOT, .data = {.u64 = workers}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &event) != 0) {
    ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event);
  }
}

}  // namespace weir
