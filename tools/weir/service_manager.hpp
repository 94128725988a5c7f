// Talks to the service manager, such as systemd, that started this process.
#pragma once

#include <sys/types.h>

#include <memory>
#include <weir/result.hpp>

#include "base/descriptor.hpp"

namespace weir::cli {

/// A service manager takes `weir run` for the service's main process. When the command runs as a child, this makes
/// socket activation, the watchdog and sd_notify work for the command all the same.
class ServiceManagerLink {
 public:
  /// Call this before the fork.
  static Result<ServiceManagerLink> create();

  /// In the child: changes the variables that name the main process, or the manager's socket.
  void prepare_command() const;
  /// In the parent: closes the sockets that were meant for the command.
  void close_activated_sockets() const;

  /// Readable when there is a notification; negative if no manager asks for any.
  [[nodiscard]] int descriptor() const { return socket_.get(); }
  /// Forwards the notifications that have come, as this process's own.
  void relay(pid_t command) const;

 private:
  struct RemoveFile {
    void operator()(const std::string* path) const;
  };

  bool bind_to_file();
  bool bind_to_abstract_name();
  [[nodiscard]] bool names_main_process(const char* variable) const;

  pid_t main_process_ = ::getpid();
  Descriptor socket_;
  std::string socket_name_;
  std::unique_ptr<const std::string, RemoveFile> file_;
};

/// Tells the service manager that started this process, if one did, that it now serves. See sd_notify(3).
void announce_readiness();

}  // namespace weir::cli
