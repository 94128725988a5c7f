// A blocking client of the control API.
#pragma once

#include <filesystem>
#include <weir/units.hpp>
#include <weir/value.hpp>

#include "runtime/base/descriptor.hpp"

namespace weir::control {

class Client {
 public:
  /// The fault is `not_found` if no runtime serves `directory`. Each call may take up to `timeout`.
  static Result<Client> connect(const std::filesystem::path& directory, Duration timeout = 10s);

  /// To any server of JSON-RPC lines, such as a controller.
  static Result<Client> connect_socket(const std::filesystem::path& socket, Duration timeout);

  /// To a runtime whose directory has been removed.
  static Result<Client> connect_abstract(std::string_view name, Duration timeout = 10s);

  /// The result, or the server's error with its fault and position.
  Result<Value> call(std::string_view method, Value params = {});
  /// The descriptor that came with the last answer, if one did.
  Descriptor take_passed() { return std::move(passed_); }
  [[nodiscard]] bool has_hung_up() const;

 private:
  Client(Descriptor socket, Duration timeout) : socket_{std::move(socket)}, timeout_{timeout} {}

  Result<> send(std::string_view bytes, Instant deadline);
  Result<std::string> receive_line(Instant deadline);
  Result<> await(short event, Instant deadline);

  Descriptor socket_;
  Duration timeout_;
  std::string received_;
  Descriptor passed_;
  uint64_t last_id_ = 0;
};

/// One call of the daemon that find_runtime_directory leads to.
Result<Value> call_daemon(std::string_view method, Value params = {});

}  // namespace weir::control
