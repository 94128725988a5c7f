// A blocking client of the control API.
#pragma once

#include <filesystem>
#include <weir/units.hpp>
#include <weir/value.hpp>

#include "base/descriptor.hpp"

namespace weir::control {

/// WEIR_TIMEOUT, but at least 2 s; 10 s without it.
Duration default_timeout();

class Client {
 public:
  /// The fault is `not_found` if no runtime serves `directory`. A call fails after `timeout`, unless the runtime
  /// shows meanwhile that it is starting, changing or stopping a stack, which has deadlines of its own.
  static Result<Client> connect(const std::filesystem::path& directory, Duration timeout = default_timeout());

  /// Connects to any server of JSON-RPC lines, such as a controller. `server` is its name in errors.
  static Result<Client> connect_socket(const std::filesystem::path& socket, Duration timeout, const char* server);

  /// Connects to a runtime whose directory has been removed.
  static Result<Client> connect_abstract(std::string_view name, Duration timeout = default_timeout());

  /// The result, or the server's error with its fault and position.
  Result<Value> call(std::string_view method, const Value& params = {});
  /// The descriptor that came with the last answer, if one did.
  Descriptor take_passed() { return std::move(passed_); }
  [[nodiscard]] bool has_hung_up() const;

 private:
  Client(Descriptor socket, Duration timeout) : socket_{std::move(socket)}, timeout_{timeout} {}

  Result<> send(std::string_view bytes);
  Result<std::string> receive_line();
  Result<> await(short event);
  [[nodiscard]] bool is_in_transition(Duration timeout) const;

  Descriptor socket_;
  Duration timeout_;
  Instant deadline_{};
  std::string server_ = "the daemon";
  /// The socket on which to ask why a runtime is slow to answer. Empty if the server is not to be asked.
  std::filesystem::path path_;
  std::string received_;
  Descriptor passed_;
  uint64_t last_id_ = 0;
};

/// Makes one call to the daemon in find_runtime_directory().
Result<Value> call_daemon(std::string_view method, const Value& params = {});

}  // namespace weir::control
