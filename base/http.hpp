// HTTP messages as text, for the metrics endpoint and the etcd client, which own their sockets and their limits.
// Only http.cc includes Boost.Beast, which is slow to compile.
#pragma once

#include <optional>
#include <string>

namespace weir::http {

using Headers = std::initializer_list<std::pair<std::string_view, std::string_view>>;

struct RequestHead {
  std::string method;
  std::string target;
};

struct Response {
  unsigned status;
  std::string body;
};

/// Nothing while the head is incomplete. A malformed head has an empty method.
std::optional<RequestHead> parse_request_head(std::string_view bytes);
/// `bytes` are all that came before the connection closed. Nothing unless they begin with a whole, valid head.
std::optional<Response> parse_response(std::string_view bytes);

/// In HTTP/1.0, so that the server closes the connection after its response.
std::string post_request(std::string_view target, Headers headers, std::string_view body);
/// The head of an HTTP/1.1 response.
std::string response_head(unsigned status, Headers headers, size_t body_size);

}  // namespace weir::http
