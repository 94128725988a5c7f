#include "governed_call.hpp"

#include <new>

#include "files.hpp"
#include "guest/shared/futex.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::intercept {
namespace {

/// Of all that is in /dev, only the data of block devices is storage, and whatever is put in shared memory.
bool is_governable(const GovernedCall::Side& side) {
  const std::string_view path = side.path;
  if (path.empty() || guest::is_within(path, "/proc") || guest::is_within(path, "/sys")) return false;
  return !is_metadata(side.op) || !guest::is_within(path, "/dev") || guest::is_within(path, "/dev/shm");
}

}  // namespace

bool GovernedCall::admit(Cost cost) {
  charge_ = {.total = cost};
  unbind();
  bind();
  const auto is_watched = [](const InlineTraversal& traversal) {
    return traversal.stack().header().activity.is_watched();
  };
  watched_since_ = std::ranges::any_of(traversals(), is_watched) ? now() : Instant{};
  const bool has_paid = pay();
  if (grants_.empty()) return has_paid;
  obtain_grants();
  return true;
}

/// After the inline limits, so that no place in a scheduler is held while one of those makes the call wait.
void GovernedCall::obtain_grants() {
  Cost due = charge_.total;
  if (due.bytes > 0_B && !charge_.has_waited && grants_.has_limits())
    due.bytes = std::min(due.bytes, expected_bytes(due.bytes));
  refusal_ = grants_.obtain(caller_, size_, due, may_be_cancelled(), stop_);
  if (refusal_ != 0) weir::finish(traversals(), charge_, -refusal_, *this);
}

void GovernedCall::report_activity(Cost moved) {
  for (const InlineTraversal& traversal : traversals()) {
    Activity& activity = traversal.stack().header().activity;
    if (!activity.is_watched()) continue;
    activity.note(traversal.request(), moved, latency_, watched_since_ + latency_);
  }
}

bool GovernedCall::pay() {
  while (count_ > 0 && !weir::admit(traversals(), charge_, *this)) {
    unbind();
    bind();
  }
  return count_ > 0;
}

void GovernedCall::finish(int64_t result) {
  if (!grants_.empty()) grants_.report(caller_, is_mistaken_ ? 0 : result);
  if (watched_since_ != Instant{}) [[unlikely]] {
    latency_ = now() - watched_since_;
    const bool has_moved = result > 0 && moves_data(sides_.front().op);
    report_activity({Bytes{has_moved ? static_cast<uint64_t>(result) : 0}, charge_.total.calls});
  }
  const Bytes unpaid = weir::finish(traversals(), charge_, is_mistaken_ ? 0 : result, *this);
  if (unpaid == 0_B) return;
  charge_ = {.total = {.bytes = unpaid}, .is_in_arrears = true, .has_waited = true};
  pay();
}

RouteKey GovernedCall::route() {
  if (!grants_.empty()) return route_unknown;
  if (count_ == 0) return stacks.has_daemon() ? route_free_in_epoch(epoch_) : route_free;
  if (charge_.has_waited || size_ > LeaseCache::largest_call || this_thread.may_be_vfork_child) return route_unknown;
  Cost spent;
  const RouteKey key = this_thread.leases.renew(traversals(), *this, &spent);
  if (watched_since_ != Instant{} && spent.calls > 0) report_activity(spent);
  return key;
}

void GovernedCall::bind() {
  epoch_ = stacks.epoch();
  bool wants_thread = false;
  for (const Side& side : sides_) {
    if (!is_governable(side)) continue;
    std::array<guest::MappedStack*, guest::max_stacks_of_a_file> found;
    for (guest::MappedStack* stack : std::span{found}.first(stacks.find(side.path, found))) {
      wants_thread = wants_thread || stack->shape->reads_thread;
      if (stack->shape->is_queued) {
        grants_.add(*stack, side.op, side.path);
        continue;
      }
      auto* traversal = new (room_.data() + count_++ * sizeof(InlineTraversal)) InlineTraversal;
      traversal->bind(*stack, {.op = side.op, .size = size_, .path = side.path, .caller = &caller_});
    }
  }
  if (count_ > 0 || !grants_.empty()) caller_ = current_caller(wants_thread, thread_name_);
}

void GovernedCall::unbind() {
  for (const InlineTraversal& traversal : traversals()) {
    const_cast<guest::MappedStack&>(static_cast<const guest::MappedStack&>(traversal.stack())).release();
  }
  count_ = 0;
  if (!grants_.empty()) grants_.clear();
}

bool GovernedCall::may_be_cancelled() const { return !is_metadata(sides_.front().op) || sides_.front().op == Op::open; }

Instant GovernedCall::now() {
  check_clock();
  return machine_clock().now();
}

/// A signal's handler runs at once, and the wait then goes on unless the call is expedited. Leaving by siglongjmp or by
/// cancellation abandons one ticket and keeps one shape mapped, and that is all.
void GovernedCall::sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) {
  constexpr Duration time_to_spare = 1ms;
  while (time - now() > time_to_spare && word == seen && work_ahead()) {
    if (is_expedited()) return;
  }
  const auto wait = [&] {
    futex_wait(word, seen, time - now());
    return 0;
  };
  may_be_cancelled() ? cancellably(wait) : wait();
}

}  // namespace weir::intercept
