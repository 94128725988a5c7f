#include "runtime/control/server.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <list>
#include <unordered_map>

#include "runtime/base/directory.hpp"
#include "runtime/base/unix_socket.hpp"
#include "runtime/control/connection.hpp"

namespace weir::control {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Watched = asio::posix::stream_descriptor;

/// Half the descriptors are left for the runtime's segments.
size_t most_clients() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<size_t>(limit.rlim_cur / 2, 2, 4096);
}

class StopSignalsUnblocked {
 public:
  StopSignalsUnblocked() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    ::pthread_sigmask(SIG_UNBLOCK, &signals, &before_);
  }
  StopSignalsUnblocked(const StopSignalsUnblocked&) = delete;
  ~StopSignalsUnblocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// No timer runs for a client: one that is slow may be stopped in a debugger. It is dropped only to make room.
class Loop {
 public:
  explicit Loop(const Dispatcher& dispatcher) : dispatcher_{dispatcher} {}

  void run(std::span<const Descriptor> listeners, const Descriptor& stop_event) {
    for (const Descriptor& listener : listeners) await_client(watch(listener));
    watch(stop_event).async_wait(Watched::wait_read, [this](error_code /*error*/) { context_.stop(); });
    asio::signal_set signals{context_, SIGTERM, SIGINT};
    signals.async_wait([this](error_code /*error*/, int /*signal*/) { context_.stop(); });
    const StopSignalsUnblocked unblocked;
    context_.run();
  }

 private:
  struct Client;
  /// The one that has been quiet for longest is first.
  using Clients = std::list<std::shared_ptr<Client>>;
  struct Client {
    Watched socket;
    Connection connection;
    Clients::iterator place{};
  };

  Watched& watch(const Descriptor& descriptor) {
    return watched_.emplace_back(context_, ::fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0));
  }

  void await_client(Watched& listener) {
    listener.async_wait(Watched::wait_read, [this, &listener](error_code error) {
      if (!error) accept(listener);
    });
  }

  void accept(Watched& listener) {
    Descriptor socket{::accept4(listener.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    if (socket) {
      admit(std::move(socket));
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
      // Out of descriptors or memory. The listener stays readable, so trying again at once would spin.
      make_room();
      auto pause = std::make_shared<asio::steady_timer>(context_, 10ms);
      pause->async_wait([this, &listener, pause](error_code /*error*/) { await_client(listener); });
      return;
    }
    await_client(listener);
  }

  void admit(Descriptor socket) {
    Result<Peer> peer = peer_of(socket.get());
    if (!peer) return;
    if (clients_.size() >= most_clients_) make_room();
    Watched watched{context_};
    if (error_code error; watched.assign(socket.get(), error), error) return;
    const auto client = std::make_shared<Client>(
        Client{.socket = std::move(watched), .connection = {socket.release(), std::move(*peer), dispatcher_}});
    client->place = clients_.insert(clients_.end(), client);
    serve(client);
  }

  /// Drops the quietest client of the user who has most, so that nobody can crowd the others out.
  void make_room() {
    std::unordered_map<uint32_t, size_t> held;
    size_t most = 0;
    for (const auto& client : clients_) most = std::max(most, ++held[client->connection.peer().user]);
    const auto quietest = std::find_if(clients_.begin(), clients_.end(), [&](const auto& client) {
      return held[client->connection.peer().user] == most;
    });
    if (quietest != clients_.end()) clients_.erase(quietest);
  }

  void serve(const std::shared_ptr<Client>& client) {
    clients_.splice(clients_.end(), clients_, client->place);
    const auto again = [this, unless_dropped = std::weak_ptr{client}](error_code /*error*/ = {}) {
      if (const auto same = unless_dropped.lock()) serve(same);
    };
    switch (step(client->connection)) {
      case Connection::Next::go_on: asio::post(context_, again); break;
      case Connection::Next::await_input: client->socket.async_wait(Watched::wait_read, again); break;
      case Connection::Next::await_room: client->socket.async_wait(Watched::wait_write, again); break;
      case Connection::Next::close: clients_.erase(client->place); break;
    }
  }

  static Connection::Next step(Connection& connection) {
    try {
      return connection.step();
    } catch (const std::bad_alloc&) {
      return Connection::Next::close;
    }
  }

  const Dispatcher& dispatcher_;
  const size_t most_clients_ = most_clients();
  asio::io_context context_{1};
  std::list<Watched> watched_;
  Clients clients_;
};

}  // namespace

Server::Server(Runtime& runtime, ServerOptions options)
    : dispatcher_{runtime, std::move(options.token), std::move(options.log)},
      socket_path_{options.directory / socket_name} {}

Result<std::unique_ptr<Server>> Server::create(Runtime& runtime, ServerOptions options) {
  const std::string abstract_name = options.abstract_name;
  std::unique_ptr<Server> server{new Server{runtime, std::move(options)}};
  server->stop_event_ = Descriptor{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  if (!server->stop_event_) return system_failure("cannot make an eventfd");
  if (!abstract_name.empty()) server->listeners_.push_back(WEIR_TRY(listen_abstract(abstract_name)));
  server->listeners_.push_back(WEIR_TRY(listen_at(server->socket_path_)));
  return server;
}

Server::~Server() { ::unlink(socket_path_.c_str()); }

Result<> Server::run() {
  try {
    Loop{dispatcher_}.run(listeners_, stop_event_);
  } catch (const std::exception& error) {
    return fail(std::string{"cannot serve the control API: "} + error.what());
  }
  return {};
}

void Server::stop() { ::eventfd_write(stop_event_.get(), 1); }

}  // namespace weir::control
