// A client's wait for the answer to its one request, which ends early once the program is told to stop. Freestanding.
#pragma once

#include "guest/door/ring_client.hpp"

namespace weir {

/// Waits as ClientEnd::wait does. Once `is_hurried`, it asks the runtime to let the request in `slot` past limits and
/// schedulers. An ask is then given up, with `not_yet`, if the runtime does not listen: the queue is of no more use.
/// The argument of `is_hurried` says whether the request has had to wait.
template <class IsHurried, class Sleep>
ClientEnd::Wait wait_or_hurry(ClientEnd& end, uint16_t slot, bool is_ask, Duration patience, IsHurried is_hurried,
                              Sleep sleep) {
  constexpr Duration first_interval = 10ms;
  constexpr Duration first_hurried_interval = 100us;
  constexpr Duration longest_interval = 50ms;
  constexpr Duration longest_unheard = 500ms;
  const auto is_all_taken = [&] { return end.rings().header->taken.load() == end.pushed(); };

  ClientEnd::Wait wait = end.wait(is_hurried(false) ? first_hurried_interval : first_interval, patience, sleep);
  while (wait == ClientEnd::Wait::not_yet && !is_hurried(true)) wait = end.wait(longest_interval, patience, sleep);
  if (wait != ClientEnd::Wait::not_yet) return wait;

  // The ring has room for only two entries of a slot, so each must be taken before the next. The message is repeated,
  // since a runtime that takes over from a dead one has not heard it.
  Duration unheard{};
  for (Duration interval = first_hurried_interval;; interval = std::min(2 * interval, longest_interval)) {
    const bool is_heard = is_all_taken();
    if (wait == ClientEnd::Wait::ready && (is_heard || !is_ask)) return wait;
    if (wait != ClientEnd::Wait::ready && wait != ClientEnd::Wait::not_yet) return wait;
    unheard = is_heard ? 0s : unheard + interval;
    if (is_ask && unheard > longest_unheard) return ClientEnd::Wait::not_yet;
    if (wait == ClientEnd::Wait::ready) {
      futex_wait(std::atomic<uint32_t>{0}, 0, interval);
      continue;
    }
    if (is_heard) {
      end.push({.slot = slot, .message = Message::hurry});
      end.ring();
    }
    wait = end.wait(interval, patience, sleep);
  }
}

}  // namespace weir
