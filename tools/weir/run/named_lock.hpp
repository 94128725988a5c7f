// A mutex among one user's processes. It is an abstract socket, so it leaves no file, and ends with its holder.
#pragma once

#include <set>
#include <string>
#include <vector>
#include <weir/units.hpp>

#include "base/descriptor.hpp"

namespace weir::cli {

class NamedLocks {
 public:
  NamedLocks() = default;
  /// Takes each lock, in order. `subjects` are paths or other words for what is locked, and a long wait is reported
  /// with them. A lock is skipped after `timeout`, or if another user has taken its name.
  NamedLocks(std::string_view purpose, const std::set<std::string>& subjects, Duration timeout = Duration::max());

 private:
  std::vector<Descriptor> sockets_;
};

/// For a process that is ending, and must not wait for ever for one that has been stopped.
inline constexpr Duration brief_lock_timeout = 5s;

}  // namespace weir::cli
