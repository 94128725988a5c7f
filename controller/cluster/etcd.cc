#include "controller/cluster/etcd.hpp"

#include <openssl/evp.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <sstream>

#include "base/fields.hpp"
#include "base/http.hpp"
#include "base/json.hpp"
#include "base/messages.hpp"

namespace weir::controller {
namespace {

constexpr Duration timeout = 1s;
constexpr size_t longest_reply = size_t{8} << 20U;
constexpr size_t longest_problem = 200;

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

/// etcd 3.6 sends only `message`, earlier versions also send `error`, and a stream has `message` inside `error`.
const std::string& problem_in(const Value& body) {
  const Value& error = field_of(body, "error");
  return error.is_scalar() ? error.text : text_at(error.is_map() ? error : body, "message");
}

Result<Value> body_of(const std::string& bytes, const std::string& reason) {
  const std::optional<http::Response> response = http::parse_response(bytes);
  if (!response) return fail(reason);
  Result<Value> body = parse_json(response->body);
  if (body && response->status == 200 && body->find("error") == nullptr) return body;
  const std::string status = bytes.substr(0, bytes.find('\r'));
  if (body) return fail(printable(problem_in(*body).empty() ? status : problem_in(*body)));
  if (response->status == 404) {
    return fail("it has no JSON gateway at /v3, which needs etcd 3.4 or later with `enable-grpc-gateway`");
  }
  // etcd answers in plain text if it refuses a request before the request reaches its gateway.
  const std::string text = response->body.substr(0, longest_problem);
  return fail(printable(text.empty() ? status : fmt::format("{}: {}", status, text.substr(0, text.find('\n')))));
}

}  // namespace

Result<Etcd> Etcd::create(Loop& loop, const EtcdOptions& options) {
  Etcd etcd{loop, options.prefix};
  std::optional<Tls> tls = WEIR_TRY(Tls::load_if_given(options.certificates));
  if (tls) {
    tls->checks_host_name = true;
    // etcd 3.5 has no TLS 1.3 before 3.5.8.
    SSL_CTX_set_min_proto_version(tls->context.get(), TLS1_2_VERSION);
  }
  for (const std::string& urls : options.urls) {
    std::istringstream list{urls};
    for (std::string url; std::getline(list, url, ',');) {
      const bool is_secure = url.starts_with("https://");
      if (is_secure && !tls) return bad_input({}, "{} needs --etcd-certificates", in_quotes(url));
      if (url.ends_with('/')) url.pop_back();
      if (is_secure || url.starts_with("http://")) url.erase(0, url.find('/') + 2);
      const HostPort address = WEIR_TRY(HostPort::parse(url));
      if (!is_secure && !address.is_loopback()) {
        return bad_input({}, "etcd at {} is not on loopback, so it needs https and --etcd-certificates",
                         in_quotes(url));
      }
      etcd.members_.push_back({address, is_secure ? tls : std::nullopt});
    }
  }
  if (etcd.members_.empty()) return bad_input({}, "--etcd names no member");
  return etcd;
}

void Etcd::call(const std::string& path, const Value& request, Answer answer) {
  struct Exchange {
    Answer answer;
    std::string response{};
  };
  const size_t tried = current_;
  const Member& member = members_[tried];
  const std::shared_ptr<Connection> connection = loop_->connect(member.address, member.tls);
  const auto exchange = std::make_shared<Exchange>(Exchange{std::move(answer)});
  const auto end = [this, tried, exchange, weak = std::weak_ptr{connection}](Result<Value> result) {
    if (!exchange->answer) return;
    if (const auto open = weak.lock()) open->close();
    if (!result) {
      current_ = (tried + 1) % members_.size();
      result = fail("etcd at {}: {}", members_[tried].address.text(), result.error().message);
    }
    std::exchange(exchange->answer, nullptr)(std::move(result));
  };
  connection->on_line = [exchange, end](std::string_view line) {
    if (exchange->response.append(line).append("\n").size() > longest_reply) end(fail("its answer is too long"));
  };
  connection->on_close = [exchange, end](const std::string& reason, std::string_view rest) {
    end(body_of(exchange->response.append(rest), reason));
  };
  loop_->after(timeout, [end] { end(fail("no answer within a second")); });

  const std::string host = member.address.text();
  connection->send(
      http::post_request("/v3/" + path, {{"Host", host}, {"Content-Type", "application/json"}}, to_json(request)));
}

void Etcd::get(const std::string& name, Answer answer) {
  call("kv/range", Value::map({{"key", key(name)}}),
       [answer = std::move(answer)](const Result<Value>& range) { answer(range.map(value_in)); });
}

std::string Etcd::encode(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  const int size =
      EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), bytes_of(bytes), static_cast<int>(bytes.size()));
  text.resize(static_cast<size_t>(size));
  return text;
}

Value Etcd::value_in(const Value& range) {
  const std::vector<Value>& entries = items_at(range, "kvs");
  if (entries.empty()) return {};
  const std::string& text = text_at(entries.front(), "value");
  std::string bytes(text.size(), '\0');
  const int size =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()), bytes_of(text), static_cast<int>(text.size()));
  bytes.resize(static_cast<size_t>(std::max<long>(0, size - std::ranges::count(text, '='))));
  return bytes;
}

}  // namespace weir::controller
