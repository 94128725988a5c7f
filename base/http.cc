#include "base/http.hpp"

#include <utility>
// Asio 1.74 needs <utility> first.
#define BOOST_BEAST_USE_STD_STRING_VIEW
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

namespace weir::http {
namespace {

namespace beast = boost::beast;
using beast::http::fields;

void add_headers(fields& head, Headers headers, size_t body_size) {
  for (const auto& [name, value] : headers) head.insert(name, value);
  head.insert(beast::http::field::content_length, std::to_string(body_size));
}

}  // namespace

std::optional<RequestHead> parse_request_head(std::string_view bytes) {
  // Somebody who types a request into netcat sends a bare LF, and may leave the version out.
  std::string text;
  for (const char byte : bytes) text += byte == '\n' && !text.ends_with('\r') ? "\r\n" : std::string_view{&byte, 1};
  if (text.find("\r\n\r\n") == std::string::npos) return std::nullopt;
  if (const size_t end = text.find('\r'); text.find(" HTTP/") > end) text.insert(end, " HTTP/1.0");
  beast::http::request_parser<beast::http::string_body> parser;
  parser.header_limit(UINT32_MAX);
  parser.skip(true);
  beast::error_code error;
  parser.put(boost::asio::const_buffer{text.data(), text.size()}, error);
  if (error) return RequestHead{};
  return RequestHead{std::string{parser.get().method_string()}, std::string{parser.get().target()}};
}

std::optional<Response> parse_response(std::string_view bytes) {
  beast::http::response_parser<beast::http::string_body> parser;
  parser.header_limit(UINT32_MAX);
  parser.eager(true);
  // A body that is cut short is still returned, since it may say what went wrong.
  beast::error_code ignored;
  parser.put(boost::asio::const_buffer{bytes.data(), bytes.size()}, ignored);
  if (!parser.is_header_done()) return std::nullopt;
  return Response{parser.get().result_int(), std::move(parser.get().body())};
}

std::string post_request(std::string_view target, Headers headers, std::string_view body) {
  beast::http::request_header<> head;
  head.target(target);
  add_headers(head, headers, body.size());
  return beast::buffers_to_string(fields::writer{head, 10, beast::http::verb::post}.get()).append(body);
}

std::string response_head(unsigned status, Headers headers, size_t body_size) {
  fields head;
  add_headers(head, headers, body_size);
  return beast::buffers_to_string(fields::writer{head, 11, status}.get());
}

}  // namespace weir::http
