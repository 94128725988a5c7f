// Keeps a thread that moves a descriptor or a mapping off its copy apart from the threads that use it. A holder may be
// cancelled, or interrupted by a signal whose handler comes here too. So no wait is longer than a second.
#pragma once

#include "files.hpp"

namespace weir::intercept {

using MoveLock = std::atomic<uint32_t>;

/// Duplicates share it, and so may unrelated files.
MoveLock& move_lock_of(uint32_t open_number);
MoveLock& move_lock_of_mappings();
void clear_move_locks_in_child();

/// While it lives, nothing is moved. Threads may hold any number at once.
class Pin {
 public:
  explicit Pin(MoveLock* lock) : lock_{lock} {
    if (lock_ != nullptr) acquire();
  }
  /// For a call that uses a descriptor's position, or gives its number another meaning.
  explicit Pin(const File* file)
      : Pin{file != nullptr && file->copy_tag.load(std::memory_order_acquire) != 0 ? &move_lock_of(file->open_number)
                                                                                   : nullptr} {}
  Pin(const Pin&) = delete;
  ~Pin() {
    if (lock_ != nullptr) release();
  }

 private:
  void acquire();
  void release();

  MoveLock* lock_;
};

/// Excludes pins and other moves.
class Move {
 public:
  /// A pin may be that of a thread that was cancelled. A move that is optional then gives up soon.
  enum class Need : bool { optional, required };

  Move(MoveLock& lock, Need need);
  Move(const Move&) = delete;
  ~Move();

  explicit operator bool() const { return lock_ != nullptr; }

 private:
  MoveLock* lock_;
};

}  // namespace weir::intercept
