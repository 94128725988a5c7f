// Locks. None is charged, but a lock on a cache's copy would exclude nobody.
#include "wrap_locks.hpp"

#include <unistd.h>

#include "copies.hpp"
#include "exact.hpp"
#include "wrap.hpp"

namespace weir::intercept {

int lock_on_source(int descriptor, uint32_t flags, FunctionRef<int()> lock) {
  if (!needs(Needs::copies) && copy_tag_of(descriptor) == 0) return lock();
  if (const int error = move_to_source(descriptor); error != 0) return static_cast<int>(fail_with(error));
  const FileLookup file{descriptor};
  // A later move would close a descriptor of the source, and so release the lock.
  if ((flags & call_flag::sets) != 0) move_copies_of(file.path(), false);
  OwnDoor{}.ask({.path = file.path(),
                 .op = Op::lock,
                 .flags = flags | call_flag::is_implied | call_flag::on_descriptor,
                 .copy = {.descriptor = descriptor}});
  return lock();
}

WEIR_WRAP(int, flock, int descriptor, int how) {
  return lock_on_source(descriptor, 0, [=] { return next_flock(descriptor, how); });
}
WEIR_WRAP(int, lockf64, int descriptor, int command, off_t size) {
  return lock_on_source(descriptor, call_flag::sets, [=] { return next_lockf64(descriptor, command, size); });
}
WEIR_ALIAS(lockf, lockf64);

}  // namespace weir::intercept
