#include "guest/door/signal_probe.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "roles.hpp"

namespace weir::supervisor {

int probe_signals() {
  ::prctl(PR_SET_NAME, guest::signal_probe_name);
  const bool is_outer = ::fork() == 0;
  if (is_outer) ::setpgid(0, 0);
  const int socket = is_outer ? guest::outer_probe_socket : guest::inner_probe_socket;
  ::close(is_outer ? guest::inner_probe_socket : guest::outer_probe_socket);
  for (int signal = 0; ::recv(socket, &signal, sizeof signal, 0) == sizeof signal;) {
    const pid_t sender = guest::take_pending(signal);
    ::send(socket, &sender, sizeof sender, MSG_NOSIGNAL);
  }
  return 0;
}

}  // namespace weir::supervisor
