#include "guest/door/queues.hpp"

#include "guest/attach/control_call.hpp"
#include "guest/attach/deadline.hpp"

namespace weir::guest {
namespace {

constexpr Duration retry_interval = 20ms;
constexpr Duration time_given_up = 1s;

/// Opening a queue takes two of the program's descriptors for a while.
constexpr uint32_t most_opening = 8;
/// One thread's nested signal handlers cannot hold this many queues, so some are other threads' and will come back.
constexpr size_t surely_of_other_threads = 3;

constinit std::array<GuestQueue, 2048> table;

// Threads that wait for a queue sleep on `vacancies`, which goes up when one is given back or there is room to open
// one.
constinit std::atomic<uint32_t> vacancies = 0;
constinit std::atomic<uint32_t> waiters = 0;
constinit std::atomic<uint32_t> opening = 0;
constinit std::atomic<int64_t> opened_at_ns = 0;

int64_t now_ns() { return machine_clock().now().time_since_epoch().count(); }

bool claim(GuestQueue& queue, uint64_t key) {
  return queue.key.load(std::memory_order_relaxed) == key && queue.key.compare_exchange_strong(key, GuestQueue::busy);
}

/// A wake-up that is missed costs one sleep, so the hot path needs no fence.
void announce_vacancy(int threads = 1) {
  if (waiters.load(std::memory_order_relaxed) == 0) return;
  ++vacancies;
  system_call(SYS_futex, &vacancies, FUTEX_WAKE, threads);
}

/// A thread may jump out of a signal handler and never finish opening, so one extra opener is let in each second.
bool begin_opening() {
  int64_t last_ns = opened_at_ns;
  if (++opening <= most_opening) {
    opened_at_ns = now_ns();
    return true;
  }
  if (now_ns() - last_ns > Duration{1s}.count() && opened_at_ns.compare_exchange_strong(last_ns, now_ns())) return true;
  --opening;
  return false;
}

bool is_given_up(const MappedStack& stack) {
  const int64_t until_ns = stack.given_up_until_ns;
  return until_ns != 0 && now_ns() < until_ns;
}

ScopedDescriptor ask_for_queue(MappedStack& stack, const Caller& caller, size_t room, Duration timeout) {
  for (Deadline deadline{timeout};;) {
    ScopedDescriptor segment = open_queue(stack, room, caller, timeout);
    if (segment.error() == ETIMEDOUT || !may_come_back(stack, segment.error()) || deadline.has_passed()) return segment;
    sleep_for(retry_interval);
  }
}

}  // namespace

Rings map_queue(const ScopedDescriptor& segment, size_t room) {
  const size_t size = Rings::buffers_offset(1) + room;
  std::byte* memory = segment ? map_memory(size, PROT_READ | PROT_WRITE, MAP_SHARED, segment.get()) : nullptr;
  if (memory == nullptr) return {};
  // The mapping is what keeps the queue open, and a child must not.
  system_call(SYS_madvise, memory, size, MADV_DONTFORK);
  return {{memory, size}, 1};
}

void unmap_queue(RingClient& queue) {
  const Rings rings = std::exchange(queue, {}).rings();
  if (rings.header != nullptr) unmap_memory(rings.header, Rings::buffers_offset(1) + rings.buffers.size());
}

bool GuestQueue::is_asking() const {
  if (!is_borrowed() || rings().header == nullptr) return false;
  return rings().header->taken != pushed() || rings().records[0].number != 0;
}

/// The full reader of quantities needs the C++ library, so this one knows whole numbers only.
std::optional<Duration> timeout_in(std::string_view text) {
  if (text.empty()) return default_timeout;
  uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  constexpr std::array<std::pair<std::string_view, Duration>, 4> units{
      {{"ms", 1ms}, {"s", 1s}, {"m", 1min}, {"h", 1h}}};
  for (const auto& [name, unit] : units) {
    if (error == std::errc{} && name == std::string_view{end, text.end()} && count <= Duration::max() / unit)
      return count * unit;
  }
  return std::nullopt;
}

/// A daemon that was killed may come back, and a private runtime never does.
bool may_come_back(const MappedStack& stack, int error) {
  const bool is_down = error == ECONNREFUSED && !stack.link->is_private && stack.names->is_stopped == 0;
  return (is_down || error == ECONNRESET || error == ETIMEDOUT) && stack.is_current();
}

void Queues::set_timeout(const char* text) {
  const std::optional<Duration> timeout = timeout_in(text != nullptr ? text : "");
  if (!timeout) say(bad_timeout);
  timeout_ = timeout.value_or(default_timeout);
}

inline GuestQueue* Queues::claim_idle(const MappedStack& stack, bool may_open, size_t room) {
  for (GuestQueue& queue : std::span{table}.first(used_)) {
    if (!claim(queue, uint64_t(stack.shape->id))) continue;
    const bool is_fit = queue.state() == QueueState::open && queue.rings().buffers.size() >= room;
    if (is_fit && (queue.credentials == credentials_ || !may_open)) return &queue;
    discard(queue);
  }
  return nullptr;
}

GuestQueue* Queues::borrow(MappedStack& stack, const Caller& caller, bool may_open, size_t room) {
  if (is_given_up(stack)) return nullptr;
  if (GuestQueue* queue = claim_idle(stack, may_open, room)) return queue;
  if (may_open) return open_or_wait(stack, caller, room);
  runtimes_.warn_of_loss(*stack.link, "a program with a seccomp filter needed another queue");
  return nullptr;
}

/// On the way it closes the queues of unmounted stacks. If the table is full, it closes any idle queue.
GuestQueue* Queues::claim_room() {
  for (const bool is_full : {false, true}) {
    for (uint32_t index = 0; index < table.size(); ++index) {
      GuestQueue& queue = table[index];
      if (const uint64_t key = queue.key; key != 0 && key != GuestQueue::busy && claim(queue, key)) {
        if (queue.state() == QueueState::open && !is_full) {
          queue.key = key;
        } else {
          discard(queue);
        }
      }
      if (!claim(queue, 0)) continue;
      for (uint32_t used = used_; used <= index && !used_.compare_exchange_weak(used, index + 1);) continue;
      return &queue;
    }
  }
  return nullptr;
}

/// A wait for other threads needs no deadline: each of them has its own.
GuestQueue* Queues::open_or_wait(MappedStack& stack, const Caller& caller, size_t room) {
  // A refusal of so large a queue fails this call alone, since smaller queues may still be had.
  const bool is_outsize = room > (2_MiB).count;
  const auto is_of_stack = [&](const GuestQueue& queue) { return queue.stack == uint64_t(stack.shape->id); };
  // A call on a store or under --strict cannot go on without a queue, so it waits for other processes to make room too.
  const bool needs_queue = stack.shape->holds_files || runtimes_.any(&Link::is_strict);
  Deadline for_room{needs_queue && stack.given_up_until_ns == 0 ? timeout_ : 0s};
  for (Duration pause = retry_interval;; pause = std::min(2 * pause, Deadline::longest_sleep)) {
    const uint32_t seen = vacancies;
    GuestQueue* queue = nullptr;
    const int error = open(stack, caller, room, queue);
    if (error == 0) return queue;
    if (!stack.is_current() && error != ENOBUFS && error != EAGAIN) return nullptr;
    if (is_outsize && (error == ENOMEM || (error == EAGAIN && for_room.has_passed()))) return nullptr;
    const bool may_wait =
        error == ENOBUFS ||
        (error == EAGAIN && (!for_room.has_passed() || static_cast<size_t>(std::ranges::count_if(table, is_of_stack)) >=
                                                           surely_of_other_threads));
    if (!may_wait) {
      stack.refuses_calls = error == EAGAIN && needs_queue;
      give_up_on(stack, error == EACCES || error == EAGAIN
                            ? "it refused this process a queue; see its log for the reason"
                            : "it cannot be reached for a queue");
      return nullptr;
    }
    ++waiters;
    futex_wait(vacancies, seen, pause);
    --waiters;
    if (is_given_up(stack)) return nullptr;
    if (GuestQueue* idle = claim_idle(stack, true, room)) return idle;
  }
}

int Queues::open(MappedStack& stack, const Caller& caller, size_t room, GuestQueue*& queue) {
  if (!begin_opening()) return ENOBUFS;
  queue = claim_room();
  if (queue == nullptr) {
    --opening;
    return ENOBUFS;
  }
  queue->credentials = credentials_;
  const ScopedDescriptor segment = ask_for_queue(stack, caller, room, stack.given_up_until_ns == 0 ? timeout_ : 0s);
  const Rings rings = map_queue(segment, room);
  // It is 0 already in a child that a signal handler forked meanwhile.
  for (uint32_t count = opening; count > 0 && !opening.compare_exchange_weak(count, count - 1);) continue;
  if (rings.header == nullptr) {
    queue->key = 0;
    return segment ? ENOMEM : segment.error();
  }
  static_cast<RingClient&>(*queue) = {rings, timeout_};
  queue->stack = uint64_t(stack.shape->id);
  stack.given_up_until_ns = 0;
  stack.refuses_calls = false;
  announce_vacancy();
  return 0;
}

int Queues::refusal_of(const MappedStack& stack) {
  return is_given_up(stack) || !stack.is_current() ? ENOTCONN : ENOMEM;
}

void Queues::give_back(GuestQueue& queue, const MappedStack& stack, bool is_kept) {
  if (!is_kept) return discard(queue);
  queue.key.store(uint64_t(stack.shape->id), std::memory_order_release);
  announce_vacancy();
}

void Queues::discard(GuestQueue& queue) {
  unmap_queue(queue);
  queue.stack = 0;
  queue.key.store(0, std::memory_order_release);
  announce_vacancy();
}

void Queues::give_up_on(MappedStack& stack, std::string_view cause) {
  stack.given_up_until_ns = now_ns() + time_given_up.count();
  announce_vacancy(INT_MAX);
  if (!stack.shape->holds_files && !stack.refuses_calls) return runtimes_.warn_of_loss(*stack.link, cause);
  if (has_warned_of_store_.exchange(true)) return;
  MessageText message;
  (message << "calls under ").append_escaped(stack.path()) << " fail, since the runtime at ";
  say((message.append_escaped(stack.link->directory) << " does not serve that stack: " << cause).view());
}

void Queues::forget_all() {
  for (GuestQueue& queue : std::span{table}.first(used_.exchange(0))) {
    static_cast<RingClient&>(queue) = {};
    queue.stack = queue.key = 0;
  }
  opening = 0;
}

}  // namespace weir::guest
