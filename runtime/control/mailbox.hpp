// Carries calls from other threads of the process to the server's.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <string>

#include "runtime/base/descriptor.hpp"

namespace weir::control {

class Mailbox {
 public:
  Mailbox();

  /// Waits for the answer, which is empty once the mailbox is closed.
  std::string call(std::string line);

  // For the server's thread.
  /// Readable while calls wait. It is invalid if none could be made.
  [[nodiscard]] const Descriptor& event() const { return event_; }
  void answer_all(const std::function<std::string(const std::string& line)>& answer);
  void close();

 private:
  struct Letter {
    std::string line;
    std::promise<std::string> answer;
  };

  Descriptor event_;
  std::mutex mutex_;
  std::deque<Letter> letters_;
  bool is_closed_ = false;
};

}  // namespace weir::control
