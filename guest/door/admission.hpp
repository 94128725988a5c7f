// One call on its way through the stacks that govern it, inline and queued: it binds them, waits until all admit the
// call, reports the result, and pays for bytes that moved beyond those asked for. A door says only where its stacks
// and queues come from, and how its thread waits. Freestanding.
#pragma once

#include "guest/attach/kernel.hpp"
#include "guest/attach/stacks.hpp"
#include "guest/door/ring_client.hpp"

namespace weir::guest {

/// What a call does to one file. A copy, a rename and a link have two sides. <weir/call.hpp> explains the members.
struct Side {
  std::string_view path;
  Op op;
  uint32_t flags = 0;
  uint64_t offset = unknown_offset;
  uint64_t argument = 0;
  std::string_view target{};
  /// For a new path or an answer: `reply_room` bytes, or none.
  std::span<std::byte> room{};
  CopyUse copy{};
};

inline bool changes_anything(const Side& side) {
  return weir::changes_anything(
      {.op = side.op, .argument = side.argument, .flags = side.flags, .asks_permission = true});
}
inline bool outdates_copies(const Side& side) {
  return weir::outdates_copies({.op = side.op, .flags = side.flags, .asks_permission = true});
}

/// In /dev, only the data of block devices is storage, and whatever is put in shared memory.
bool is_governable(std::string_view path, Op op);

/// Memory for the traversals of so many inline stacks. Most of it is never used, so it is not cleared.
template <size_t stack_count>
struct alignas(InlineTraversal) TraversalRoom : std::array<std::byte, sizeof(InlineTraversal) * stack_count> {};

class Admission : public Waiter {
 public:
  enum class Outcome : uint8_t { ungoverned, granted, refused, abandoned, answered };
  enum class Ending : uint8_t {
    last,
    /// The call goes on with another piece.
    piece,
    /// The door does not learn how the call ends, so the result is an estimate.
    untimed,
    /// The bytes are charged, but do not move, so no observer hears of them.
    nominal,
  };

  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;

  /// Waits until the call, or its next piece, may be made. `paid` is what an abandoned attempt had paid of `cost`.
  /// A call that is refused, abandoned or answered is neither made nor finished.
  Outcome admit(Cost cost, Bytes paid = 0_B);
  /// The errno with which a stack has refused the call, or 0.
  [[nodiscard]] int refusal() const { return refusal_; }
  [[nodiscard]] const Charge& charge() const { return charge_; }
  /// `result` is the bytes that moved, or a negated errno.
  void finish(int64_t result, Ending ending = Ending::last);
  /// For a call that was to go on with another piece, and does not: its observers see what has moved.
  void end_after_piece() {
    if (ticks_ != nullptr) observe(0, Ending::last);
  }

  // After `admit`.

  /// What the modules of the call's stacks need.
  [[nodiscard]] Needs needs() const { return needs_; }
  /// Whether a module or an overlay wants to know how long the call takes.
  [[nodiscard]] bool wants_duration() const;
  /// Whether an overlay asks for the call's written data to be sent on to the device, as `--write-back` does.
  [[nodiscard]] bool writes_back() const;
  /// Whether a module has redirected or answered that side. The new path or the answer is in the side's `room`.
  [[nodiscard]] const CallState& state(size_t side) const { return states_[side]; }
  /// Before `finish`: the copy that a module has offered could not be used.
  void reject_copy() { states_[0].copy.has_failed = true; }

 protected:
  /// A queued stack of the call. It has a queue from the grant until the report.
  struct Grant {
    const StackView* stack;
    const Side* side;
    RingClient* queue;
    std::string_view path;
    bool is_repeat;
  };

  /// `size` is that of the whole call, which may be made in pieces.
  Admission(std::span<const Side> sides, Bytes size, std::span<std::byte> room)
      : sides_{sides}, size_{size}, room_{room} {}
  ~Admission() = default;

  /// Calls `add` for each stack of each side. It is called again whenever the stacks change during a wait.
  virtual void bind() = 0;
  virtual void unbind() { traversal_count_ = grant_count_ = 0; }
  virtual Caller find_caller(bool wants_thread) = 0;
  /// Null if there is no queue to be had. The call then fails with `error`, or goes on if that stays 0.
  virtual RingClient* borrow_queue(const Grant& grant, Message message, int& error) = 0;
  /// After a report, or an answer that is no grant. Returns the errno with which the call fails, or 0.
  virtual int return_queue(const Grant& grant, RingClient& queue, const RingClient::Answer& answer) = 0;
  /// False in a process that was forked while it had the queue.
  virtual bool is_mapped(const RingClient& /*queue*/) { return true; }
  /// Whether another call of this thread may hold a place in a scheduler, so that this one must not wait for one.
  virtual bool is_nested() { return false; }
  /// If false, each grant is reported at once with the bytes asked for, and holds no place in a scheduler.
  virtual bool holds_grants() { return true; }

