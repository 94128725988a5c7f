// A daemon's link to its controller. The daemon dials, says hello, and then answers the controller's calls.
#pragma once

#include <thread>

#include "controller/cluster/backoff.hpp"
#include "controller/cluster/etcd.hpp"

namespace weir::controller {

inline constexpr unsigned link_version = 1;

/// The first line of a link. `instance` is the same for all connections of one daemon.
std::string hello_line(const std::string& name, const std::string& instance);

class Uplink {
 public:
  struct Options {
    /// The controller's address, or else where to look it up.
    std::optional<std::string> controller;
    EtcdOptions etcd;
    std::optional<std::string> certificates;
    std::string name;
    /// Answers one line of the control API. It is called in the link's thread.
    std::function<std::string(std::string line)> call;
    std::function<void(const std::string& message)> log;
  };

  /// Keeps dialling, from a thread of its own, until it is destroyed.
  static Result<std::unique_ptr<Uplink>> start(Options options);
  ~Uplink();

 private:
  explicit Uplink(Options options) : options_{std::move(options)} {}

  void find_controller();
  void dial(const HostPort& address);
  void answer(std::string_view line);
  void check_deadline(uint64_t attempt);
  void reconnect_later(const std::string& reason);

  Options options_;
  Loop loop_;
  std::optional<HostPort> address_;
  std::optional<Etcd> etcd_;
  std::optional<Tls> tls_;
  std::string instance_;
  std::shared_ptr<Connection> connection_;
  std::string peer_;
  std::string last_failure_;
  uint64_t attempt_ = 0;
  Instant deadline_{};
  /// When the controller first called on this connection.
  std::optional<Instant> connected_at_;
  Backoff backoff_;
  std::thread thread_;
};

}  // namespace weir::controller
