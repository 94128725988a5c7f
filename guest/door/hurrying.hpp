// A client's wait for the answer to its one request, which ends early once the program is told to stop. Freestanding.
#pragma once

#include "guest/door/ring_client.hpp"

namespace weir {

/// Waits as RingClient::wait does. Once `is_expedited`, it asks the runtime to let the request in `slot` past limits
/// and schedulers. An ask is then given up, with `not_yet`, if the runtime does not listen: the queue is of no more
/// use. The argument of `is_expedited` says whether the request has had to wait.
template <class IsHurried, class Sleep>
RingClient::Wait wait_or_hurry(RingClient& end, uint16_t slot, bool is_ask, Duration timeout, IsHurried is_expedited,
                               Sleep sleep) {
  constexpr Duration first_interval = 10ms;
  constexpr Duration first_expedited_interval = 100us;
  constexpr Duration longest_interval = 50ms;
  constexpr Duration longest_unheard = 500ms;
  const auto is_all_taken = [&] { return end.rings().header->taken.load() == end.pushed(); };

  RingClient::Wait wait = end.wait(is_expedited(false) ? first_expedited_interval : first_interval, timeout, sleep);
  while (wait == RingClient::Wait::not_yet && !is_expedited(true)) wait = end.wait(longest_interval, timeout, sleep);
  if (wait != RingClient::Wait::not_yet) return wait;

  // The ring has room for only two entries of a slot, so each must be taken before the next. The message is repeated,
  // since a runtime that takes over from a dead one has not heard it.
  Duration unheard{};
  for (Duration interval = first_expedited_interval;; interval = std::min(2 * interval, longest_interval)) {
    const bool is_heard = is_all_taken();
    if (wait == RingClient::Wait::ready && (is_heard || !is_ask)) return wait;
    if (wait != RingClient::Wait::ready && wait != RingClient::Wait::not_yet) return wait;
    unheard = is_heard ? 0s : unheard + interval;
    if (is_ask && unheard > longest_unheard) return RingClient::Wait::not_yet;
    if (wait == RingClient::Wait::ready) {
      futex_wait(std::atomic<uint32_t>{0}, 0, interval);
      continue;
    }
    if (is_heard) {
      end.push({.slot = slot, .message = Message::expedite});
      end.ring();
    }
    wait = end.wait(interval, timeout, sleep);
  }
}

}  // namespace weir
