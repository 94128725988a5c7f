// Connects a controller to runtimes: those that dial it, and local ones that it reaches by their directories.
#pragma once

#include "controller/cluster/loop.hpp"
#include "controller/engine/controller.hpp"

namespace weir::controller {

class Nodes {
 public:
  using Log = std::function<void(const std::string& message)>;

  Nodes(Loop& loop, Log log) : loop_{loop}, log_{std::move(log)} {}

  /// `controller` is null while this process does not lead; nodes are then refused. Nothing is sent unless `may_act`.
  void serve(
      Controller* controller, std::function<bool()> may_act = [] { return true; });
  /// Keeps trying while no runtime is there.
  void add_local(const std::filesystem::path& directory);
  Result<HostPort> listen(const HostPort& address, const std::optional<Tls>& tls);
  /// Lets the controller do what is due, and sets a timer for its next step.
  void advance();

 private:
  void connect_local(const std::filesystem::path& directory, bool has_reported);
  void accept_latest(const std::optional<Tls>& tls);
  void accept_hello(const std::shared_ptr<Connection>& connection, std::string_view line);
  void attach(const std::shared_ptr<Connection>& connection, const std::string& identity, const std::string& name,
              const std::function<void()>& on_lost);
  void report_problem(const std::string& message);

  struct Attached {
    std::shared_ptr<Connection> connection;
    std::function<void()> on_lost;
  };

  Loop& loop_;
  Log log_;
  Controller* controller_ = nullptr;
  std::function<bool()> may_act_;
  std::deque<Descriptor> pending_sockets_;
  std::map<std::string, Attached> attached_;
  Instant alarm_at_ = Instant::max();
  Instant reported_at_{};
};

}  // namespace weir::controller
