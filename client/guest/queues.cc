#include "client/guest/queues.hpp"

#include "client/guest/control_call.hpp"
#include "runtime/base/machine_clock.hpp"

namespace weir::guest {
namespace {

constexpr Duration retry_interval = 20ms;
constexpr Duration time_given_up = 1s;

constinit std::array<GuestQueue, 2048> table;

int64_t now_ns() { return machine_clock().now().time_since_epoch().count(); }

bool claim(GuestQueue& queue, uint64_t key) {
  return queue.key.load(std::memory_order_relaxed) == key && queue.key.compare_exchange_strong(key, GuestQueue::busy);
}

BriefDescriptor ask_for_queue(const MappedStack& stack, const Caller& caller, size_t room, Duration patience) {
  for (Duration waited{};; waited += retry_interval) {
    BriefDescriptor segment = open_queue(*stack.link, stack.shape->id, room, caller);
    if (waited >= patience || !may_come_back(stack, segment.error())) return segment;
    futex_wait(std::atomic<uint32_t>{0}, 0, retry_interval);
  }
}

}  // namespace

bool GuestQueue::is_asking() const {
  if (!is_borrowed() || end.rings().header == nullptr) return false;
  return end.rings().header->taken != end.pushed() || end.rings().records[0].number != 0;
}

/// The full reader of quantities needs the C++ library, so this one knows whole numbers only.
std::optional<Duration> patience_in(std::string_view text) {
  if (text.empty()) return default_patience;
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
  return (is_down || error == ECONNRESET) && stack.is_current();
}

void Queues::set_patience(const char* text) {
  const std::optional<Duration> patience = patience_in(text != nullptr ? text : "");
  if (!patience) say(bad_patience);
  patience_ = patience.value_or(default_patience);
}

GuestQueue* Queues::borrow(MappedStack& stack, const Caller& caller, bool may_open, size_t room) {
  if (const int64_t until_ns = stack.given_up_until_ns; until_ns != 0 && now_ns() < until_ns) return nullptr;
  for (GuestQueue& queue : std::span{table}.first(used_)) {
    if (!claim(queue, uint64_t(stack.shape->id))) continue;
    const bool is_fit = queue.end.state() == QueueState::open && queue.end.rings().buffers.size() >= room;
    if (is_fit && (queue.credentials == credentials_ || !may_open)) return &queue;
    discard(queue);
  }
  if (may_open) return open(stack, caller, room);
  runtimes_.warn_of_loss(*stack.link, "a program with a seccomp filter needed another queue");
  return nullptr;
}

/// On the way it lets go of the queues of stacks that have been unmounted.
GuestQueue* Queues::claim_room() {
  for (uint32_t index = 0; index < table.size(); ++index) {
    GuestQueue& queue = table[index];
    if (const uint64_t key = queue.key; key != 0 && key != GuestQueue::busy && claim(queue, key)) {
      if (queue.end.state() == QueueState::open) {
        queue.key = key;
      } else {
        discard(queue);
      }
    }
    if (!claim(queue, 0)) continue;
    for (uint32_t used = used_; used <= index && !used_.compare_exchange_weak(used, index + 1);) continue;
    return &queue;
  }
  return nullptr;
}

GuestQueue* Queues::open(MappedStack& stack, const Caller& caller, size_t room) {
  GuestQueue* queue = claim_room();
  if (queue == nullptr) {
    runtimes_.warn_of_loss(*stack.link, "this process makes too many calls at once");
    return nullptr;
  }
  queue->credentials = credentials_;
  queue->size = Rings::buffers_offset(1) + room;
  const BriefDescriptor segment = ask_for_queue(stack, caller, room, stack.given_up_until_ns == 0 ? patience_ : 0s);
  std::byte* memory = segment ? map_memory(queue->size, PROT_READ | PROT_WRITE, MAP_SHARED, segment.get()) : nullptr;
  if (memory == nullptr) {
    queue->key = 0;
    if (!stack.is_current()) return nullptr;
    give_up_on(stack, segment.error() == EACCES ? "it refused this process a queue; see its log for the reason"
                                                : "it cannot be reached for a queue");
    return nullptr;
  }
  // The mapping is what keeps the queue open, and a child must not.
  system_call(SYS_madvise, memory, queue->size, MADV_DONTFORK);
  queue->end = ClientEnd{{{memory, queue->size}, 1}};
  stack.given_up_until_ns = 0;
  return queue;
}

void Queues::give_back(GuestQueue& queue, const MappedStack& stack) {
  queue.key.store(uint64_t(stack.shape->id), std::memory_order_release);
}

void Queues::discard(GuestQueue& queue) {
  const void* memory = std::exchange(queue.end, {}).rings().header;
  unmap_memory(memory, queue.size);
  queue.key.store(0, std::memory_order_release);
}

void Queues::give_up_on(MappedStack& stack, std::string_view cause) {
  stack.given_up_until_ns = now_ns() + time_given_up.count();
  runtimes_.warn_of_loss(*stack.link, cause);
}

void Queues::forget_all() {
  for (GuestQueue& queue : std::span{table}.first(used_.exchange(0))) {
    queue.end = {};
    queue.key = 0;
  }
}

}  // namespace weir::guest
