// One client of the server. It never blocks: `step` returns what to wait for.
#pragma once

#include "runtime/control/dispatcher.hpp"

namespace weir::control {

/// Who connected `socket`, as the kernel recorded it then.
Result<Peer> peer_of(int socket);

/// Nothing more is read while an answer is unsent, so a client that does not read holds one line and one answer.
class Connection {
 public:
  enum class Next : uint8_t { go_on, await_input, await_room, await_stack, close };

  /// The caller owns `socket`, which does not block.
  Connection(int socket, Peer peer, const Dispatcher& dispatcher)
      : socket_{socket}, peer_{std::move(peer)}, dispatcher_{dispatcher} {}

  /// Does one read, or answers one line, so that clients take turns.
  Next step();
  /// The memory that the unread lines and the unsent answer take.
  [[nodiscard]] size_t held_bytes() const { return input_.capacity() + answer_.line.capacity(); }
  /// Discards a line that has partly arrived, and answers it with an error. False if there is no such line.
  bool drop_partial_line();
  [[nodiscard]] const Peer& peer() const { return peer_; }

 private:
  Next receive();
  Next send();
  void answer_line(size_t end);

  int socket_;
  Peer peer_;
  const Dispatcher& dispatcher_;
  std::string input_;
  size_t line_start_ = 0;
  size_t searched_ = 0;  ///< No newline lies between the line's start and here.
  bool skips_line_ = false;
  bool input_ended_ = false;
  /// A line or an answer was so large that the memory which it took should go back to the system.
  bool should_trim_heap_ = false;
  std::optional<Instant> deferred_since_;
  Answer answer_;
  size_t sent_ = 0;
};

}  // namespace weir::control
