// Runs the modules of one queued stack. It has no thread: whoever takes a turn runs them, one at a time, so a limit or
// a scheduler is one thing however many workers there are.
#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "runtime/inline/stack_view.hpp"
#include "runtime/queued/job.hpp"
#include "runtime/queued/timers.hpp"
#include "runtime/stack/plan.hpp"

namespace weir {

class Queue;

/// The threads that serve engines and their queues.
class Crew {
 public:
  virtual Result<> add(std::shared_ptr<Engine> engine) = 0;
  /// The engine has stopped.
  virtual void remove(Engine& engine) = 0;
  /// The engine, or the queue, may have something to do that its workers do not know of.
  virtual void wake(Engine& engine) = 0;
  virtual void wake(Queue& queue) = 0;
  /// Wakes the engine's workers once, when `descriptor` is readable.
  virtual void watch(Engine& engine, int descriptor) = 0;
  /// Runs the errand on a thread that may block, and then Engine::end_errand.
  virtual void lend(Engine& engine, Errand& errand) = 0;
  /// Lets a little time pass, for a thread that waits on an engine.
  virtual void pause() = 0;
  /// How long a granted call keeps its place in a scheduler.
  [[nodiscard]] virtual Duration grant_deadline() const = 0;

 protected:
  ~Crew() = default;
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

  Engine(Crew& crew, Clock& clock, Surroundings* surroundings = nullptr)
      : crew_{crew}, clock_{clock}, surroundings_{surroundings} {}
  ~Engine();

  /// Turns the stack from `current` into `next`, whose memory is `view`. Modules that stay move into `next`.
  /// Requests wait meanwhile, and go on when the turn ends. A failure changes nothing.
  Result<Turn> change(Plan& current, Plan& next, const StackView& view);
  /// Ends waiting requests with ESHUTDOWN, lets the others finish, and stops the modules.
  void stop();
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
  Job& new_job();
  void start(Job& job);
  /// Likewise, at the module with that id, unless it is empty.
  void start_at(Job& job, const std::string& id);
  /// Instead of `start`, for a request that makes no sense.
  void refuse(Job& job, int error);
  /// Has the origin flushed when the turn ends.
  void note_answer(Origin& origin);
  /// The result of a granted job's own call.
  void report(Job& job, int64_t result);
  /// Lets the job past limits and schedulers. It is counted, and takes no more tokens.
  void hurry(Job& job);
  /// Ends the origin's jobs as soon as may be.
  void cancel(const Origin& origin);
  void forget(std::span<std::byte> buffers);
  void end_errand(Errand& errand);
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
  void make_ready(Job& job);
  void compute(Errand& errand, Origin* origin);

  // engine_jobs.cc: one job's way.
  void advance(Job& job);
  bool obey(Job& job, Verdict verdict);
  void pass(Job& job, ModuleIndex next);
  void divide(Job& job, Bytes instalment);
  bool has_more_instalments(Job& job);
  void rewind_run(Job& job);
  void grant(Job& job);
  void expire(Job& job);
  void finish(Job& job, int64_t result);
  void unwind(Job& job, size_t first, Cost unused, bool completes);
  bool interrupt(Job& job);
  void recall(Job& job);
  void put_back(Job& job);
  bool find_entry(Job& job);
  void count(const Job& job);
  void note_wait(Job& job);
  Context context_of(const Stage& stage, Job& job) { return {*this, stage.memory, &job.scratch[stage.scratch_offset]}; }
  static void on_timer(void* job);

  // engine_change.cc: starting, changing and stopping.
  std::vector<Stage> stages_for(const Plan& current, const Plan& next, const StackView& view);
  void install(std::vector<Stage> stages, const StackView& view);
  Result<> replace(std::vector<Stage> stages, const StackView& view, const std::function<Result<>()>& hand_over);
  Result<> start_modules();
  void stop_modules_but(const std::vector<Stage>& staying);
  bool drain(Duration patience);
  void resume();
  template <class Condition>
  bool wait_until(Condition is_met, Duration patience);
  Geometry geometry_from(ModuleIndex first);

  Instant now() override;
  ChannelId channel_for(ChannelId parent, Per per, const Caller& caller) override {
    return view_.channel_for(parent, per, caller);
  }
  uint32_t lease_generation() override { return view_.header().generation.load(std::memory_order_relaxed); }
  void recall_leases() override {}

  Crew& crew_;
  Clock& clock_;
  Surroundings* surroundings_;
  std::mutex mutex_;
  StackView view_;
  Kind kind_ = Kind::none;
  Allowed allowed_;
  std::vector<Stage> stages_;
  std::deque<Job> jobs_;
  Job* free_ = nullptr;
  Job* first_ready_ = nullptr;
  Job* last_ready_ = nullptr;
  std::vector<Job*> paused_;
  std::vector<Origin*> answered_;
  Timers timers_;
  /// Processes that let a grant expire and have not been heard from since. They are most likely stopped.
  std::set<uint32_t> stalled_;
  std::vector<std::string> notes_;
  Instant now_ = Instant::min();
  uint64_t arrivals_ = 0;
  /// Jobs and errands that a drain waits for.
  size_t active_ = 0;
  size_t polling_count_ = 0;
  /// While modules start or stop, the timers of those above this one wait.
  size_t first_awake_ = 0;
  bool is_paused_ = false;
  bool is_stopping_ = false;

  // What the last turn left, for workers to read without taking one.
  alignas(64) std::atomic<Instant> due_at_ = Instant::max();
  std::atomic<bool> is_polling_ = false;
  std::atomic<bool> is_stopped_ = false;
  std::atomic<uint32_t> steps_ = 0;
  std::atomic<uint32_t> allow_changes_ = 0;
};

}  // namespace weir