  bool may_block() override { return true; }
  void say(std::string_view message) override { guest::say(MessageText{}.append_escaped(message).view()); }

  /// For a read or write at the file's position, if a module needs `offsets`.
  virtual uint64_t find_position(const Side& /*side*/) { return unknown_offset; }
  /// For a call on a descriptor, if a module needs `copies`: fills in what the side leaves out.
  virtual void describe_descriptor(const Side& /*side*/, CopyState& /*state*/) {}
  /// Fills in the thread and the hints, where the door has them.
  virtual void add_hints(const Side& /*side*/, Observation& /*ended*/) {}

  /// False if the stack has no use for that side. `path` is the side's, or that of a guarded directory beneath it.
  bool add(const StackView& stack, const Side& side, std::string_view path);
  [[nodiscard]] bool has_room() const;
  /// For `weir top`: adds calls that took as long as this one did, to the stacks that somebody watches.
  void note_activity(Cost moved, Ending ending = Ending::last) const;
  [[nodiscard]] const Caller& caller() const { return caller_; }
  [[nodiscard]] std::span<InlineTraversal> traversals() const {
    return {reinterpret_cast<InlineTraversal*>(room_.data()), traversal_count_};
  }
  [[nodiscard]] std::span<Grant> grants() { return {grants_.data(), grant_count_}; }

  const std::span<const Side> sides_;
  const Bytes size_;
  /// A door sets this when its `may_wait` answers false.
  bool is_abandoned_ = false;

 private:
  void rebind();
  void wake_runtimes();
  void ask_stacks(Cost cost, Bytes paid);
  void pay();
  void obtain_grants();
  int ask(Grant& grant, Message message, Cost due);
  int after_no_verdict(const Grant& grant, int error);
  void report_grants(int64_t result, Ending ending = Ending::last);
  [[nodiscard]] bool is_bound(const StackView& stack) const;
  [[nodiscard]] Request request_for(const Side& side, std::string_view path) const;
  [[nodiscard]] size_t index_of(const Side& side) const { return static_cast<size_t>(&side - sides_.data()); }
  Outcome end_early();
  void check_copy();
  void observe(int64_t result, Ending ending);

  std::span<std::byte> room_;
  size_t traversal_count_ = 0;
  size_t grant_count_ = 0;
  bool wants_thread_ = false;
  /// A queued stack gave no verdict, and has changed since it was bound.
  bool has_missed_stack_ = false;
  bool is_granted_write_back_ = false;
  int refusal_ = 0;
  Charge charge_;
  /// What the queued stacks were asked for.
  Bytes granted_bytes_{};
  /// Zero unless somebody watches one of the inline stacks.
  Instant watched_since_{};
  Duration latency_{};
  Needs needs_ = Needs::nothing;
  std::array<CallState, 2> states_{};
  std::array<uint64_t, 2> offsets_{};
  /// The rest is kept only if a module needs durations. It spans all the pieces of the call.
  const TickScale* ticks_ = nullptr;
  Instant granted_at_{};
  Instant began_{};
  Duration took_{};
  Duration waited_{};
  Bytes moved_{};
  Caller caller_;
  std::array<Grant, 2 * max_stacks_of_a_file> grants_;
};

/// For the doors that govern unmodified programs: their stacks are those of the process's runtimes, found by path.
class AttachedAdmission : public Admission {
 protected:
  AttachedAdmission(Stacks& stacks, std::span<const Side> sides, Bytes size, std::span<std::byte> room)
      : Admission{sides, size, room}, stacks_{stacks} {}
  ~AttachedAdmission() { unbind(); }

  static MappedStack& mapped(const StackView& stack) {
    return static_cast<MappedStack&>(const_cast<StackView&>(stack));
  }
  /// Some errors say only that the stack is going, or cannot grant. The program's call goes on after those.
  static int error_of(const RingClient::Answer& answer);

  /// Of the namespaces, when the stacks were bound.
  uint32_t epoch_ = 0;

 private:
  void bind() final;
  void unbind() final;
  void bind_path(const Side& side, std::string_view path);
  bool namespace_changed() final { return stacks_.epoch() != epoch_; }

  Stacks& stacks_;
};

}  // namespace weir::guest
