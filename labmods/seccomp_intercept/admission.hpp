// One request of a supervised thread on its way through the stacks of its file, or of the two files of a copy.
#pragma once

#include "guest/inline/executor.hpp"
#include "task.hpp"

namespace weir::supervisor {

/// Whoever waits for a charge.
class Patience {
 public:
  /// Asked whenever the charge has to wait, and then at least every 25 ms.
  virtual bool has_run_out() = 0;
  /// Whether the program has been told to stop, so that the charge is to go ahead unpaid.
  virtual bool is_expedited() = 0;

 protected:
  ~Patience() = default;
};

struct Side {
  std::string_view path;
  Op op;
};

class SupervisedAdmission final : public Waiter {
 public:
  /// `size` is that of the whole call.
  SupervisedAdmission(Task& task, Patience& timeout, std::span<const Side> sides, Bytes size);
  SupervisedAdmission(const SupervisedAdmission&) = delete;
  SupervisedAdmission& operator=(const SupervisedAdmission&) = delete;
  ~SupervisedAdmission() { unbind(); }

  [[nodiscard]] bool is_governed() const { return traversal_count_ + grant_count_ > 0; }
  /// False if timeout ran out first. `charge` then says how far it had got.
  bool admit(Charge& charge);
  /// After `admit`: the errno with which a module has failed the call, which is then neither made nor reported; or 0.
  [[nodiscard]] int refusal() const { return refusal_; }
  /// Reports the result, and waits for any bytes that moved beyond those paid for.
  void finish(const Charge& charge, int64_t result);

 private:
  struct Grant {
    guest::MappedStack* stack;
    const Side* side;
  };

  Instant now() override;
  void sleep(const std::atomic<uint32_t>& word, uint32_t seen, Instant time) override;
  bool namespace_changed() override { return has_given_up_ || task_.attachment().stacks.epoch() != epoch_; }
  bool is_expedited() override { return timeout_.is_expedited(); }

  void bind();
  void unbind();
  bool pay(Charge& charge);
  TaskQueue* queue_to(guest::MappedStack& stack);
  /// Waits for a daemon that may come back, unless some thread has waited for it in vain.
  ScopedDescriptor ask_for_queue(guest::MappedStack& stack, TaskQueue& queue);
  void give_up_on(guest::MappedStack& stack, TaskQueue& queue);
  /// Returns 0, or the negated errno with which the stack has failed the request.
  int64_t ask(const Grant& grant, Cost due);
  [[nodiscard]] std::span<InlineTraversal> traversals() {
    return {reinterpret_cast<InlineTraversal*>(room_.data()), traversal_count_};
  }
  [[nodiscard]] std::span<Grant> grants() { return {grants_.data(), grant_count_}; }

  static constexpr size_t most_stacks = 2 * guest::max_stacks_of_a_file;

  Task& task_;
  Patience& timeout_;
  std::span<const Side> sides_;
  Bytes size_;
  Instant began_at_ = now();
  uint32_t epoch_ = 0;
  int refusal_ = 0;
  bool has_given_up_ = false;
  size_t traversal_count_ = 0;
  size_t grant_count_ = 0;
  std::array<Grant, most_stacks> grants_;
  alignas(InlineTraversal) std::array<std::byte, sizeof(InlineTraversal) * most_stacks> room_;
};

}  // namespace weir::supervisor
