// The live controller: its policy file, its nodes, its place in an election, and the socket that `weir status` asks.
#pragma once

#include "controller/cluster/election.hpp"
#include "controller/cluster/nodes.hpp"

namespace weir::controller {

inline constexpr const char* controller_socket_name = "controller.sock";

struct ServiceOptions {
  std::string file;
  std::vector<std::string> local_nodes{};
  std::optional<std::string> listen{};
  /// The address that daemons find in etcd, if it differs from `listen`.
  std::optional<std::string> advertise{};
  std::optional<std::string> certificates{};
  EtcdOptions etcd{};
  /// The directory for the socket that `weir status` uses.
  std::optional<std::filesystem::path> directory{};
  Nodes::Log log = [](const std::string& /*message*/) {};
};

class Service {
 public:
  /// `policies`, if given, are those of the file, read earlier.
  static Result<std::unique_ptr<Service>> create(ServiceOptions options, std::optional<Policies> policies = {});
  ~Service();

  [[nodiscard]] Loop& loop() { return loop_; }
  /// The address that daemons can dial.
  [[nodiscard]] const std::optional<HostPort>& address() const { return address_; }

  // Call these in the loop's thread.
  [[nodiscard]] Value status();
  /// Whether the nodes enforce their first overlays, or have refused them.
  [[nodiscard]] bool is_settled() const { return controller_ && controller_->is_settled(); }
  /// A file that is not valid changes nothing.
  void reload(const std::function<void(Result<>)>& done);
  /// Returns the stacks to their own settings, or leaves them to a standby, and stops the loop.
  void stop();

 private:
  explicit Service(ServiceOptions options) : options_{std::move(options)}, nodes_{loop_, options_.log} {}

  Result<> start(std::optional<Policies> policies);
  Result<> join_election(const std::string& text);
  void open_socket();
  void answer(const std::shared_ptr<Connection>& connection, std::string_view line, bool is_trusted);
  Result<Policies> read(const std::string& text, const std::string& file);
  void adopt(Policies policies);
  void lead(uint64_t term);

  ServiceOptions options_;
  Loop loop_;
  Nodes nodes_;
  std::string owner_;
  Policies policies_;
  std::optional<HostPort> address_;
  std::optional<Controller> controller_;
  std::optional<Election> election_;
  std::filesystem::path socket_path_;
  /// The connections to that socket, oldest first.
  std::deque<std::weak_ptr<Connection>> callers_;
  bool is_stopping_ = false;
};

/// Measures the shares that say `calibrate` and are not in `earlier`, and then admits the policies.
Result<> calibrate_shares(Policies& policies, const Policies& earlier, const Nodes::Log& log);

}  // namespace weir::controller
