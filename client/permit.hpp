// Permission for a call that the program makes itself.
#pragma once

#include "client/native_stack.hpp"
#include "client/stop_signal_watcher.hpp"
#include "guest/door/admission.hpp"

namespace weir::native {

class Permit : private guest::Admission {
 public:
  Permit(std::shared_ptr<NativeStack> stack, Op op, std::string_view path, Bytes size);

  /// Waits for the stack. Returns 0 or a negated errno.
  int ask();
  using Admission::finish;

 private:
  void bind() override;
  Caller find_caller(bool wants_thread) override;
  bool may_wait() override { return waiter_.may_wait(); }
  bool is_expedited() override { return waiter_.is_expedited(); }
  bool is_nested() override { return *grants_of_thread_ > 0; }
  RingClient* borrow_queue(const Grant& grant, Message message, int& error) override;
  int return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) override;
  bool is_mapped(const RingClient& /*queue*/) override { return queue_->is_usable(); }

  std::shared_ptr<NativeStack> stack_;
  // Copies, since another thread may report the result.
  std::string path_;
  std::string context_;
  std::vector<uint32_t> groups_;
  ThreadName thread_name_{};
  guest::Side side_;
  Result<std::shared_ptr<const MappedEpoch>> epoch_;
  std::unique_ptr<NativeQueue> queue_;
  /// How many grants the thread that asked still holds.
  std::shared_ptr<std::atomic<uint32_t>> grants_of_thread_;
  StopSignalWatcher waiter_;
  guest::TraversalRoom<1> room_for_traversals_;
};

}  // namespace weir::native
