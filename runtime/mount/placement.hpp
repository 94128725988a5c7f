// Where in a stack's state each module and channel lives, and the shape that tells clients so.
#pragma once

#include "runtime/mount/arena.hpp"
#include "runtime/plan/plan.hpp"

namespace weir {

class Placement {
 public:
  /// Makes room for `plan`. Modules that keep their id and type, and all channels, stay where they are.
  void fit(const Plan& plan);

  /// The shape of the plan that was fitted last, but for the members that name the stack and its epoch.
  [[nodiscard]] Result<std::vector<std::byte>> shape_of(const Plan& plan) const;

  [[nodiscard]] bool has_room_for(ChannelId channel) const {
    return counters_.contains(static_cast<uint32_t>(channel) / channels_per_chunk);
  }
  /// All the memory of one channel.
  [[nodiscard]] std::vector<Block> blocks_of(ChannelId channel) const;
  std::vector<Block> take_reused() { return arena_.take_reused(); }
  [[nodiscard]] uint32_t state_size() const { return arena_.end(); }
  void skip_to(uint32_t offset) { arena_.skip_to(offset); }

  /// For a journal, and back.
  [[nodiscard]] Value record() const;
  static Result<Placement> from_record(const Value& record);

 private:
  /// By chunk number.
  using Chunks = std::map<uint32_t, Block>;

  struct ModulePlace {
    Block shared;
    uint32_t channel_stride = 0;
    Chunks chunks;
  };

  static std::string key_of(const PlannedModule& module);

  Arena arena_{sizeof(StateHeader)};
  Chunks counters_;
  Block made_channels_;
  std::map<std::string, ModulePlace> modules_;
};

}  // namespace weir
