// Runs the modules of one queued stack. It has no thread: whoever takes a turn runs them, one at a time, so a limit or
// a scheduler is one thing however many workers there are.
#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "guest/shared/stack_view.hpp"
#include "runtime/engine/request_state.hpp"
#include "runtime/engine/timers.hpp"
#include "runtime/engine/transition.hpp"
#include "runtime/plan/plan.hpp"

namespace weir {

class PortGroup;

class Queue;

/// The threads that serve engines and their queues.
class WorkerPool {
 public:
  virtual Result<> add(std::shared_ptr<Engine> engine) = 0;
  /// The engine has stopped.
  virtual void remove(Engine& engine) = 0;
  /// The engine, or the queue, may have something to do that its workers do not know of.
  virtual void wake(Engine& engine) = 0;
  virtual void wake(Queue& queue) = 0;
  /// Wakes the engine's workers once, when `descriptor` is readable.
  virtual void watch(Engine& engine, int descriptor) = 0;
  /// Runs the offloaded work on a thread that may block, and then Engine::end_offload.
  virtual void lend(Engine& engine, OffloadedWork& offload) = 0;
  /// Lets a little time pass, for a thread that waits on an engine.
  virtual void pause() = 0;
  /// A longer pause, once the wait has gone on for a while.
  virtual void long_pause() { pause(); }
  /// How long a granted call keeps its place in a scheduler.
  [[nodiscard]] virtual Duration grant_deadline() const = 0;

 protected:
  ~WorkerPool() = default;
};

class Engine final : public std::enable_shared_from_this<Engine>, private Host {
 public:
  /// The right to run the modules. When it ends, all that has become ready runs and clients are told.
  class Turn {
   public:
    explicit Turn(Engine& engine) : engine_{&engine} { engine.lock(); }
    Turn(Turn&& other) noexcept : engine_{std::exchange(other.engine_, nullptr)}, is_change_{other.is_change_} {}
    ~Turn() {
      if (engine_ != nullptr) engine_->end_turn(is_change_);
    }

   private:
    friend Engine;
    Engine* engine_;
    bool is_change_ = false;
  };

  /// `links` are the ports by which its modules enter other stacks.
  Engine(WorkerPool& pool, Clock& clock, StackEnvironment* environment = nullptr,
         std::shared_ptr<Transition> transition = std::make_shared<Transition>(), std::shared_ptr<PortGroup> links = {})
      : pool_{pool},
        clock_{clock},
        environment_{environment},
        transition_{std::move(transition)},
        links_{std::move(links)} {}
  ~Engine();

  /// Turns the stack from `current` into `next`, whose memory is `view`. Modules that stay move into `next`.
  /// Requests wait meanwhile, and go on when the turn ends. A failure changes nothing.
  /// While it drains, stops or starts modules, it does not hold the control lock.
  Result<Turn> change(Plan& current, Plan& next, const StackView& view);
  /// Ends waiting requests with ESHUTDOWN, lets the others finish, and stops the modules.
  void stop();
  /// Makes the next change also stop and start the modules that remember what the rest holds.
  void request_restart() { wants_restart_ = true; }
  /// Why its modules could not be started again after a change; empty if they run. Each change then tries again.
  std::string breakdown();
  /// Whether a turn can be had soon. A thread that must not wait for the data path asks this first.
  bool is_free_within(Duration timeout);
  /// Whether modules are starting or stopping, whose turns may be long.
  [[nodiscard]] bool is_changing() const { return is_changing_; }
  /// Whether it has been stopping for so long, with no progress, that its clients should not wait for answers.
  [[nodiscard]] bool is_stuck_stopping() const;
  /// What the modules had to say as they started.
  std::vector<std::string> take_notes();
  [[nodiscard]] Geometry geometry();
  [[nodiscard]] Allowed allowed();
  /// Goes up whenever `allowed` changes.
  [[nodiscard]] uint32_t allow_changes() const { return allow_changes_; }

  // For a worker, at any time.

  /// Takes a turn if there is something to do. True if there was.
  bool tend();
  /// Before sleeping: when to tend it at the latest.
  Instant prepare_to_sleep();
  [[nodiscard]] bool needs_tending() const { return is_polling_ || due_at_.load() != Instant::max(); }
  [[nodiscard]] bool is_polling() const { return is_polling_; }
  [[nodiscard]] Instant due_at() const { return due_at_; }
  [[nodiscard]] bool is_stopped() const { return is_stopped_.load(std::memory_order_acquire); }
  /// A bit for each worker that tends it. The last may not leave.
  std::atomic<uint64_t> tenders = 0;

  // During a turn.

  /// The caller fills in the request, the origin and the slot.
  RequestState& new_job();
  void start(RequestState& job);
  /// Likewise, at the module with that id, unless it is empty.
  void start_at(RequestState& job, const std::string& id);
  /// Instead of `start`, for a request that makes no sense.
  void refuse(RequestState& job, int error);
  /// Has the origin flushed when the turn ends.
  void note_answer(Origin& origin);
  /// The result of a granted job's own call.
  void report(RequestState& job, int64_t result);
  /// Lets the job past limits and schedulers, and all that is sent for it. It is counted, and takes no more tokens.
  void expedite(RequestState& job);
  /// Cancels the job, or what was sent for it, where that waits for a limit or a scheduler.
  void withdraw(RequestState& job);
  /// Applies `action` to the job that the origin has sent for `outer`, which is a job of another stack.
  void follow_link(const Origin& origin, const RequestState& outer, void (Engine::*action)(RequestState&));
  /// Ends the origin's jobs as soon as may be.
  void cancel(const Origin& origin);
  void forget(std::span<std::byte> buffers);
  void end_offload(OffloadedWork& offload);
  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  class Port;

