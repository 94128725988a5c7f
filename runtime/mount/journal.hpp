// What a daemon that was killed needs in order to go on: `stack-ID.journal` for each stack, and `runtime.journal`.
// Each is one JSON object, replaced whole. They describe shared memory, which no reboot keeps, so they are not synced.
#pragma once

#include "runtime/mount/live_stack.hpp"

namespace weir {

class Journal {
 public:
  explicit Journal(std::filesystem::path directory);

  struct Entry {
    uint32_t layer = 0;
    /// Without the overlay, which its controller sends again.
    Settings settings{};
    ExistingState state{};
  };

  [[nodiscard]] Result<> write(const LiveStack& stack) const;
  void remove(StackId id) const;
  /// A journal that cannot be used gives an error, unless it is from before a reboot.
  [[nodiscard]] std::map<StackId, Result<Entry>> read_stacks() const;

  [[nodiscard]] Result<> write_runtime(Value record) const;
  /// Null if the last daemon stopped cleanly.
  [[nodiscard]] Value read_runtime() const;

  /// Removes the journals and segments of all stacks but these, and every file that was half written.
  void remove_all_but(const std::vector<StackId>& kept) const;
  /// Removes the journal, the segments and the kept files of a stack that is not running.
  void remove_files_of(StackId id) const;
  void remove_runtime() const;

 private:
  [[nodiscard]] Result<> write_file(const std::string& name, Value record) const;
  [[nodiscard]] Result<Value> read_file(const std::filesystem::path& path) const;

  std::filesystem::path directory_;
  std::string boot_;
};

}  // namespace weir
