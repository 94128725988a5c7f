// JSON-RPC 2.0: from a line of text to its answer. It knows nothing of sockets.
#pragma once

#include "runtime/control/methods.hpp"

namespace weir::control {

/// How much one line may ask of the server's only thread.
struct RequestLimits {
  size_t line_bytes;
  size_t batch_calls;
};

struct Answer {
  std::string line{};  ///< With its newline. Empty if there is nothing to say.
  Descriptor passed{};
  /// Nothing was done, since a stack is starting or changing. The caller must submit the line again later.
  bool is_deferred = false;
};

/// Where a line came from, and how long ago.
struct LineSource {
  /// The connection, or -1.
  int socket = -1;
  /// How long the line has been deferred.
  Duration waited{};
};

class Dispatcher {
 public:
  /// If `token` is empty, no caller can show it.
  Dispatcher(Runtime& runtime, std::string token, Log log, std::optional<uint32_t> admin_group = {});

  [[nodiscard]] Answer answer(std::string_view line, const Peer& peer, const LineSource& source = {}) const;
  [[nodiscard]] Answer refuse_long_line(const Peer& peer) const;
  [[nodiscard]] static Answer refuse_for_memory();
  [[nodiscard]] RequestLimits limits_of(const Peer& peer) const;
  /// Call this once all the peer's lines are answered.
  void compact_stacks(const Peer& peer) const;

 private:
  /// The calls of one line, and their edits.
  class Exchange;

  [[nodiscard]] bool is_owner(const Peer& peer) const;
  /// `passed` is null where no descriptor can go with the answer.
  [[nodiscard]] Result<Value> call(const Method& method, Value params, Peer peer, Transaction& edits, int socket,
                                   Descriptor* passed, std::string& written) const;

  Runtime& runtime_;
  std::string token_;
  Log log_;
  uint32_t owner_;
  std::optional<uint32_t> admin_group_;
};

}  // namespace weir::control
