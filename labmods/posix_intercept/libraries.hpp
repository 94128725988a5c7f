// The loader's list of libraries, which another thread's dlclose may change at any time.
#pragma once

#include <link.h>

#include "base/function_ref.hpp"

namespace weir::intercept {

/// One thread at a time looks at the libraries, and no fork happens meanwhile: glibc would leave the child with its
/// list locked. It waits for a second at most, since the holder may be waiting for this thread.
class LibraryLock {
 public:
  enum class Wait : bool { no, yes };

  explicit LibraryLock(Wait wait = Wait::yes);
  LibraryLock(const LibraryLock&) = delete;
  LibraryLock& operator=(const LibraryLock&) = delete;
  ~LibraryLock();

  [[nodiscard]] bool is_held() const { return is_held_; }

  /// Calls `visit` for each library until it returns true. None is unloaded meanwhile, so it may follow link maps too.
  bool find(FunctionRef<bool(const dl_phdr_info&)> visit) const;

 private:
  bool is_held_;
};

void lock_libraries_for_fork();
void unlock_libraries_in_parent();
void unlock_libraries_in_child();

}  // namespace weir::intercept
