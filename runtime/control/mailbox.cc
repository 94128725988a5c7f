#include "runtime/control/mailbox.hpp"

#include <sys/eventfd.h>

namespace weir::control {

Mailbox::Mailbox() : event_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {}

std::string Mailbox::call(std::string line) {
  std::future<std::string> answer;
  {
    const std::lock_guard lock{mutex_};
    if (is_closed_) return {};
    answer = letters_.emplace_back(Letter{std::move(line), {}}).answer.get_future();
  }
  ::eventfd_write(event_.get(), 1);
  return answer.get();
}

void Mailbox::answer_all(const std::function<std::string(const std::string& line)>& answer) {
  eventfd_t ignored = 0;
  ::eventfd_read(event_.get(), &ignored);
  std::deque<Letter> letters;
  {
    const std::lock_guard lock{mutex_};
    letters.swap(letters_);
  }
  for (Letter& letter : letters) {
    try {
      letter.answer.set_value(answer(letter.line));
    } catch (const std::bad_alloc&) {
      letter.answer.set_value({});
    }
  }
}

void Mailbox::close() {
  {
    const std::lock_guard lock{mutex_};
    is_closed_ = true;
  }
  answer_all([](const std::string& /*line*/) { return std::string{}; });
}

}  // namespace weir::control
