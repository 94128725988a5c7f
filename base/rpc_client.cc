#include "base/rpc_client.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <weir/quantity.hpp>

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/unix_socket.hpp"

namespace weir::control {
namespace {

constexpr size_t max_answer_bytes = size_t{256} << 20U;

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
  return fail(Fault::not_found, "no daemon at {}; start one with `weir daemon`", printable(directory.native()));
}

Result<Client> Client::connect_socket(const std::filesystem::path& socket, Duration timeout, const char* server) {
  Client client{WEIR_TRY(connect_to(socket, timeout)), timeout};
  client.server_ = server;
  return client;
}

Result<Client> Client::connect_abstract(std::string_view name, Duration timeout) {
  return Client{WEIR_TRY(weir::connect_abstract(name)), timeout};
}

Result<Value> Client::call(std::string_view method, const Value& params) {
  deadline_ = std::chrono::steady_clock::now() + timeout_;
  const std::string id = std::to_string(++last_id_);
  WEIR_TRY(send(request_line(method, params, id)));
  while (true) {
    Value response = parse_json(WEIR_TRY(receive_line())).value_or(Value{});
    // Skips the late answer to a call that timed out.
    const Value& answered = field_of(response, "id");
    if (answered.is_null() || answered.text == id) return result_in_response(std::move(response), server_);
  }
}

bool Client::has_hung_up() const { return has_stopped_sending(socket_.get()); }

Result<> Client::send(std::string_view bytes) {
  while (!bytes.empty()) {
    WEIR_TRY(await(POLLOUT));
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return system_failure("cannot write to {}", server_);
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return {};
}

Result<std::string> Client::receive_line() {
  size_t searched = 0;
  while (received_.find('\n', searched) == std::string::npos) {
    searched = received_.size();
    if (searched > max_answer_bytes) return fail("{}'s answer is over {}", server_, to_text(Bytes{max_answer_bytes}));
    WEIR_TRY(await(POLLIN));
    std::array<char, 32768> block;
    iovec room{block.data(), block.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{nullptr, 0, &room, 1, control.data(), control.size(), 0};
    const ssize_t count = ::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
    if (const cmsghdr* header = count > 0 ? CMSG_FIRSTHDR(&message) : nullptr) {
      passed_ = Descriptor{*reinterpret_cast<const int*>(CMSG_DATA(header))};
    }
    if (count == 0) return fail("{} closed the connection before it answered", server_);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return system_failure("cannot read from {}", server_);
    if (count > 0) received_.append(block.data(), static_cast<size_t>(count));
  }
  std::string line = received_.substr(0, received_.find('\n', searched));
  received_.erase(0, line.size() + 1);
  return line;
}

/// Asks on a second connection, since the first is waiting for its answer.
bool Client::is_in_transition(Duration timeout) const {
  Result<Client> other = connect_socket(path_, timeout, "");
  const Value listed = other ? other->call("list").value_or(Value{}) : Value{};
  const auto is_under_way = [](const Value& stack) {
    const std::string& state = text_at(stack, "state");
    return state == "starting" || state == "changing" || (state == "stopping" && stack.find("cause") == nullptr);
  };
  return std::ranges::any_of(items_at(listed, "stacks"), is_under_way) ||
         std::ranges::any_of(items_at(listed, "unavailable"), is_under_way);
}

Result<> Client::await(short event) {
  const auto left = [this] { return deadline_ - std::chrono::steady_clock::now(); };
  for (bool may_ask = !path_.empty();;) {
    const auto time = std::chrono::ceil<std::chrono::milliseconds>(left() - (may_ask ? timeout_ / 2 : 0s));
    pollfd watched{.fd = socket_.get(), .events = event, .revents = 0};
    // Polls once even after the deadline, because it may have been this process that was stopped.
    const int ready = ::poll(&watched, 1, static_cast<int>(std::clamp<int64_t>(time.count(), 0, INT32_MAX)));
    if (ready > 0) return {};
    if (ready < 0 && errno != EINTR) return system_failure("cannot wait for {}", server_);
    if (ready < 0) continue;
    if (!may_ask) return fail("{} did not answer within {}; is it stopped?", server_, to_text(timeout_));
    may_ask = is_in_transition(timeout_ / 2);
    if (may_ask) deadline_ = std::chrono::steady_clock::now() + timeout_;
  }
}

Result<Value> call_daemon(std::string_view method, const Value& params) {
  const std::filesystem::path directory = WEIR_TRY(find_runtime_directory());
  Client client = WEIR_TRY(Client::connect(directory));
  return client.call(method, params);
}

}  // namespace weir::control
