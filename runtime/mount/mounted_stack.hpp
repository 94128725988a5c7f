// A stack in shared memory: its state segment, and a shape segment for each epoch.
#pragma once

#include <weir/stack_environment.hpp>

#include "guest/shared/stack_view.hpp"
#include "runtime/engine/status.hpp"
#include "runtime/mount/background.hpp"
#include "runtime/mount/segments.hpp"
#include "runtime/queues/queue_table.hpp"

namespace weir {

class Lifecycle;
class MappingGuard;
class PortGroup;
class RuntimeEnvironment;
class VfsDoor;
struct StackLookup;

/// The directory that a stack governs: its name's path, after symbolic links.
std::string resolved_path_of(const MountName& mount);

inline std::string id_text(StackId id) { return std::to_string(uint64_t(id)); }

/// What is known of segments that exist before their stack starts: a killed runtime's, or a Placeholder's.
struct ExistingState {
  Placement placement{};
  ChannelIds channels{};
  bool is_placeholder = false;
};

/// How a runtime starts a stack that it knows of beforehand.
struct StartOptions {
  /// Zero means a new id.
  StackId id{};
  std::shared_ptr<Transition> transition = std::make_shared<Transition>();
  /// The stack has run before, so a missing image is an error.
  bool has_run = false;
  /// The file of the configuration folder that the stack comes from.
  std::filesystem::path configured_by{};
  /// A FUSE mount that fails every call. It is unmounted once the stack has started.
  std::unique_ptr<VfsDoor>* guard = nullptr;
  /// The stack goes on with this state, and so with its clients, counters and buckets. A failure leaves the files.
  std::optional<ExistingState> existing{};
};

class MountedStack {
 public:
  /// A queued stack needs a `pool`.
  static Result<std::unique_ptr<MountedStack>> create(const std::filesystem::path& directory, Plan plan, uint32_t layer,
                                                      Clock& clock, WorkerPool* pool = nullptr,
                                                      const StackLookup* lookup = nullptr,
                                                      const StartOptions& options = {});
  MountedStack(const MountedStack&) = delete;
  /// Removes the files. Clients that are attached go on as they were.
  ~MountedStack();

  /// Turns the stack into `plan`, keeping the state of what stays. A failure changes nothing.
  /// If only options in shared memory differ, as rates do, the epoch stays.
  Result<> change(Plan plan);
  /// Gives back the memory that a large change has fragmented. Call it once the change's own data has been freed.
  /// If memory runs out here the daemon dies, and the next daemon recovers the stack intact.
  void compact() noexcept;
  /// Frees channels that `per` rules made. Their counts are added to their parents, so that sums never fall.
  void free_made_channels(std::span<const ChannelId> channels);

  /// What queued modules have said as they started, since the last call.
  [[nodiscard]] std::vector<std::string> take_notes() const;
  /// `peer` may use the stack.
  [[nodiscard]] Result<Descriptor> open_segment(SegmentName::Part part, const Peer& peer) const;
  /// Enters a queued stack at its first module, or at the module with the id `at`.
  [[nodiscard]] std::unique_ptr<LocalPort> enter(const std::string& at = {},
                                                 std::shared_ptr<PortGroup> group = {}) const;
  /// The stack that this one links to, or zero.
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
  /// The plan has no document. An inline stack's has no instances either, since the shape has all that they made.
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const Placement& placement() const { return placement_; }
  [[nodiscard]] const StackView& view() const { return view_; }
  /// These two are null unless the plan `has_engine`.
  [[nodiscard]] Lifecycle* lifecycle() const { return lifecycle_.get(); }
  [[nodiscard]] const std::shared_ptr<Engine>& engine() const { return engine_; }

 private:
  MountedStack(std::filesystem::path directory, StackId id, uint32_t layer, Segment state, Clock& clock,
               const StackLookup* lookup);

  Result<> recover(const ExistingState& existing);
  Result<> open_door(const StackLookup* lookup, std::unique_ptr<VfsDoor>* guard);
  Result<> start_engine();
  void stop_engine();
  void free_channel(MadeChannel& made, ChannelId channel, ChannelId counts_to);
  void zero(const std::vector<Block>& blocks);

  // The steps of `change`, in order.
  Result<> check_can_become(const Plan& plan);
  Result<Placement> place(const Plan& plan);
  Result<std::optional<Segment>> draft_shape(const Plan& plan, const Placement& placement);
  /// What an engine that is about to stop still uses.
  struct Retired {
    std::optional<Segment> shape;
    Plan plan;
  };
  Retired commit(Plan plan, Placement placement, std::optional<Segment> shape);
  void clear_new_channels(const Plan& plan, const Placement& earlier);
  void merge_renamed_channels();
  void grant_access();
  void activate_modules();
  void activate_fallback();
  void publish(bool is_new_epoch);

  std::filesystem::path directory_;
  StackId id_;
  uint32_t layer_;
  Clock& clock_;
  Segment state_;
  /// One for each mapping of the state: the clients of an inline stack can truncate its file.
  std::map<const std::byte*, std::unique_ptr<MappingGuard>> guards_;
  std::optional<Segment> shape_;
  uint32_t epoch_ = 0;
  bool is_fragmented_ = false;
  bool owns_files_ = false;
  std::shared_ptr<Transition> transition_;
  Placement placement_;
  Plan plan_;
  /// The made channels for which the fallback has options. Freeing one would erase those.
  std::set<ChannelId> pinned_channels_;
  StackView view_;
  WorkerPool* pool_ = nullptr;
  std::unique_ptr<RuntimeEnvironment> environment_;
  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Lifecycle> lifecycle_;
  std::unique_ptr<VfsDoor> door_;
  BackgroundThreads background_;
};

}  // namespace weir
