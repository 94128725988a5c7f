#include "runtime/control/connection.hpp"

#include <malloc.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>

#include "base/unix_socket.hpp"

namespace weir::control {
namespace {

constexpr size_t large_bytes = size_t{512} << 10U;

}  // namespace

Result<Peer> peer_of(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return system_failure("cannot tell who connected");
  }
  Peer peer{.user = credentials.uid, .group = credentials.gid, .pid = static_cast<uint32_t>(credentials.pid)};
  // With too little room, the kernel says how much it needs. A kernel without the option leaves the list empty.
  size = 0;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size) != 0 && errno == ERANGE) {
    peer.other_groups.resize(size / sizeof(gid_t));
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, peer.other_groups.data(), &size) != 0) {
      return system_failure("cannot tell the groups of who connected");
    }
  }
  sockaddr_un address{};
  size = sizeof address;
  peer.needs_token = ::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
                     size > offsetof(sockaddr_un, sun_path) && address.sun_path[0] == '\0';
  return peer;
}

Connection::Next Connection::step() {
  if (!answer_.line.empty()) return send();
  if (const size_t end = input_.find('\n', searched_); end != std::string::npos) {
    answer_line(end);
    // A notification is carried out even after its sender has left, but a client that hung up is kept for only 10 s.
    if (deferred_since_) {
      const bool is_abandoned = std::chrono::steady_clock::now() - *deferred_since_ > 10s && has_hung_up(socket_);
      return is_abandoned ? Next::close : Next::await_stack;
    }
    return answer_.line.empty() ? Next::go_on : send();
  }
  input_.erase(0, std::exchange(line_start_, 0));
  if (!skips_line_ && input_.size() > dispatcher_.limits_of(peer_).line_bytes) {
    answer_ = dispatcher_.refuse_long_line(peer_);
    skips_line_ = true;
  }
  if (skips_line_ || input_.empty()) std::string{}.swap(input_);
  if (input_.empty()) dispatcher_.compact_stacks(peer_);
  if (input_.empty() && std::exchange(should_trim_heap_, false)) ::malloc_trim(0);
  searched_ = input_.size();
  if (!answer_.line.empty()) return send();
  return input_ended_ ? Next::close : receive();
}

void Connection::answer_line(size_t end) {
  const std::string_view line = std::string_view{input_}.substr(line_start_, end - line_start_);
  if (!std::exchange(skips_line_, false)) {
    const Instant now = std::chrono::steady_clock::now();
    const bool is_too_long = line.size() > dispatcher_.limits_of(peer_).line_bytes;
    answer_ = is_too_long ? dispatcher_.refuse_long_line(peer_)
                          : dispatcher_.answer(line, peer_, {socket_, now - deferred_since_.value_or(now)});
    should_trim_heap_ = should_trim_heap_ || std::max(line.size(), answer_.line.size()) > large_bytes;
    deferred_since_ = answer_.is_deferred ? std::optional{deferred_since_.value_or(now)} : std::nullopt;
  }
  if (!deferred_since_) line_start_ = searched_ = end + 1;
}

bool Connection::drop_partial_line() {
  if (!answer_.line.empty() || line_start_ == input_.size() || input_.find('\n', searched_) != std::string::npos)
    return false;
  std::string{}.swap(input_);
  line_start_ = searched_ = 0;
  if (!std::exchange(skips_line_, true)) answer_ = Dispatcher::refuse_for_memory();
  should_trim_heap_ = true;
  return true;
}

Connection::Next Connection::receive() {
  std::array<char, 32768> block;
  const ssize_t count = ::recv(socket_, block.data(), block.size(), 0);
  if (count < 0) return errno == EAGAIN || errno == EINTR ? Next::await_input : Next::close;
  input_.append(block.data(), static_cast<size_t>(count));
  if (count == 0) {
    // The last line may lack its newline.
    input_ += '\n';
    input_ended_ = true;
  }
  return Next::go_on;
}

Connection::Next Connection::send() {
  const int passed = answer_.passed.get();
  const std::string_view rest = std::string_view{answer_.line}.substr(sent_);
  const ssize_t count = send_with_descriptors(socket_, rest, {&passed, answer_.passed ? 1U : 0U});
  if (count < 0) return errno == EAGAIN || errno == EINTR ? Next::await_room : Next::close;
  answer_.passed = {};
  sent_ += static_cast<size_t>(count);
  if (sent_ < answer_.line.size()) return Next::await_room;
  std::string{}.swap(answer_.line);
  sent_ = 0;
  return Next::go_on;
}

}  // namespace weir::control
