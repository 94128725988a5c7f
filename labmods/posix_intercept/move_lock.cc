#include "move_lock.hpp"

#include "guest/shared/futex.hpp"
#include "guest/shared/machine_clock.hpp"
#include "process.hpp"

namespace weir::intercept {
namespace {

/// The bits below it count pins.
constexpr uint32_t is_moving = 1U << 31U;
constexpr Duration longest_wait = 1s;
constexpr Duration longest_optional_wait = 10ms;

constinit std::array<MoveLock, 256> descriptor_locks{};
constinit MoveLock mappings_lock{0};

/// Adds `amount` once none of the bits in `obstacles` is set. False if that takes longer than `patience`.
bool add_when_clear(MoveLock& lock, uint32_t amount, uint32_t obstacles, Duration patience) {
  for (std::optional<Duration> end;; sleep_for(50us)) {
    for (uint32_t seen = lock; (seen & obstacles) == 0;) {
      if (lock.compare_exchange_weak(seen, seen + amount)) return true;
    }
    if (!end) end = coarse_time() + patience;
    if (coarse_time() > *end) return false;
  }
}

}  // namespace

MoveLock& move_lock_of(uint32_t open_number) { return descriptor_locks[open_number % descriptor_locks.size()]; }
MoveLock& move_lock_of_mappings() { return mappings_lock; }

void clear_move_locks_in_child() {
  // Most are clear, and a write would copy their page.
  const auto clear = [](MoveLock& lock) {
    if (lock != 0) lock = 0;
  };
  std::ranges::for_each(descriptor_locks, clear);
  clear(mappings_lock);
}

void Pin::acquire() {
  if (is_single_threaded()) {
    lock_ = nullptr;
  } else if (!add_when_clear(*lock_, 1, is_moving, longest_wait)) {
    *lock_ = 1;
  }
}

void Pin::release() {
  // A wait that has run out, or a fork, may have cleared the count.
  for (uint32_t seen = *lock_; (seen & ~is_moving) != 0 && !lock_->compare_exchange_weak(seen, seen - 1);) continue;
}

Move::Move(MoveLock& lock, Need need) : lock_{&lock} {
  if (add_when_clear(lock, is_moving, UINT32_MAX, need == Need::required ? longest_wait : longest_optional_wait))
    return;
  if (need == Need::required) {
    lock = is_moving;
  } else {
    lock_ = nullptr;
  }
}

Move::~Move() {
  if (lock_ != nullptr) *lock_ &= ~is_moving;
}

}  // namespace weir::intercept
