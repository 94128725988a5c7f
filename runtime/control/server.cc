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
#include "runtime/control/alarm.hpp"
#include "runtime/control/connection.hpp"
#include "runtime/control/mailbox.hpp"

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
  Loop(const Dispatcher& dispatcher, Runtime& runtime, const Log& log)
      : dispatcher_{dispatcher}, runtime_{runtime}, log_{log} {}

  void run(std::span<const Descriptor> listeners, const Descriptor& stop_event, Mailbox& mailbox) {
    whenever_readable(watch(mailbox.event()), [this, &mailbox] {
      const Peer self{.user = ::geteuid(), .group = ::getegid(), .pid = static_cast<uint32_t>(::getpid())};
      mailbox.answer_all([&](const std::string& line) { return dispatcher_.answer(line, self).line; });
    });
    for (const Descriptor* timer : {&alarm_.steady(), &alarm_.wall()}) {
      whenever_readable(watch(*timer), [this] { keep_time(); });
    }
    alarm_.set(runtime_.due());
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

  void whenever_readable(Watched& watched, const std::function<void()>& act) {
    watched.async_wait(Watched::wait_read, [this, &watched, act](error_code error) {
      if (error) return;
      act();
      alarm_.set(runtime_.due());
      whenever_readable(watched, act);
    });
  }

  void keep_time() {
    const bool was_clock_set = alarm_.acknowledge();
    for (const std::string& line : runtime_.keep_time(Moment::now(), was_clock_set)) {
      if (log_) log_(line);
    }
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
    const Connection::Next next = step(client->connection);
    alarm_.set(runtime_.due());
    switch (next) {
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
  Runtime& runtime_;
  const Log& log_;
  Alarm alarm_;
  const size_t most_clients_ = most_clients();
  asio::io_context context_{1};
  std::list<Watched> watched_;
  Clients clients_;
};

}  // namespace

Server::Server(Runtime& runtime, ServerOptions options)
    : runtime_{runtime},
      log_{options.log},
      dispatcher_{runtime, std::move(options.token), std::move(options.log), options.admin_group},
      mailbox_{std::make_unique<Mailbox>()},
      socket_path_{options.directory / socket_name} {}

Result<std::unique_ptr<Server>> Server::create(Runtime& runtime, ServerOptions options) {
  const std::string abstract_name = options.abstract_name;
  std::unique_ptr<Server> server{new Server{runtime, std::move(options)}};
  server->stop_event_ = Descriptor{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  if (!server->stop_event_ || !server->mailbox_->event()) return system_failure("cannot make an eventfd");
  if (!abstract_name.empty()) server->listeners_.push_back(WEIR_TRY(listen_abstract(abstract_name)));
  server->listeners_.push_back(WEIR_TRY(listen_at(server->socket_path_)));
  return server;
}

Server::~Server() { ::unlink(socket_path_.c_str()); }

Result<> Server::run() {
  Result<> served;
  try {
    Loop{dispatcher_, runtime_, log_}.run(listeners_, stop_event_, *mailbox_);
  } catch (const std::exception& error) {
    served = fail(std::string{"cannot serve the control API: "} + error.what());
  }
  mailbox_->close();
  return served;
}

std::string Server::call(std::string line) { return mailbox_->call(std::move(line)); }

void Server::stop() { ::eventfd_write(stop_event_.get(), 1); }

}  // namespace weir::control
