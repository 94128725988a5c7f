#include "client/host/sharing_server.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/threads.hpp"
#include "base/unix_socket.hpp"
#include "runtime/control/connection.hpp"

namespace weir::native {
namespace {

constexpr std::array<std::string_view, 4> served_methods{"open_queue", "open_queue_pipe", "open_segment", "open_stack"};
constexpr size_t longest_line = (64_KiB).count;
/// After running out of descriptors or memory, when trying again at once would spin.
constexpr Duration shortage_pause = 10ms;

}  // namespace

SharingServer::SharingServer(Runtime& runtime, std::mutex& runtime_mutex, std::filesystem::path socket_path)
    : dispatcher_{runtime, {}, {}}, runtime_mutex_{runtime_mutex}, socket_path_{std::move(socket_path)} {}

Result<std::unique_ptr<SharingServer>> SharingServer::start(Runtime& runtime, std::mutex& runtime_mutex,
                                                            const std::filesystem::path& directory) {
  std::unique_ptr<SharingServer> server{new SharingServer{runtime, runtime_mutex, directory / socket_name}};
  server->stop_event_ = Descriptor{::eventfd(0, EFD_CLOEXEC)};
  if (!server->stop_event_) return system_failure("cannot make an eventfd");
  server->listener_ = WEIR_TRY(listen_at(server->socket_path_));
  server->thread_ = start_thread("weir-share", [&self = *server] {
    for (bool goes_on = true; goes_on;) {
      try {
        goes_on = self.serve_once();
      } catch (const std::exception&) {
        self.clients_.clear();
        std::this_thread::sleep_for(shortage_pause);
      }
    }
  });
  return server;
}

SharingServer::~SharingServer() {
  ::unlink(socket_path_.c_str());
  if (!thread_.joinable()) return;
  ::eventfd_write(stop_event_.get(), 1);
  thread_.join();
  // Children may have copies of these sockets, so closing them would leave their callers waiting.
  for (const Client& client : clients_) ::shutdown(client.socket.get(), SHUT_RDWR);
}

bool SharingServer::serve_once() {
  std::vector<pollfd> watched{{stop_event_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
  const size_t first_client = watched.size();
  for (const Client& client : clients_) watched.push_back({client.socket.get(), POLLIN, 0});
  if (::poll(watched.data(), watched.size(), -1) < 0) std::this_thread::sleep_for(shortage_pause);
  if (watched[0].revents != 0) return false;
  for (size_t index = clients_.size(); index-- > 0;) {
    if (watched[first_client + index].revents == 0 || hear(clients_[index])) continue;
    std::swap(clients_[index], clients_.back());
    clients_.pop_back();
  }
  if (watched[1].revents != 0) accept();
  return true;
}

void SharingServer::accept() {
  Descriptor socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
  if (!socket) {
    std::this_thread::sleep_for(shortage_pause);
  } else if (Result<Peer> peer = control::peer_of(socket.get())) {
    clients_.push_back({std::move(socket), std::move(*peer)});
  }
}

/// libweir sends one line and waits for the answer, which is small enough for one send.
bool SharingServer::hear(Client& client) {
  std::array<char, 4096> block;
  const ssize_t count = ::recv(client.socket.get(), block.data(), block.size(), 0);
  if (count <= 0) return count < 0 && errno == EAGAIN;
  client.line.append(block.data(), static_cast<size_t>(count));
  if (!client.line.ends_with('\n')) return client.line.size() < longest_line;
  const control::Answer answered = answer(client);
  client.line.clear();
  const int passed = answered.passed.get();
  return !answered.line.empty() && send_with_descriptors(client.socket.get(), answered.line,
                                                         {&passed, passed >= 0 ? 1U : 0U}) == std::ssize(answered.line);
}

control::Answer SharingServer::answer(const Client& client) {
  const Value request = parse_json(client.line).value_or(Value{});
  if (std::ranges::count(served_methods, text_at(request, "method")) == 0) {
    return {control::error_response(control::id_of_request(request), control::ErrorCode::unknown_method,
                                    "a hosted stack has no control API") +
            '\n'};
  }
  const std::lock_guard lock{runtime_mutex_};
  return dispatcher_.answer(client.line, client.peer, {.socket = client.socket.get()});
}

}  // namespace weir::native
