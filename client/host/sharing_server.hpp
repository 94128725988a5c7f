// Lets other processes use a hosted stack as they would a daemon's. It answers only the calls that reach the data path,
// so nobody can change or unmount the stack, and unlike a daemon's server it takes no signal.
#pragma once

#include <mutex>
#include <thread>

#include "runtime/control/dispatcher.hpp"

namespace weir::native {

class SharingServer {
 public:
  /// Listens in the runtime's `directory`, and holds `runtime_mutex` whenever it calls the runtime.
  static Result<std::unique_ptr<SharingServer>> start(Runtime& runtime, std::mutex& runtime_mutex,
                                                      const std::filesystem::path& directory);
  /// Only in the process that started it, and without `runtime_mutex`.
  ~SharingServer();

  /// With the child's copy of the socket open, a host that was killed would seem to be only slow.
  void after_fork_in_child() { listener_ = Descriptor{}; }

 private:
  struct Client {
    Descriptor socket;
    Peer peer;
    std::string line{};
  };

  SharingServer(Runtime& runtime, std::mutex& runtime_mutex, std::filesystem::path socket_path);
  /// False once the server is to stop.
  bool serve_once();
  void accept();
  /// False if the client is to be dropped.
  bool hear(Client& client);
  control::Answer answer(const Client& client);

  control::Dispatcher dispatcher_;
  std::mutex& runtime_mutex_;
  std::filesystem::path socket_path_;
  Descriptor listener_;
  Descriptor stop_event_;
  std::vector<Client> clients_;
  std::thread thread_;
};

}  // namespace weir::native
