// When each supervised process last took a SIGINT, SIGTERM or SIGQUIT for which it has a handler. Its calls that had
// begun by then go ahead at once.
#pragma once

#include <sys/types.h>

#include <weir/units.hpp>

namespace weir::supervisor {

void note_stop_request(pid_t process);
bool has_stop_request_since(pid_t process, Instant time);

}  // namespace weir::supervisor
