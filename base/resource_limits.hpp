#pragma once

#include <sys/resource.h>

namespace weir {

/// Raises this process's soft limit, such as RLIMIT_NOFILE, to the hard limit.
inline void raise_to_hard_limit(int resource) {
  if (rlimit limit{}; ::getrlimit(resource, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(resource, &limit);
  }
}

}  // namespace weir
