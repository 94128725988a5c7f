// Carries calls from other threads of the process to the server's.
#pragma once

#include <deque>
#include <future>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/control/dispatcher.hpp"

namespace weir::control {

class Mailbox {
 public:
  struct PendingCall {
    std::string line;
    Duration waited;
    std::promise<Answer> answer;
  };

  Mailbox();

  /// Waits for the answer, which is empty once the mailbox is closed.
  std::string call(const std::string& line);

  // For the server.
  /// Readable while calls wait. Invalid if the eventfd could not be made.
  [[nodiscard]] const Descriptor& event() const { return event_; }
  /// Takes one call at a time, since an answer may take long and the other calls must not wait behind it.
  std::optional<PendingCall> take();
  void close();

 private:
  Descriptor event_;
  std::mutex mutex_;
  std::deque<PendingCall> calls_;
  bool is_closed_ = false;
};

}  // namespace weir::control
