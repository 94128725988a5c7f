// A mounted stack, with the settings that it was made from.
#pragma once

#include "runtime/mount/draft.hpp"
#include "runtime/mount/watch.hpp"

namespace weir {

class Journal;

class LiveStack {
 public:
  /// Marks a stack as being changed. A change may release the control lock, and no other change may begin meanwhile.
  class Claim {
   public:
    explicit Claim(LiveStack& stack) : stack_{stack} { stack_.is_changing_ = true; }
    Claim(const Claim&) = delete;
    ~Claim() { stack_.is_changing_ = false; }

   private:
    LiveStack& stack_;
  };

  /// Each change that a restart should know of is written to `journal`, unless that is null.
  LiveStack(std::unique_ptr<MountedStack> mounted, Settings settings, const Journal* journal);

  [[nodiscard]] Draft draft(const Moment& now) const { return {settings_, now}; }
  [[nodiscard]] bool is_changing() const { return is_changing_; }
  /// The caller has a Claim. A failure changes nothing. Returns the plan's warnings.
  Result<Warnings> change(Draft::Planned planned);
  [[nodiscard]] Result<> record() const;

  /// Stops and starts the modules of a store whose device has failed.
  Result<> restart(const Moment& now);

  /// When a rule or the overlay expires, a timetable moves on, or channels are to be reclaimed.
  [[nodiscard]] Due due() const { return {std::min(due_.steady, next_reclaim_), due_.wall}; }
  /// Does what is due.
  Result<> poll(const Moment& now, bool was_clock_set);
  enum class Reclaimer : uint8_t { runtime, controller };
  /// Frees idle channels. Clients make channels without telling the runtime, so it calls this whenever it is awake
  /// anyway, and so does a controller's `collect`.
  void reclaim_channels(Instant now, Reclaimer reclaimer = Reclaimer::controller);
  [[nodiscard]] Watch& watch() { return watch_; }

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
  /// Tells the callers of each channel what the overlay asks of them.
  void mark_channels();

  std::unique_ptr<MountedStack> mounted_;
  Settings settings_;
  const Journal* journal_;
  Due due_;
  Watch watch_;
  Instant next_reclaim_ = Instant::max();
  bool is_changing_ = false;
};

}  // namespace weir
