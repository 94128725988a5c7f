#pragma once

#include <sys/resource.h>

namespace weir {

/// Lifts this process's soft limit, such as RLIMIT_NOFILE, as far as it may.
inline void raise_to_hard_limit(int resource) {
  if (rlimit limit{}; ::getrlimit(resource, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(resource, &limit);
  }
}

}  // namespace weir
