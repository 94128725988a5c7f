#include "controller/cluster/loop.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <utility>
// Asio 1.74 needs <utility> first.
#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "base/threads.hpp"

namespace weir::controller {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Readiness = asio::posix::stream_descriptor;
using boost::system::error_code;

constexpr size_t most_unsent = size_t{64} << 20U;
constexpr Duration pause_after_failed_accept = 100ms;

void send_at_once(int socket) {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

/// Asio says when the socket is ready, and OpenSSL works on it directly: Asio's own TLS stream has 68 KiB of buffers
/// for each connection.
class Stream final : public Connection, public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(asio::io_context& context) : socket_{context} {}

  void prepare_tls(const Tls& tls, const HostPort* server) {
    tls_.reset(SSL_new(tls.context.get()));
    server != nullptr ? SSL_set_connect_state(tls_.get()) : SSL_set_accept_state(tls_.get());
    if (server != nullptr && tls.checks_host_name) SSL_set1_host(tls_.get(), server->host.c_str());
  }

  void open(Descriptor socket) {
    if (is_closed_) return;
    send_at_once(socket.get());
    error_code error;
    socket_.assign(socket.release(), error);
    socket_.non_blocking(true, error);
    if (tls_) SSL_set_fd(tls_.get(), socket_.native_handle());
    asio::post(socket_.get_executor(), [self = shared_from_this()] { self->pump(); });
  }

  void send(std::string_view text) override {
    if (is_closed_) return;
    unsent_ += text;
    if (unsent_.size() > most_unsent) return end("it does not read");
    if (socket_.is_open()) flush();
  }

  void close() override {
    is_closed_ = true;
    error_code ignored;
    socket_.close(ignored);
    // Later, because one of the handlers may be running, and the handlers may own this stream.
    asio::post(socket_.get_executor(), [self = shared_from_this()] {
      self->on_line = nullptr;
      self->on_close = nullptr;
    });
    is_closed_by_owner_ = true;
  }

  [[nodiscard]] std::string certified_name() const override {
    std::array<char, 256> name{};
    if (const X509* certificate = tls_ ? SSL_get0_peer_certificate(tls_.get()) : nullptr) {
      X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name.data(), name.size());
    }
    return name.data();
  }

  void end(const std::string& reason) {
    if (std::exchange(is_closed_, true)) return;
    asio::post(socket_.get_executor(), [self = shared_from_this(), reason] {
      if (self->on_close && !self->is_closed_by_owner_) self->on_close(reason, self->received_);
      self->close();
    });
  }

 private:
  void pump() {
    if (is_closed_) return;
    flush();
    take(std::exchange(unread_, {}));
    std::array<char, 16384> buffer;
    for (size_t size = 0; !is_closed_ && !must_stop_reading() && (size = transfer(buffer, Readiness::wait_read)) > 0;) {
      take({buffer.data(), size});
      // A short read has emptied the socket, but OpenSSL may still have data buffered.
      if (must_stop_reading()) return;
      if (size < buffer.size() && !tls_) return await(Readiness::wait_read);
    }
    if (!has_backpressure) flush();
  }

  [[nodiscard]] bool must_stop_reading() const { return has_backpressure && !unsent_.empty(); }

  void take(std::string_view bytes) {
    for (size_t end = 0; !is_closed_ && (end = bytes.find('\n')) != std::string_view::npos;
         bytes.remove_prefix(end + 1)) {
      if (must_stop_reading()) {
        unread_ = bytes;
        return;
      }
      const std::string start = std::exchange(received_, {});
      if (on_line)
        on_line(start.empty() ? bytes.substr(0, end) : std::string_view{start + std::string{bytes.substr(0, end)}});
    }
    received_ += bytes;
    if (received_.size() > longest_line) end(fmt::format("it sent a line over {}", to_text(Bytes{longest_line})));
  }

  void flush() {
    while (!is_closed_ && !unsent_.empty()) {
      const size_t size = transfer(unsent_, Readiness::wait_write);
      if (size == 0) return;
      unsent_.erase(0, size);
    }
  }

  /// Reads or writes. After a result of 0, the stream has either ended, or will call `pump` when the socket is ready.
  size_t transfer(std::span<char> bytes, Readiness::wait_type direction) {
    const bool reads = direction == Readiness::wait_read;
    if (!tls_) {
      const int socket = socket_.native_handle();
      const ssize_t size = reads ? ::recv(socket, bytes.data(), bytes.size(), 0)
                                 : ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (size > 0) return static_cast<size_t>(size);
      if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
        await(direction);
      } else {
        end(size == 0 ? "the connection was closed" : std::generic_category().message(errno));
      }
      return 0;
    }
    size_t size = 0;
    ERR_clear_error();
    const int result = reads ? SSL_read_ex(tls_.get(), bytes.data(), bytes.size(), &size)
                             : SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &size);
    switch (SSL_get_error(tls_.get(), result)) {
      case SSL_ERROR_NONE: return size;
      case SSL_ERROR_WANT_READ: await(Readiness::wait_read); break;
      case SSL_ERROR_WANT_WRITE: await(Readiness::wait_write); break;
      default:
        const long verdict = SSL_get_verify_result(tls_.get());
        end(verdict != X509_V_OK ? fmt::format("its certificate is refused: {}", X509_verify_cert_error_string(verdict))
                                 : last_tls_error());
    }
    return 0;
  }

  void await(Readiness::wait_type direction) {
    const size_t index = direction == Readiness::wait_read ? 0 : 1;
    if (is_closed_ || std::exchange(is_awaiting_[index], true)) return;
    socket_.async_wait(direction, [self = shared_from_this(), index](error_code /*error*/) {
      self->is_awaiting_[index] = false;
      self->pump();
    });
  }

  Readiness socket_;
  std::unique_ptr<SSL, decltype(&SSL_free)> tls_{nullptr, SSL_free};
  std::string received_;
  /// Lines that have been received, and wait until the last answer is sent.
  std::string unread_;
  std::string unsent_;
  std::array<bool, 2> is_awaiting_{};
  bool is_closed_ = false;
  bool is_closed_by_owner_ = false;
};

