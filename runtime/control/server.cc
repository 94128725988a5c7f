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
#include <list>
#include <unordered_map>

#include "base/directory.hpp"
#include "base/messages.hpp"
#include "base/threads.hpp"
#include "base/unix_socket.hpp"
#include "runtime/control/alarm.hpp"
#include "runtime/control/connection.hpp"
#include "runtime/control/mailbox.hpp"
#include "runtime/control/serving_threads.hpp"

namespace weir::control {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Watched = asio::posix::stream_descriptor;

/// The limit for the lines and answers of all clients together. A few of the longest lines fit.
constexpr size_t most_held_bytes = size_t{96} << 20U;
/// How long a stopping server waits for the calls that are still running.
constexpr Duration last_call_timeout = 2s;

/// Half the descriptors are left for the runtime's segments.
size_t most_clients() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<size_t>(limit.rlim_cur / 2, 2, 4096);
}

/// Clients have no timeout, since a slow one may be stopped in a debugger. A client is dropped only to make room.
class Loop {
 public:
  Loop(const Dispatcher& dispatcher, Runtime& runtime, const ServerOptions& options)
      : dispatcher_{dispatcher}, runtime_{runtime}, options_{options} {}

  /// False if a call is stuck. See ServingThreads::run.
  bool run(std::span<const Descriptor> listeners, const Descriptor& stop_event, Mailbox& mailbox) {
    whenever_readable(watch(mailbox.event()), [this, &mailbox] { answer_pending_call(mailbox); });
    for (const Descriptor* event : {&alarm_.steady(), &alarm_.wall(), &runtime_.wake_event()}) {
      whenever_readable(watch(*event), [this] { keep_time(); });
    }
    alarm_.set(runtime_.due());
    for (const Descriptor& listener : listeners) await_client(watch(listener));
    watch(stop_event).async_wait(Watched::wait_read, handler([this] { stop(); }));
    signals_.async_wait(handler([this] { stop(); }));
    const ScopedSignalMask unblocked{SIG_UNBLOCK, signal_set({SIGTERM, SIGINT})};
    return threads_.run(last_call_timeout);
  }

  Result<> outcome;

 private:
  struct Client;
  /// The client that has been idle for longest is first.
  using Clients = std::list<std::shared_ptr<Client>>;
  struct Client {
    Watched socket;
    Connection connection;
    Clients::iterator place{};
    size_t held_bytes = 0;
    /// The client's call is being carried out, so the client cannot be dropped.
    bool is_in_call = false;
  };

  /// Wraps every handler, so that it runs under the control lock.
  template <class Work>
  struct Handler {
    Loop& loop;
    Work work;

    void operator()(error_code error = {}, int /*signal*/ = 0) const {
      if (error == asio::error::operation_aborted) return;
      loop.threads_.locked([this] {
        work();
        loop.end_handler();
      });
    }
  };
  template <class Work>
  Handler<Work> handler(Work work) {
    return {*this, std::move(work)};
  }

  void end_handler() {
    runtime_.heartbeat();
    if (ServingThreads::has_waited()) resume_deferred();
    Due due = runtime_.due();
    // Wakes up for deferred calls, so that their clients see the heartbeat and their deadlines are kept.
    if (!deferred_.empty()) due.no_later_than({.steady = deferred_at_ + 200ms});
    alarm_.set(due);
  }

  bool run_one() {
    try {
      return context_.run_one() > 0;
    } catch (const std::bad_alloc&) {
      // The handler's work is lost, but the stacks can go on.
      return true;
    } catch (const std::exception& error) {
      threads_.locked([&] { outcome = fail("cannot serve the control API: {}", error.what()); });
      context_.stop();
      return false;
    }
  }

  void stop() {
    if (std::exchange(is_stopping_, true)) return;
    if (options_.stops_runtime) {
      log("stopping");
      outcome = runtime_.stop();
      for (const std::string& note : runtime_.take_notes()) log(note);
    }
    context_.stop();
  }

  void log(const std::string& line) const {
    if (options_.log) options_.log(line);
  }

