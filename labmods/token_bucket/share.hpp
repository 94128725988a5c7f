// A channel's place in the queue of a stack's bucket.
//
// If every request queued there, a channel with many threads or large calls would crowd out the others. So a channel
// holds one ticket at a time, for a fixed quantum, and its requests queue for those tokens. This is deficit round robin
// without a scheduler: any of the channel's waiters performs the next step, so any waiter may die.
#pragma once

#include "bucket.hpp"

namespace weir::labmods {

class Share : public TicketQueue {
 public:
  /// Drops the credit earned before the bucket was last full, and everything that a reset of the limit has voided.
  void catch_up(const Bucket& bucket, const Limit& limit);

  /// Draws tokens from `bucket` for this share's `ticket`. Returns a lower bound on the tokens still to wait for.
  int64_t draw(Tokens ticket, Tokens own, Bucket& bucket, Tokens quantum);

 private:
  /// The channel's ticket in the bucket, with log2(its size) + 1 in the low 6 bits; 0 if the channel has no ticket.
  std::atomic<uint64_t> order_;
  std::atomic<uint32_t> era_;
  std::atomic<uint32_t> resets_;
};

}  // namespace weir::labmods
