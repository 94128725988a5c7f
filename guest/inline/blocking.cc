#include "guest/inline/blocking.hpp"

namespace weir {

OwnRequest admit_own_request(const StackView& stack, size_t module, Request request, Waiter& waiter) {
  request.asks_permission = true;
  InlineTraversal traversal;
  traversal.bind_after(stack, module, request);
  Charge charge{.total = {request.size, 1}};
  if (!admit({&traversal, 1}, charge, waiter)) return OwnRequest::stale;
  finish({&traversal, 1}, charge, charge.ended.value_or(request.size.count), waiter);
  return charge.ended || charge.is_waived ? OwnRequest::refused : OwnRequest::granted;
}

Verdict InlineTraversal::submit_blocking(Clock& clock, size_t module) {
  class InCaller final : public BareKernel<Blocking> {
   public:
    InCaller(const StackView& stack, size_t module, Waiter& waiter) : stack_{stack}, module_{module}, waiter_{waiter} {}

    bool admit(const Request& request) override {
      return admit_own_request(stack_, module_, request, waiter_) == OwnRequest::granted;
    }
    void say(std::string_view message) override { waiter_.say(message); }

   private:
    const StackView& stack_;
    size_t module_;
    Waiter& waiter_;
  };

  if (waiter_ == nullptr || call_ == nullptr || !call_->copy.may_block || !waiter_->may_wait()) return forward();
  InCaller blocking{*stack_, module, *waiter_};
  call_->copy.blocking = &blocking;
  StackHost host{*stack_, clock, StackHost::Time::runs};
  const Verdict verdict = submit(host, module);
  call_->copy.blocking = nullptr;
  return verdict;
}

}  // namespace weir
