// Keeps a private runtime that has stores alive, and waits for its end when nobody else needs it.
#pragma once

#include <filesystem>
#include <optional>
#include <weir/result.hpp>

#include "base/descriptor.hpp"
#include "tools/weir/run/link_text.hpp"

namespace weir::cli {

/// What a private runtime's directory tells the runs that would join its stores.
struct JoinRecord {
  RuntimeAddress address;
  pid_t pid = 0;
  /// If the runtime has a mount namespace of its own, the one from which that was copied.
  std::string outer_mount_namespace{};

  static std::optional<JoinRecord> read(const std::filesystem::path& directory);
  [[nodiscard]] Result<> write() const;
};

/// Makes and locks a file in a new runtime's directory. Whoever keeps the descriptor has not finished with the stores.
Descriptor lock_until_stores_close(const std::filesystem::path& directory);
/// Waits until nobody keeps that descriptor.
void await_stores_closed(const std::filesystem::path& directory);

class RuntimeHold {
 public:
  /// Nothing if the runtime is ending.
  static std::optional<RuntimeHold> take(const JoinRecord& runtime);

  /// Tells the runtime that no process is about to attach. A new runtime waits for that.
  void clear_arrivals() const;
  /// Lets go. Unless another process holds the runtime, this returns once its stores are unmounted and their images
  /// unlocked. The caller must have unmapped the runtime's namespace.
  void leave();

  [[nodiscard]] const JoinRecord& runtime() const { return runtime_; }

 private:
  [[nodiscard]] bool is_held_by_others() const;

  JoinRecord runtime_;
  Descriptor names_;
  Descriptor stores_lock_;
};

}  // namespace weir::cli
