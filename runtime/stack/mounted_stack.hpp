// A stack in shared memory: its state, and its shape epoch after epoch.
#pragma once

#include <optional>

#include "runtime/inline/stack_view.hpp"
#include "runtime/memory/segment.hpp"
#include "runtime/stack/placement.hpp"

namespace weir {

class Crew;
class Engine;

/// The directory that a stack governs: its name's path, after symbolic links.
std::string resolved_path_of(const MountName& mount);

class MountedStack {
 public:
  /// A queued stack needs a `crew`.
  static Result<std::unique_ptr<MountedStack>> create(const std::filesystem::path& directory, Plan plan, uint32_t layer,
                                                      Clock& clock, Crew* crew = nullptr);
  MountedStack(const MountedStack&) = delete;
  MountedStack& operator=(const MountedStack&) = delete;
  /// Removes the files. Clients that are attached go on as they were.
  ~MountedStack();

  /// Turns the stack into `plan`, keeping the state of what stays. A failure changes nothing.
  /// If only options in shared memory differ, as rates do, the epoch stays.
  Result<> change(Plan plan);
  /// Lets all clients go, those who wait too.
  void release_clients();

  /// What queued modules have said as they started, since the last call.
  [[nodiscard]] std::vector<std::string> take_notes() const;
  [[nodiscard]] Result<Descriptor> open_segment(SegmentName::Part part) const;

  [[nodiscard]] StackId id() const { return id_; }
  [[nodiscard]] uint32_t layer() const { return layer_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const StackView& view() const { return view_; }
  /// Null unless the stack is queued.
  [[nodiscard]] const std::shared_ptr<Engine>& engine() const { return engine_; }

 private:
  MountedStack(std::filesystem::path directory, StackId id, uint32_t layer, Segment state, Clock& clock);

  Result<std::optional<Segment>> draft_shape(const Plan& plan, const Placement& placement);
  Result<> start_engine();
  void stop_engine();
  void clear_new_channels(const Plan& plan);
  void zero(const std::vector<Block>& blocks);
  void announce_change();

  std::filesystem::path directory_;
  StackId id_;
  uint32_t layer_;
  Clock& clock_;
  Segment state_;
  std::optional<Segment> shape_;
  uint32_t epoch_ = 0;
  Placement placement_;
  Plan plan_;
  StackView view_;
  Crew* crew_ = nullptr;
  std::shared_ptr<Engine> engine_;
};

}  // namespace weir
