// A stack in shared memory: its state, and its shape epoch after epoch.
#pragma once

#include <optional>
#include <weir/stack_environment.hpp>

#include "base/segment.hpp"
#include "guest/shared/stack_view.hpp"
#include "runtime/engine/transition.hpp"
#include "runtime/mount/placement.hpp"
#include "runtime/queues/queue_table.hpp"

namespace weir {

class WorkerPool;
class Engine;
class MappingGuard;
class PortGroup;
class RuntimeEnvironment;
class VfsDoor;
struct StackLookup;

/// The directory that a stack governs: its name's path, after symbolic links.
std::string resolved_path_of(const MountName& mount);

/// How a runtime starts a stack that it knows of beforehand.
struct StartOptions {
  /// None means a new one.
  StackId id{};
  std::shared_ptr<Transition> transition = std::make_shared<Transition>();
  /// It has run before, so a missing image is an error.
  bool has_run = false;
  /// The file of the configuration folder that it comes from.
  std::filesystem::path configured_by{};
  /// A FUSE mount that fails every call. It is gone once the stack has started.
  std::unique_ptr<VfsDoor>* guard = nullptr;
};

class MountedStack {
 public:
  /// A queued stack needs a `worker pool`.
  static Result<std::unique_ptr<MountedStack>> create(const std::filesystem::path& directory, Plan plan, uint32_t layer,
                                                      Clock& clock, WorkerPool* pool = nullptr,
                                                      const StackLookup* lookup = nullptr,
                                                      const StartOptions& options = {});
  /// What a runtime that was killed knew of a stack.
  struct Remains {
    StackId id;
    uint32_t layer;
    Placement placement;
    ChannelIds channels;
    /// The segments are those of a Placeholder.
    bool is_placeholder = false;
  };
  [[nodiscard]] static bool has_sound_state(const std::filesystem::path& directory, const Remains& remains);
  /// Goes on with that stack's state, and so with its clients, its counters and its buckets.
  /// A failure leaves the files, for another try.
  static Result<std::unique_ptr<MountedStack>> recover(const std::filesystem::path& directory, Remains remains,
                                                       Plan plan, Clock& clock, WorkerPool* pool,
                                                       const StackLookup* lookup = nullptr,
                                                       const StartOptions& options = {});
  MountedStack(const MountedStack&) = delete;
  MountedStack& operator=(const MountedStack&) = delete;
  /// Removes the files. Clients that are attached go on as they were.
  ~MountedStack();

  /// Turns the stack into `plan`, keeping the state of what stays. A failure changes nothing.
  /// If only options in shared memory differ, as rates do, the epoch stays.
  Result<> change(Plan plan);
  /// Gives back the memory that a large change has left in pieces. For when the call that made it is over.
  /// With no memory for that the daemon dies, and the next takes the stack up whole.
  void compact() noexcept;
  /// Lets all clients go, those who wait too.
  void release_clients();
  /// Makes room for new ones. What they counted goes to their parents, so that sums never fall.
  void free_made_channels(std::span<const ChannelId> channels);

  /// What queued modules have said as they started, since the last call.
  [[nodiscard]] std::vector<std::string> take_notes() const;
  [[nodiscard]] Result<Descriptor> open_segment(SegmentName::Part part) const;
  /// Of a queued stack: at its first module, or the one with that id.
  [[nodiscard]] std::unique_ptr<LocalPort> enter(const std::string& at = {},
                                                 std::shared_ptr<PortGroup> group = {}) const;
  /// The stack that it goes on into, or none.
  [[nodiscard]] StackId linked_to() const;
  /// With the cause, unless it is good.
  [[nodiscard]] std::pair<Health, std::string> health() const;
  [[nodiscard]] const std::shared_ptr<Transition>& transition() const { return transition_; }
  /// How many files are open through the kernel.
  [[nodiscard]] size_t files_open_by_vfs() const;
  [[nodiscard]] StackFacts facts() const;
  [[nodiscard]] QueuedStack for_queues() const { return {id(), plan().mount.text(), engine()}; }

  [[nodiscard]] StackId id() const { return id_; }
  [[nodiscard]] uint32_t layer() const { return layer_; }
  /// Without its document; and in an inline stack, whose shape has all that they made, without the instances.
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const Placement& placement() const { return placement_; }
  [[nodiscard]] const StackView& view() const { return view_; }
  /// Null unless the stack is queued.
  [[nodiscard]] const std::shared_ptr<Engine>& engine() const { return engine_; }

 private:
  MountedStack(std::filesystem::path directory, StackId id, uint32_t layer, Segment state, Clock& clock,
               const StackLookup* lookup);

  Result<> start(Plan plan, WorkerPool* pool, const StartOptions& options);
  Result<std::optional<Segment>> draft_shape(const Plan& plan, const Placement& placement);
  Result<> start_engine();
  void stop_engine();
  Result<> open_door(std::unique_ptr<VfsDoor>* guard);
  void clear_new_channels(const Plan& plan, const Placement& earlier);
  void zero(const std::vector<Block>& blocks);
  void announce_change();

  std::filesystem::path directory_;
  StackId id_;
  uint32_t layer_;
  Clock& clock_;
  Segment state_;
  /// One for each mapping of the state: the clients of an inline stack can cut its file short.
  std::map<const std::byte*, std::unique_ptr<MappingGuard>> guards_;
  std::optional<Segment> shape_;
  uint32_t epoch_ = 0;
  bool is_scattered_ = false;
  bool owns_files_ = false;
  std::shared_ptr<Transition> transition_;
  Placement placement_;
  Plan plan_;
  StackView view_;
  WorkerPool* pool_ = nullptr;
  std::unique_ptr<RuntimeEnvironment> environment_;
  std::shared_ptr<Engine> engine_;
  std::unique_ptr<VfsDoor> door_;
};

}  // namespace weir
