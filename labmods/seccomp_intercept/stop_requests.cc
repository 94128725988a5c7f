#include "task.hpp"

#include <map>
#include <mutex>

#include "guest/shared/machine_clock.hpp"

namespace weir::supervisor {
namespace {

/// Longer than a handler takes, after which the call that it interrupted comes back.
constexpr Duration time_kept = 1min;

std::mutex requests_mutex;
std::map<pid_t, Instant> requests;

}  // namespace

void note_stop_request(pid_t process) {
  const Instant now = machine_clock().now();
  const std::scoped_lock lock{requests_mutex};
  std::erase_if(requests, [&](const auto& entry) { return now - entry.second > time_kept; });
  requests[process] = now;
}

bool has_stop_request_since(pid_t process, Instant time) {
  const std::scoped_lock lock{requests_mutex};
  const auto found = requests.find(process);
  return found != requests.end() && found->second >= time;
}

}  // namespace weir::supervisor
