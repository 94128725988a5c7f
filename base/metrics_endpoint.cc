#include "base/metrics_endpoint.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <list>

#include "base/host_port.hpp"
#include "base/http.hpp"
#include "base/messages.hpp"
#include "base/threads.hpp"

namespace weir::metrics {
namespace {

constexpr size_t most_connections = 32;
constexpr size_t longest_request = 16384;

union SocketAddress {
  sockaddr any;
  sockaddr_in four;
  sockaddr_in6 six{};

  uint16_t& port() { return any.sa_family == AF_INET ? four.sin_port : six.sin6_port; }
};

/// False unless the host is a numeric address, which is in brackets if and only if it is IPv6.
bool to_socket_address(const HostPort& address, bool has_brackets, SocketAddress& socket) {
  socket.any.sa_family = has_brackets ? AF_INET6 : AF_INET;
  socket.port() = htons(address.port);
  void* host = has_brackets ? static_cast<void*>(&socket.six.sin6_addr) : &socket.four.sin_addr;
  return ::inet_pton(socket.any.sa_family, address.host.c_str(), host) == 1;
}

std::string respond(const http::RequestHead& request, const Endpoint::Render& render) {
  const auto response = [&](unsigned status, const std::string& body) {
    const http::Headers headers{{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"},
                                {"X-Content-Type-Options", "nosniff"},
                                {"Connection", "close"}};
    return http::response_head(status, headers, body.size()) + (request.method == "HEAD" ? "" : body);
  };
  if (request.method.empty()) return response(400, "that is no HTTP/1 request\n");
  if (request.method != "GET" && request.method != "HEAD") return response(405, "use GET\n");
  if (request.target.substr(0, request.target.find('?')) != "/metrics") return response(404, "see /metrics\n");
  const Result<std::string> page = render();
  return page ? response(200, *page) : response(503, page.error().text() + '\n');
}

struct Connection {
  Descriptor socket;
  std::string request{};
  std::string answer{};
  size_t sent = 0;

  /// Reads or writes what it can. Returns false when the connection should be closed.
  bool step(const Endpoint::Render& render) {
    if (answer.empty()) {
      std::array<char, 4096> block;
      const ssize_t count = ::recv(socket.get(), block.data(), block.size(), 0);
      if (count <= 0) return count < 0 && errno == EAGAIN;
      request.append(block.data(), static_cast<size_t>(count));
      const std::optional<http::RequestHead> head = http::parse_request_head(request);
      if (!head) return request.size() < longest_request;
      answer = respond(*head, render);
    }
    const ssize_t count = ::send(socket.get(), answer.data() + sent, answer.size() - sent, MSG_NOSIGNAL);
    if (count < 0) return errno == EAGAIN;
    sent += static_cast<size_t>(count);
    return sent < answer.size();
  }
};

}  // namespace

Result<std::unique_ptr<Endpoint>> Endpoint::start(const std::string& address, Render render) {
  Result<HostPort> parsed = HostPort::parse(address.rfind(':') == 0 ? address.substr(1) : address);
  SocketAddress local;
  if (!parsed || !to_socket_address(*parsed, address.starts_with('['), local)) {
    return bad_input({}, "{} is not a port or an address such as 9464, 0.0.0.0:9464 or [::1]:9464", in_quotes(address));
  }
  std::unique_ptr<Endpoint> endpoint{new Endpoint};
  endpoint->render_ = std::move(render);
  endpoint->stop_event_ = Descriptor{::eventfd(0, EFD_CLOEXEC)};
  endpoint->listener_ = Descriptor{::socket(local.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  const int listener = endpoint->listener_.get();
  const int on = 1;
  socklen_t size = sizeof local;
  if (!endpoint->stop_event_ || listener < 0 || ::setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(listener, &local.any, size) != 0 || ::listen(listener, SOMAXCONN) != 0 ||
      ::getsockname(listener, &local.any, &size) != 0) {
    return system_failure("cannot serve metrics at {}", printable(address));
  }
  parsed->port = ntohs(local.port());
  endpoint->url_ = fmt::format("http://{}/metrics", parsed->text());
  endpoint->thread_ = start_thread("weir-metrics", [self = endpoint.get()] { self->serve(); });
  return endpoint;
}

Endpoint::~Endpoint() {
  if (!thread_.joinable()) return;
  ::eventfd_write(stop_event_.get(), 1);
  thread_.join();
}

void Endpoint::serve() const {
  std::list<Connection> connections;
  for (;;) {
    std::vector<pollfd> watched{{stop_event_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
    for (const Connection& connection : connections) {
      watched.push_back({connection.socket.get(), static_cast<short>(connection.answer.empty() ? POLLIN : POLLOUT), 0});
    }
    ::poll(watched.data(), watched.size(), -1);
    if (watched[0].revents != 0) return;
    auto polled = watched.begin() + 2;
    for (auto connection = connections.begin(); connection != connections.end(); ++polled) {
      connection =
          polled->revents == 0 || connection->step(render_) ? std::next(connection) : connections.erase(connection);
    }
    if (watched[1].revents == 0) continue;
    if (Descriptor socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
      // Connections have no timeout. Instead, the oldest is closed when there are too many.
      if (connections.size() == most_connections) connections.pop_front();
      connections.push_back({std::move(socket)});
    } else {
      // When descriptors run out the listener stays readable, so trying again at once would spin.
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
  }
}

}  // namespace weir::metrics