  struct Stage {
    const Hooks* hooks;
    void* object;
    Service* service;
    ModuleMemory memory;
    std::shared_ptr<Port> port;
    uint16_t scratch_offset;
    ModuleIndex next;
    bool is_meter;  ///< It classifies or limits.
    bool can_undo;
    bool remembers_the_rest;
    std::string id;
  };

  // engine.cc: turns.
  void lock();
  void end_turn(bool is_change);
  void run();
  void fire_timers();
  void poll_drivers();
  void make_ready(RequestState& job);
  void compute(OffloadedWork& offload, Origin* origin);

  // engine_jobs.cc: one job's way.
  void advance(RequestState& job);
  bool obey(RequestState& job, Verdict verdict);
  void pass(RequestState& job, ModuleIndex next);
  void divide(RequestState& job, Bytes instalment);
  bool has_more_instalments(RequestState& job);
  void rewind_run(RequestState& job);
  void grant(RequestState& job);
  void expire(RequestState& job);
  void finish(RequestState& job, int64_t result);
  void unwind(RequestState& job, size_t first, Cost unused, bool completes);
  bool interrupt(RequestState& job);
  void apply_to_parts(const RequestState& job, void (Engine::*action)(RequestState&));
  void recall(RequestState& job);
  void put_back(RequestState& job);
  bool find_entry(RequestState& job);
  void count(const RequestState& job);
  void note_wait(RequestState& job);
  Context context_of(const Stage& stage, RequestState& job) {
    return {*this, stage.memory, &job.scratch[stage.scratch_offset]};
  }
  static void on_timer(void* job);

  // engine_change.cc: starting, changing and stopping.
  std::vector<Stage> stages_for(const Plan& current, const Plan& next, const StackView& view);
  void install(std::vector<Stage> stages, const StackView& view);
  Result<> replace(std::vector<Stage> stages, const StackView& view, bool restarts,
                   const std::function<Result<>()>& hand_over);
  Result<> start_module(const Stage& stage);
  void skip_limit(RequestState& job);
  void cancel_delayed();
  void note_progress();
  [[nodiscard]] Duration stalled_for() const { return transition_->stalled_for(clock_.now()); }
  Result<> start_modules();
  void stop_modules_but(const std::vector<Stage>& staying);
  bool drain(Duration timeout);
  void resume();
  template <class Condition>
  bool wait_until(Condition is_met, Duration timeout);
  Geometry geometry_from(ModuleIndex first);

  Instant now() override;
  ChannelId channel_for(ChannelId parent, Per per, const Caller& caller) override {
    return view_.channel_for(parent, per, caller);
  }
  uint32_t lease_generation() override { return view_.header().generation.load(std::memory_order_relaxed); }
  void recall_leases() override {}

  WorkerPool& pool_;
  Clock& clock_;
  StackEnvironment* environment_;
  std::shared_ptr<Transition> transition_;
  std::shared_ptr<PortGroup> links_;
  std::mutex mutex_;
  StackView view_;
  Kind kind_ = Kind::none;
  std::vector<Stage> stages_;
  std::deque<RequestState> jobs_;
  RequestState* free_ = nullptr;
  RequestState* first_ready_ = nullptr;
  RequestState* last_ready_ = nullptr;
  std::vector<RequestState*> paused_;
  std::vector<Origin*> answered_;
  Timers timers_;
  /// Processes that let a grant expire and have not been heard from since. They are most likely stopped.
  std::set<uint32_t> stalled_;
  /// For the next four, which are read without a turn.
  std::mutex notes_mutex_;
  std::vector<std::string> notes_;
  std::string breakdown_;
  Allowed allowed_;
  Geometry geometry_;
  Instant now_ = Instant::min();
  uint64_t arrivals_ = 0;
  /// Jobs and offloaded work that a drain waits for.
  size_t active_ = 0;
  size_t polling_count_ = 0;
  /// While modules start or stop, the timers of those above this one wait.
  size_t first_awake_ = 0;
  bool is_paused_ = false;
  bool is_stopping_ = false;
  /// Requests that modules have sent, by which a transition is seen to advance.
  uint64_t sent_ = 0;
  /// The module whose start is cancelled. Its requests fail at once.
  const Port* cancelled_port_ = nullptr;
  bool wants_restart_ = false;
  std::atomic<bool> is_changing_ = false;
  std::atomic<bool> has_begun_to_stop_ = false;

  // What the last turn left, for workers to read without taking one.
  alignas(64) std::atomic<Instant> due_at_ = Instant::max();
  std::atomic<bool> is_polling_ = false;
  std::atomic<bool> is_stopped_ = false;
  std::atomic<uint32_t> steps_ = 0;
  std::atomic<uint32_t> allow_changes_ = 0;
};

}  // namespace weir
