// The methods of the control API. To add one, write its function and give it a row in the table of its file.
#pragma once

#include <functional>
#include <span>

#include "runtime/mount/runtime.hpp"

namespace weir {
class Transaction;
}

namespace weir::control {

/// Takes a line of printable text for the operator.
using Log = std::function<void(const std::string& line)>;

struct Call {
  Runtime& runtime;
  const Log& log;
  const Peer& peer;
  /// The edits take effect after the call, or after its batch.
  Transaction& edits;
  /// A map, or null. The `token` has been removed from it.
  const Value& params;
  /// The caller's connection, or -1.
  int socket = -1;
  /// Goes to the caller with the first byte of the answer.
  Descriptor passed{};
  /// A result that is too large to build as a tree is written here, as JSON, and the method returns null.
  std::string written{};
};

enum class Access : uint8_t {
  anyone,  ///< The runtime itself shows each peer only what it may use.
  client,  ///< As `anyone`, but a server that has a token asks other users for it.
  owner,   ///< The runtime's user, root and its admin group.
  editor,  ///< As `owner`, and all that it changes goes through Call::edits.
};

struct Method {
  std::string_view name;
  Access access;
  Result<Value> (*answer)(Call& call);
};

/// In order of name.
std::span<const Method> methods();

}  // namespace weir::control
