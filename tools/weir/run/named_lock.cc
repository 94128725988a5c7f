#include "tools/weir/run/named_lock.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <thread>
#include <weir/hash.hpp>

#include "base/messages.hpp"
#include "base/unix_socket.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

Descriptor take_named_lock(const std::string& name, const std::string& subject, Duration timeout) {
  // Connecting fails for an instant as the holder comes or goes, and always where sockets are forbidden.
  constexpr int most_refusals = 200;
  constexpr int quiet_wait_ms = 1000;
  const Instant start = std::chrono::steady_clock::now();
  bool has_said = false;
  for (int refusals = 0; refusals < most_refusals;) {
    if (Result<Descriptor> listener = listen_abstract(name)) return std::move(*listener);
    const Result<Descriptor> connection = connect_abstract(name);
    if (!connection) {
      ++refusals;
      std::this_thread::sleep_for(1ms);
      continue;
    }
    ucred holder{};
    socklen_t size = sizeof holder;
    if (::getsockopt(connection->get(), SOL_SOCKET, SO_PEERCRED, &holder, &size) != 0 || holder.uid != ::geteuid())
      break;
    // The holder never accepts, so the connection is reset when the holder closes its socket.
    for (pollfd reset{connection->get(), POLLIN, 0}; ::poll(&reset, 1, quiet_wait_ms) <= 0;) {
      if (std::chrono::steady_clock::now() - start >= timeout) return {};
      if (!std::exchange(has_said, true))
        say(fmt::format("waiting for process {}, which is opening or closing {}", holder.pid, in_quotes(subject)));
    }
  }
  return {};
}

}  // namespace

NamedLocks::NamedLocks(std::string_view purpose, const std::set<std::string>& subjects, Duration timeout) {
  for (const std::string& subject : subjects) {
    const std::string name = fmt::format("weir-{}-{}-{:x}", purpose, ::geteuid(), mix(0, subject));
    sockets_.push_back(take_named_lock(name, subject, timeout));
  }
}

}  // namespace weir::cli
