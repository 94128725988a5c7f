// A mounted stack, with the settings that it was made from.
#pragma once

#include <functional>

#include "runtime/live/draft.hpp"
#include "runtime/stack/mounted_stack.hpp"

namespace weir {

class LiveStack {
 public:
  /// Is told of each change that a restart should know of.
  using Recorder = std::function<Result<>(const LiveStack& stack)>;

  LiveStack(std::unique_ptr<MountedStack> mounted, Settings settings, Recorder recorder = {});

  [[nodiscard]] Draft draft(const Moment& now) const { return {settings_, now}; }
  /// A failure changes nothing. Returns the plan's warnings.
  Result<Warnings> change(Draft::Planned planned);
  [[nodiscard]] Result<> record() const { return recorder_ ? recorder_(*this) : Result<>{}; }

  /// When a lease ends or a timetable moves on.
  [[nodiscard]] const Due& due() const { return due_; }
  /// Does what is due.
  Result<> keep_time(const Moment& now);

  /// The document that governs now: with the overlay, and with each timetable's present rate.
  [[nodiscard]] Result<Value> in_force(const Moment& now) const;

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] MountedStack& mounted() const { return *mounted_; }
  [[nodiscard]] const Plan& plan() const { return mounted_->plan(); }
  [[nodiscard]] const StackView& view() const { return mounted_->view(); }
  [[nodiscard]] StackId id() const { return mounted_->id(); }
  [[nodiscard]] uint32_t layer() const { return mounted_->layer(); }

 private:
  void find_due();

  std::unique_ptr<MountedStack> mounted_;
  Settings settings_;
  Recorder recorder_;
  Due due_;
};

}  // namespace weir
