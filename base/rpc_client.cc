#include "base/rpc_client.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <weir/options.hpp>
#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/json.hpp"
#include "base/json_rpc.hpp"
#include "base/unix_socket.hpp"

namespace weir::control {
namespace {

constexpr size_t max_answer_bytes = size_t{256} << 20U;

std::string text_at(const Value& map, std::string_view key) {
  const Value* entry = map.find(key);
  return entry == nullptr ? "" : entry->text;
}

uint32_t number_at(const Value& map, std::string_view key) {
  Warnings none;
  return Codec<uint32_t>::read(text_at(map, key), none).value_or(0);
}

Failure failure_in(const Value& reported) {
  Error error{text_at(reported, "message")};
  for (const auto& [fault, code] : fault_codes) {
    if (text_at(reported, "code") == std::to_string(static_cast<int>(code))) error.fault = fault;
  }
  if (const Value* data = reported.find("data"); data != nullptr && data->find("cause") != nullptr) {
    error.message = text_at(*data, "cause");
    error.where = {number_at(*data, "line"), number_at(*data, "column")};
    error.file = text_at(*data, "file");
  }
  return Failure{std::move(error)};
}

}  // namespace

Duration default_timeout() {
  const char* text = std::getenv("WEIR_TIMEOUT");
  return std::clamp<Duration>(text != nullptr ? parse_duration(text).value_or(10s) : 10s, 2s, 24h * 365);
}

Result<Client> Client::connect(const std::filesystem::path& directory, Duration timeout) {
  Result<Descriptor> socket = connect_to(directory / socket_name, timeout);
  if (socket) {
    Client client{std::move(*socket), timeout};
    client.path_ = directory / socket_name;
    return client;
  }
  if (socket.error().fault != Fault::not_found) return Failure{socket.error()};
  return fail(fmt::format("no daemon at {}; start one with `weir daemon`", printable(directory.native())),
              Fault::not_found);
}

Result<Client> Client::connect_socket(const std::filesystem::path& socket, Duration timeout, const char* server) {
  Client client{WEIR_TRY(connect_to(socket, timeout)), timeout};
  client.server_ = server;
  return client;
}

Result<Client> Client::connect_abstract(std::string_view name, Duration timeout) {
  return Client{WEIR_TRY(weir::connect_abstract(name)), timeout};
}

Result<Value> Client::call(std::string_view method, Value params) {
  deadline_ = std::chrono::steady_clock::now() + timeout_;
  const Value id = ++last_id_;
  Value request = Value::map({{"jsonrpc", "2.0"}, {"id", id}, {"method", method}});
  if (!params.is_null()) request.add("params", std::move(params));
  WEIR_TRY(send(to_json(request) + '\n'));
  while (true) {
    Result<Value> answer = parse_json(WEIR_TRY(receive_line()));
    const Value* answered = answer ? answer->find("id") : nullptr;
    // The late answer to a call that timed out.
    if (answered != nullptr && !answered->is_null() && *answered != id) continue;
    if (answered != nullptr && answer->find("error") != nullptr) return failure_in(*answer->find("error"));
    if (answered == nullptr || answer->find("result") == nullptr)
      return fail(fmt::format("{}'s answer is not JSON-RPC", server_));
    Value result = std::move(*answer->find("result"));
    result.key.clear();
    return result;
  }
}

bool Client::has_hung_up() const {
  pollfd watched{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
  return ::poll(&watched, 1, 0) > 0;
}

Result<> Client::send(std::string_view bytes) {
  while (!bytes.empty()) {
    WEIR_TRY(await(POLLOUT));
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
      return system_failure(fmt::format("cannot write to {}", server_));
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return {};
}

Result<std::string> Client::receive_line() {
  size_t searched = 0;
  while (received_.find('\n', searched) == std::string::npos) {
    searched = received_.size();
    if (searched > max_answer_bytes)
      return fail(fmt::format("{}'s answer is over {}", server_, to_text(Bytes{max_answer_bytes})));
    WEIR_TRY(await(POLLIN));
    std::array<char, 32768> block;
    iovec room{block.data(), block.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{nullptr, 0, &room, 1, control.data(), control.size(), 0};
    const ssize_t count = ::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
    if (const cmsghdr* header = count > 0 ? CMSG_FIRSTHDR(&message) : nullptr) {
      passed_ = Descriptor{*reinterpret_cast<const int*>(CMSG_DATA(header))};
    }
    if (count == 0) return fail(fmt::format("{} closed the connection before it answered", server_));
    if (count < 0 && errno != EAGAIN && errno != EINTR)
      return system_failure(fmt::format("cannot read from {}", server_));
    if (count > 0) received_.append(block.data(), static_cast<size_t>(count));
  }
  std::string line = received_.substr(0, received_.find('\n', searched));
  received_.erase(0, line.size() + 1);
  return line;
}

/// Asks on a connection of its own.
bool Client::is_in_transition(Duration timeout) const {
  Result<Client> other = connect_socket(path_, timeout, "");
  const Value listed = other ? other->call("list").value_or(Value{}) : Value{};
  const auto is_under_way = [](const Value& stack) {
    const std::string& state = field_of(stack, "state").text;
    return state == "starting" || state == "changing" || (state == "stopping" && stack.find("cause") == nullptr);
  };
  return std::ranges::any_of(field_of(listed, "stacks").items, is_under_way) ||
         std::ranges::any_of(field_of(listed, "unavailable").items, is_under_way);
}

Result<> Client::await(short event) {
  const auto left = [this] { return deadline_ - std::chrono::steady_clock::now(); };
  for (bool may_ask = !path_.empty();;) {
    const auto time = std::chrono::ceil<std::chrono::milliseconds>(left() - (may_ask ? timeout_ / 2 : 0s));
    pollfd watched{.fd = socket_.get(), .events = event, .revents = 0};
    // It looks once even when the time is up, because this process may be the one that was stopped.
    const int ready = ::poll(&watched, 1, static_cast<int>(std::clamp<int64_t>(time.count(), 0, INT32_MAX)));
    if (ready > 0) return {};
    if (ready < 0 && errno != EINTR) return system_failure(fmt::format("cannot wait for {}", server_));
    if (ready < 0) continue;
    if (!may_ask) return fail(fmt::format("{} did not answer within {}; is it stopped?", server_, to_text(timeout_)));
    may_ask = is_in_transition(timeout_ / 2);
    if (may_ask) deadline_ = std::chrono::steady_clock::now() + timeout_;
  }
}

Result<Value> call_daemon(std::string_view method, Value params) {
  const std::filesystem::path directory = WEIR_TRY(find_runtime_directory());
  Client client = WEIR_TRY(Client::connect(directory));
  return client.call(method, std::move(params));
}

}  // namespace weir::control
