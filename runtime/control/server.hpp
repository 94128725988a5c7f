// Serves the control API on a runtime's socket, from one thread at a time.
#pragma once

#include "runtime/control/dispatcher.hpp"

namespace weir::control {

class Mailbox;

struct ServerOptions {
  /// Holds `weir.sock`. The caller owns the directory, so a socket that is there already is stale.
  std::filesystem::path directory;
  /// A caller that shows this token gets Peer::has_token.
  std::string token{};
  /// Also listens at this name in the abstract namespace, which outlives the directory. Without the leading NUL.
  std::string abstract_name{};
  Log log{};
  /// Its members may do all that the runtime's user may.
  std::optional<uint32_t> admin_group{};
  /// Is called once, when every stack has either started or failed.
  std::function<void()> on_started{};
  /// Whether `run` stops the runtime before it returns, and answers calls meanwhile.
  bool stops_runtime = false;
};

class Server {
 public:
  /// From now on clients can connect, and wait for `run`. Until then the server holds nothing but descriptors that
  /// close on exec, so it may be made before a fork and run after it.
  static Result<std::unique_ptr<Server>> create(Runtime& runtime, ServerOptions options);
  /// Removes the socket.
  ~Server();

  /// Serves until `stop`, SIGTERM or SIGINT, and is the only caller of the runtime meanwhile. It unblocks the two
  /// signals while it runs. Block them beforehand, so that an early or late signal cannot cut the cleanup short.
  Result<> run();
  /// May be called from any thread or signal handler, before or during `run`.
  void stop();
  /// One line of the control API, with the rights of the runtime's user, from any thread but the one in `run`.
  /// It waits until `run` answers. The answer ends in a newline, and is empty for a notification or once `run` has
  /// ended.
  std::string call(const std::string& line);

 private:
  Server(Runtime& runtime, ServerOptions options);

  Runtime& runtime_;
  ServerOptions options_;
  Dispatcher dispatcher_;
  std::unique_ptr<Mailbox> mailbox_;
  std::filesystem::path socket_path_;
  std::vector<Descriptor> listeners_;
  Descriptor stop_event_;
};

}  // namespace weir::control
