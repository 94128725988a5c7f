#include "copy_lease.hpp"

#include <utility>

#include "guest/shared/machine_clock.hpp"

namespace weir::intercept {
namespace {

struct HeldLease {
  CopyLease lease;
  Duration tick;
  bool is_in_use;
};

constinit __thread HeldLease held{};

bool take() {
  const bool was_in_use = std::exchange(held.is_in_use, true);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return !was_in_use;
}

void give_back() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  held.is_in_use = false;
}

}  // namespace

CopyLease* begin_copy_lease() {
  if (!take()) return nullptr;
  held.lease.tag = 0;
  held.tick = coarse_time();
  return &held.lease;
}

void end_copy_lease(bool is_valid) {
  if (!is_valid) held.lease.tag = 0;
  give_back();
}

bool has_copy_lease(uint64_t tag, struct stat* source) {
  if (tag == 0 || !take()) return false;
  const CopyLease& lease = held.lease;
  // The clock first: after a while, the word's file may have been cut short.
  const bool holds = lease.tag == tag && held.tick == coarse_time() && *lease.changes == lease.changes_seen;
  if (holds && source != nullptr) *source = lease.source;
  give_back();
  return holds;
}

}  // namespace weir::intercept