  Watched& watch(const Descriptor& descriptor) {
    return watched_.emplace_back(context_, ::fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0));
  }

  /// The descriptor is watched again before `act` runs, because `act` may wait. So `act` may find nothing to read.
  void whenever_readable(Watched& watched, const std::function<void()>& act) {
    watched.async_wait(Watched::wait_read, handler([this, &watched, act] {
                         whenever_readable(watched, act);
                         act();
                       }));
  }

  void answer_pending_call(Mailbox& mailbox) {
    std::optional<Mailbox::PendingCall> pending = mailbox.take();
    if (!pending) return;
    const Peer self{.user = ::geteuid(), .group = ::getegid(), .pid = static_cast<uint32_t>(::getpid())};
    try {
      pending->answer.set_value(dispatcher_.answer(pending->line, self, {.waited = pending->waited}));
    } catch (const std::bad_alloc&) {
      pending->answer.set_value({});
    }
  }

  void keep_time() {
    const bool was_clock_set = alarm_.acknowledge();
    for (const std::string& line : runtime_.poll(Moment::now(), was_clock_set)) log(line);
    if (options_.on_started && !runtime_.is_starting() && !std::exchange(has_started_, true)) options_.on_started();
    resume_deferred();
  }

  void resume_deferred() {
    for (const std::weak_ptr<Client>& client : std::exchange(deferred_, {})) asio::post(context_, serving(client));
  }

  void await_client(Watched& listener) {
    listener.async_wait(Watched::wait_read, handler([this, &listener] { accept(listener); }));
  }

  void accept(Watched& listener) {
    Descriptor socket{::accept4(listener.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    if (!socket && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
      // Out of descriptors or memory. The listener stays readable, so trying again at once would spin.
      make_room();
      auto pause = std::make_shared<asio::steady_timer>(context_, 10ms);
      pause->async_wait(handler([this, &listener, pause] { await_client(listener); }));
      return;
    }
    await_client(listener);
    if (socket) admit(std::move(socket));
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

  /// Drops the longest idle client of the user with the most clients, so that no user can crowd the others out.
  void make_room() {
    std::unordered_map<uint32_t, size_t> held;
    size_t most = 0;
    for (const auto& client : clients_) most = std::max(most, ++held[client->connection.peer().user]);
    const auto quietest = std::find_if(clients_.begin(), clients_.end(), [&](const auto& client) {
      return held[client->connection.peer().user] == most && !client->is_in_call;
    });
    if (quietest != clients_.end()) drop(**quietest);
  }

  void drop(const Client& client) {
    held_bytes_ -= client.held_bytes;
    clients_.erase(client.place);
  }

  /// While clients hold too much memory, the largest has its partial line refused, or is dropped if it has none.
  void limit_memory(Client& served) {
    const auto recount = [this](Client& client) {
      held_bytes_ -= std::exchange(client.held_bytes, client.connection.held_bytes());
      held_bytes_ += client.held_bytes;
    };
    for (recount(served); held_bytes_ > most_held_bytes;) {
      const auto reclaimable = [&](const auto& client) {
        return client.get() == &served || client->is_in_call ? 0 : client->held_bytes;
      };
      const std::shared_ptr<Client> largest = *std::ranges::max_element(clients_, {}, reclaimable);
      if (reclaimable(largest) == 0) return;
      if (largest->connection.drop_partial_line()) {
        recount(*largest);
      } else {
        drop(*largest);
      }
    }
  }

  Handler<std::function<void()>> serving(std::weak_ptr<Client> client) {
    return {*this, [this, unless_dropped = std::move(client)] {
              if (const auto same = unless_dropped.lock()) serve(same);
            }};
  }

  void serve(const std::shared_ptr<Client>& client) {
    clients_.splice(clients_.end(), clients_, client->place);
    client->is_in_call = true;
    const Connection::Next next = step(client->connection);
    client->is_in_call = false;
    limit_memory(*client);
    switch (next) {
      case Connection::Next::go_on: asio::post(context_, serving(client)); break;
      case Connection::Next::await_input: client->socket.async_wait(Watched::wait_read, serving(client)); break;
      case Connection::Next::await_room: client->socket.async_wait(Watched::wait_write, serving(client)); break;
      case Connection::Next::await_stack:
        if (deferred_.empty()) deferred_at_ = Moment::now().steady;
        deferred_.push_back(client);
        break;
      case Connection::Next::close: drop(*client); break;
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
  const ServerOptions& options_;
  Alarm alarm_;
  const size_t most_clients_ = most_clients();
  asio::io_context context_;
  asio::signal_set signals_{context_, SIGTERM, SIGINT};
  ServingThreads threads_{[this] { return run_one(); }};
  std::list<Watched> watched_;
  Clients clients_;
  size_t held_bytes_ = 0;
  /// The clients whose calls wait for a stack, and when the first began to wait.
  std::vector<std::weak_ptr<Client>> deferred_;
  Instant deferred_at_{};
  bool has_started_ = false;
  bool is_stopping_ = false;
};

}  // namespace

Server::Server(Runtime& runtime, ServerOptions options)
    : runtime_{runtime},
      options_{std::move(options)},
      dispatcher_{runtime, options_.token, options_.log, options_.admin_group},
      mailbox_{std::make_unique<Mailbox>()},
      socket_path_{options_.directory / socket_name} {}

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
    auto loop = std::make_unique<Loop>(dispatcher_, runtime_, options_);
    // Makes the loop poll the stacks once at the start.
    ::eventfd_write(runtime_.wake_event().get(), 1);
    const bool has_ended = loop->run(listeners_, stop_event_, *mailbox_);
    served = loop->outcome;
    if (!has_ended) std::ignore = loop.release();
  } catch (const std::exception& error) {
    served = fail("cannot serve the control API: {}", error.what());
  }
  mailbox_->close();
  return served;
}

std::string Server::call(const std::string& line) { return mailbox_->call(line); }

void Server::stop() { ::eventfd_write(stop_event_.get(), 1); }

}  // namespace weir::control
