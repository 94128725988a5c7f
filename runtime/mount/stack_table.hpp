// The stacks of a runtime: those that run, those that have yet to start, and those that are stopping.
#pragma once

#include <sys/eventfd.h>

#include <future>
#include <list>

#include "base/threads.hpp"
#include "runtime/mount/live_stack.hpp"
#include "runtime/mount/stack_environment.hpp"
#include "runtime/plan/allow.hpp"

namespace weir {

/// Runs the start or the stop of a stack on a thread of its own, so that whoever waits for it can leave.
class BackgroundTask {
 public:
  /// Runs `work`, and then signals the eventfd. If no thread is needed or none can be started, it does so at once.
  BackgroundTask(const std::function<void()>& work, const Descriptor& event, bool needs_thread) {
    const auto run = [this, work, &event] {
      work();
      is_done_ = true;
      ::eventfd_write(event.get(), 1);
    };
    try {
      if (needs_thread) thread_ = start_thread("weir-mount", run);
    } catch (const std::system_error&) {
      // Unmounting must work on a machine that is out of threads.
    }
    if (!thread_.joinable()) run();
  }
  BackgroundTask(const BackgroundTask&) = delete;
  /// Waits for the work.
  ~BackgroundTask() {
    if (thread_.joinable()) thread_.join();
  }

  [[nodiscard]] bool is_done() const { return is_done_; }

 private:
  std::atomic<bool> is_done_ = false;
  std::thread thread_;
};

/// What is known of a stack even while it has no plan and no modules.
struct StackOutline {
  static StackOutline of(const LiveStack& stack);
  /// Reads what it can of a stack's document, which may not be valid.
  void read(const Value& document);

  StackId id{};
  uint32_t layer = 0;
  /// Its path is empty if not even the name could be read from the stack's file.
  MountName name{};
  std::string resolved_path{};
  Allowed allowed{};
  bool holds_files = false;
  bool has_vfs = false;
};

/// The `mount` of a stack's document, which may not be valid.
Result<MountName> name_in(const Value& document);
/// A file stack is taken to hold its files, unless its document has a driver that passes calls on.
bool may_hold_files(const MountName& name, const Value& document);

/// What a file of the configuration folder says.
struct StackFile {
  Result<Value> document;
  /// The document, or as much as could be made of a bad one.
  Value outline;
  std::string resolved_path;
};

/// A stack that should be running and is not: it is starting, or it has failed and will be tried again.
struct PendingStack : StackOutline {
  /// One try to start the stack. Only `task` may use `mounted` and `guard` until it is done.
  struct Attempt {
    Settings settings{};
    Instant began{};
    std::shared_ptr<Transition> transition = std::make_shared<Transition>();
    Result<std::unique_ptr<MountedStack>> mounted{};
    std::unique_ptr<VfsDoor> guard{};
    /// Where `weir mount` waits for the outcome; null if nobody does.
    std::shared_ptr<std::optional<Result<>>> outcome{};
    std::optional<BackgroundTask> task{};
  };

  /// Whether clients can see the stack. Without that, they would use the directory beneath a store.
  [[nodiscard]] bool has_segments() const { return existing || unnamed; }
  [[nodiscard]] Failure why_unavailable() const;

  // What the stack is made from. With neither, only `weir mount` can start it.
  std::filesystem::path file{};
  std::optional<Settings> settings{};

  /// It is kept and tried again if it fails. False for a stack that `weir mount` brings.
  bool is_expected = true;
  bool has_run = false;
  /// Describes the segments that clients see meanwhile.
  std::optional<ExistingState> existing{};
  /// Stands in for those segments while the directory has no room for them.
  std::optional<Placeholder> unnamed{};
  /// A FUSE mount that fails every call.
  std::unique_ptr<VfsDoor> guard{};
  /// Empty until it has failed.
  std::string cause{};
  Duration back_off{};
  Instant next_try{};
  /// The file, as it is being read for the next try. Nobody waits for the thread that reads it.
  std::future<StackFile> reading{};
  std::unique_ptr<Attempt> attempt{};
};

/// A stack that has left the namespace, and whose modules have yet to stop.
struct StoppingStack : StackOutline {
  std::shared_ptr<Transition> transition{};
  std::unique_ptr<BackgroundTask> task{};
};

/// How long to wait after one more failure.
inline Duration next_back_off(Duration last) { return std::clamp<Duration>(2 * last, 250ms, 5s); }

/// Running and pending stacks are in the order of their ids, which is the order of mounting.
class StackTable {
 public:
  [[nodiscard]] const std::vector<std::unique_ptr<LiveStack>>& running() const { return running_; }
  [[nodiscard]] std::vector<LiveStack*> usable_by(const Peer& peer) const;
  /// The running stacks, and then the pending stacks whose names are known.
  [[nodiscard]] std::vector<StackOutline> outlines() const;
  [[nodiscard]] Result<LiveStack*> find(const MountName& name) const;
  [[nodiscard]] LiveStack* find(StackId id) const;
  /// By name or id.
  PendingStack* find_pending(std::string_view name);
  /// Fails if another stack has the name or the path, or if the table is full.
  [[nodiscard]] Result<> check_is_free(const StackOutline& wanted) const;
  /// With the cause. A stack is no healthier than the stack that it links to.
  [[nodiscard]] std::pair<Health, std::string> health_of(const LiveStack& stack) const;

  LiveStack& add(std::unique_ptr<LiveStack> stack);
  std::unique_ptr<LiveStack> remove(StackId id);
  PendingStack& add_pending(PendingStack stack);

  StackLookup lookup;
  std::list<PendingStack> pending;
  std::list<StoppingStack> stopping;

 private:
  std::vector<std::unique_ptr<LiveStack>> running_;
};

}  // namespace weir
