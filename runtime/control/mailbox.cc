#include "runtime/control/mailbox.hpp"

#include <sys/eventfd.h>

#include <thread>

namespace weir::control {

Mailbox::Mailbox() : event_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {}

std::string Mailbox::call(const std::string& line) {
  for (const Instant start = std::chrono::steady_clock::now();; std::this_thread::sleep_for(10ms)) {
    std::future<Answer> future;
    {
      const std::lock_guard lock{mutex_};
      if (is_closed_) return {};
      future = calls_.emplace_back(PendingCall{line, std::chrono::steady_clock::now() - start, {}}).answer.get_future();
      ::eventfd_write(event_.get(), 1);
    }
    if (Answer answer = future.get(); !answer.is_deferred) return std::move(answer.line);
  }
}

std::optional<Mailbox::PendingCall> Mailbox::take() {
  const std::lock_guard lock{mutex_};
  eventfd_t ignored = 0;
  ::eventfd_read(event_.get(), &ignored);
  if (calls_.empty()) return std::nullopt;
  std::optional<PendingCall> pending = std::move(calls_.front());
  calls_.pop_front();
  if (!calls_.empty()) ::eventfd_write(event_.get(), 1);
  return pending;
}

void Mailbox::close() {
  const std::lock_guard lock{mutex_};
  is_closed_ = true;
  for (PendingCall& pending : std::exchange(calls_, {})) pending.answer.set_value({});
}

}  // namespace weir::control