void keep_accepting(Loop& loop, const std::shared_ptr<Readiness>& listener,
                    const std::function<void(Descriptor)>& accept) {
  listener->async_wait(Readiness::wait_read, [&loop, listener, accept](error_code /*error*/) {
    while (Descriptor socket{::accept4(listener->native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
      accept(std::move(socket));
    }
    if (errno == EAGAIN) return keep_accepting(loop, listener, accept);
    loop.after(pause_after_failed_accept, [&loop, listener, accept] { keep_accepting(loop, listener, accept); });
  });
}

void keep_watching(const std::shared_ptr<asio::signal_set>& signals, const std::function<void()>& work) {
  signals->async_wait([signals, work](error_code error, int /*signal*/) {
    if (error) return;
    keep_watching(signals, work);
    work();
  });
}

}  // namespace

struct Loop::Parts {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
};

Loop::Loop() : parts_{std::make_unique<Parts>()} {}
Loop::~Loop() = default;

void Loop::run() {
  parts_->context.run();
  parts_->context.restart();
}
void Loop::stop() { parts_->context.stop(); }
void Loop::post(std::function<void()> work) { asio::post(parts_->context, std::move(work)); }

void Loop::after(Duration delay, std::function<void()> work) {
  auto timer = std::make_shared<asio::steady_timer>(parts_->context, delay);
  timer->async_wait([timer, work = std::move(work)](error_code /*error*/) { work(); });
}

void Loop::on_signal(int signal, const std::function<void()>& work) {
  keep_watching(std::make_shared<asio::signal_set>(parts_->context, signal), work);
  mask_signals(SIG_UNBLOCK, signal_set({signal}));
}

Result<HostPort> Loop::listen(const HostPort& address, const std::function<void(Descriptor)>& accept, bool has_tls) {
  WEIR_TRY(check_privacy(address, has_tls));
  try {
    const tcp::endpoint endpoint =
        *tcp::resolver{parts_->context}.resolve(address.host, std::to_string(address.port)).begin();
    tcp::acceptor acceptor{parts_->context, endpoint};
    const HostPort bound{address.host, acceptor.local_endpoint().port()};
    accept_from(Descriptor{acceptor.release()}, accept);
    return bound;
  } catch (const boost::system::system_error& error) {
    return fail("cannot listen at {}: {}", printable(address.text()), error.code().message());
  }
}

void Loop::accept_from(Descriptor listener, const std::function<void(Descriptor)>& accept) {
  const auto readiness = std::make_shared<Readiness>(parts_->context, listener.release());
  readiness->non_blocking(true);
  keep_accepting(*this, readiness, accept);
}

std::shared_ptr<Connection> Loop::adopt(Descriptor socket, const std::optional<Tls>& tls) {
  auto stream = std::make_shared<Stream>(parts_->context);
  if (tls) stream->prepare_tls(*tls, nullptr);
  stream->open(std::move(socket));
  return stream;
}

std::shared_ptr<Connection> Loop::connect(const HostPort& address, const std::optional<Tls>& tls) {
  auto stream = std::make_shared<Stream>(parts_->context);
  if (const Result<> is_private = check_privacy(address, tls.has_value()); !is_private) {
    stream->end(is_private.error().message);
    return stream;
  }
  if (tls) stream->prepare_tls(*tls, &address);
  auto resolver = std::make_shared<tcp::resolver>(parts_->context);
  auto socket = std::make_shared<tcp::socket>(parts_->context);
  const auto connected = [stream, socket](error_code error, const tcp::endpoint& /*endpoint*/) {
    error ? stream->end(error.message()) : stream->open(Descriptor{socket->release()});
  };
  resolver->async_resolve(
      address.host, std::to_string(address.port),
      [stream, resolver, socket, connected](error_code error, const tcp::resolver::results_type& found) {
        error ? stream->end(error.message()) : asio::async_connect(*socket, found, connected);
      });
  return stream;
}

Result<> check_privacy(const HostPort& address, bool has_tls) {
  if (has_tls || address.is_loopback()) return {};
  return bad_input({}, "{} is not loopback, so it needs certificates; `weir certificates` makes them",
                   in_quotes(address.text()));
}

}  // namespace weir::controller
