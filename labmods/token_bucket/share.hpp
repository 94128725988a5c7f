// A channel's place in the queue of a stack's bucket.
//
// Were each request to queue there, a channel with many threads or large calls would crowd out the others. So a
// channel holds one ticket at a time, for a fixed quantum, and its requests queue for what that brings in: deficit
// round robin, with no scheduler. Any waiter of the channel does the next step, so any may die.
#pragma once

#include "bucket.hpp"

namespace weir::labmods {

class Share : public TicketQueue {
 public:
  /// Drops credit from before the bucket was last full, and all that a reset has voided.
  void catch_up(const Bucket& bucket, const Limit& limit);

  /// Draws on `bucket` for `ticket`, which came from this share. Returns the fewest tokens that must still come.
  int64_t draw(Tokens ticket, Tokens own, Bucket& bucket, Tokens quantum);

 private:
  /// The channel's ticket in the bucket, above the logarithm of its size plus one; 0 if it holds none.
  std::atomic<uint64_t> order_;
  std::atomic<uint32_t> era_;
  std::atomic<uint32_t> resets_;
};

}  // namespace weir::labmods
