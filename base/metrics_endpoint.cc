#include "base/metrics_endpoint.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <charconv>
#include <csignal>
#include <list>
#include <vector>
#include <weir/text.hpp>

namespace weir::metrics {
namespace {

constexpr size_t most_visitors = 32;
constexpr size_t longest_request = 16384;

struct Address {
  std::string host = "127.0.0.1";
  sockaddr_storage storage{};

  sockaddr* any() { return reinterpret_cast<sockaddr*>(&storage); }
  sockaddr_in& four() { return *reinterpret_cast<sockaddr_in*>(&storage); }
  sockaddr_in6& six() { return *reinterpret_cast<sockaddr_in6*>(&storage); }
  uint16_t& port() { return storage.ss_family == AF_INET ? four().sin_port : six().sin6_port; }
};

Result<Address> parse_address(const std::string& text) {
  Address address;
  const size_t colon = text.rfind(':');
  if (colon != std::string::npos && colon > 0 && text.substr(0, colon) != "localhost") {
    address.host = text.substr(0, colon);
  }
  const std::string& host = address.host;
  if (::inet_pton(AF_INET, host.c_str(), &address.four().sin_addr) == 1) {
    address.storage.ss_family = AF_INET;
  } else if (host.starts_with('[') && host.ends_with(']') &&
             ::inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address.six().sin6_addr) == 1) {
    address.storage.ss_family = AF_INET6;
  }
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.data() + (colon + 1), text.data() + text.size(), port);
  if (address.storage.ss_family == AF_UNSPEC || error != std::errc{} || end != text.data() + text.size()) {
    return bad_input(
        {}, fmt::format("{} is not a port or an address such as 9464, 0.0.0.0:9464 or [::1]:9464", in_quotes(text)));
  }
  address.port() = htons(port);
  return address;
}

std::string response(std::string_view status, const std::string& body, bool has_body = true) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nX-Content-Type-Options: "
      "nosniff\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}",
      status, body.size(), has_body ? body : "");
}

std::string respond(std::string_view request, const Endpoint::Render& render) {
  const bool is_get = request.starts_with("GET ");
  if (!is_get && !request.starts_with("HEAD ")) return response("405 Method Not Allowed", "use GET\n");
  request.remove_prefix(request.find(' ') + 1);
  if (request.substr(0, request.find_first_of(" ?")) != "/metrics") {
    return response("404 Not Found", "see /metrics\n", is_get);
  }
  const Result<std::string> page = render();
  return page ? response("200 OK", *page, is_get)
              : response("503 Service Unavailable", page.error().text() + '\n', is_get);
}

struct Visitor {
  Descriptor socket;
  std::string request{};
  std::string answer{};
  size_t sent = 0;

  /// False once there is no more to do.
  bool step(const Endpoint::Render& render) {
    if (answer.empty()) {
      std::array<char, 4096> block;
      const ssize_t count = ::recv(socket.get(), block.data(), block.size(), 0);
      if (count <= 0) return count < 0 && errno == EAGAIN;
      request.append(block.data(), static_cast<size_t>(count));
      if (request.find("\r\n\r\n") == std::string::npos && request.find("\n\n") == std::string::npos) {
        return request.size() < longest_request;
      }
      answer = respond(request, render);
    }
    const ssize_t count = ::send(socket.get(), answer.data() + sent, answer.size() - sent, MSG_NOSIGNAL);
    if (count < 0) return errno == EAGAIN;
    sent += static_cast<size_t>(count);
    return sent < answer.size();
  }
};

}  // namespace

Result<std::unique_ptr<Endpoint>> Endpoint::start(const std::string& address, Render render) {
  Address local = WEIR_TRY(parse_address(address));
  std::unique_ptr<Endpoint> endpoint{new Endpoint};
  endpoint->render_ = std::move(render);
  endpoint->stop_event_ = Descriptor{::eventfd(0, EFD_CLOEXEC)};
  endpoint->listener_ = Descriptor{::socket(local.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  const int listener = endpoint->listener_.get();
  const int on = 1;
  socklen_t size = sizeof local.storage;
  if (!endpoint->stop_event_ || listener < 0 || ::setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(listener, local.any(), size) != 0 || ::listen(listener, SOMAXCONN) != 0 ||
      ::getsockname(listener, local.any(), &size) != 0) {
    return system_failure(fmt::format("cannot serve metrics at {}", printable(address)));
  }
  endpoint->url_ = "http://" + local.host + ':' + std::to_string(ntohs(local.port())) + "/metrics";
  endpoint->thread_ = std::thread{[self = endpoint.get()] { self->serve(); }};
  return endpoint;
}

Endpoint::~Endpoint() {
  if (!thread_.joinable()) return;
  ::eventfd_write(stop_event_.get(), 1);
  thread_.join();
}

void Endpoint::serve() const {
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  std::list<Visitor> visitors;
  for (;;) {
    std::vector<pollfd> watched{{stop_event_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
    for (const Visitor& visitor : visitors) {
      watched.push_back({visitor.socket.get(), static_cast<short>(visitor.answer.empty() ? POLLIN : POLLOUT), 0});
    }
    ::poll(watched.data(), watched.size(), -1);
    if (watched[0].revents != 0) return;
    auto polled = watched.begin() + 2;
    for (auto visitor = visitors.begin(); visitor != visitors.end(); ++polled) {
      visitor = polled->revents == 0 || visitor->step(render_) ? std::next(visitor) : visitors.erase(visitor);
    }
    if (watched[1].revents == 0) continue;
    if (Descriptor socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
      // No timer runs for a visitor: the oldest makes room.
      if (visitors.size() == most_visitors) visitors.pop_front();
      visitors.push_back({std::move(socket)});
    } else {
      // Out of descriptors, the listener stays readable.
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
  }
}

}  // namespace weir::metrics
