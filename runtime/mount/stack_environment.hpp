// One stack's view of its runtime.
#pragma once

#include <filesystem>
#include <set>
#include <weir/door.hpp>

#include "runtime/engine/status.hpp"
#include "runtime/mount/store_memory.hpp"

namespace weir {

class MountedStack;
class PortGroup;

/// What a runtime tells its stacks, of itself and of each other.
struct StackLookup {
  std::function<Result<const MountedStack*>(const std::string& name)> find;
  bool is_daemon = false;
  /// A daemon uses it for a stack with `vfs: true`, and a private runtime for each file store that does not refuse.
  VfsDoor::Opener open_vfs_door = nullptr;
  bool is_inspected = false;
  /// Any thread may call it.
  std::function<void()> on_health_change{};
  /// Modules start without the control lock, so this guards what `find` searches, and each stack's plan and engine.
  mutable std::mutex mutex{};
};

/// Each id is larger than every earlier id, so ids tell the order of mounting.
StackId new_stack_id();
void note_stack_id(StackId id);

/// Remembers which images have existed, so that an image that is only out of reach is not replaced by an empty one.
/// Each record is a small JSON file, with the format's version, that outlasts a reboot. Any thread may call it.
class KnownImages {
 public:
  /// If the stack `has_run`, all its images must exist. `stack_file` is its file in the configuration folder, if any.
  /// Once the stack has started this is called with neither, since an operator then asks for each new image.
  void expect(bool has_run, const std::filesystem::path& stack_file);

  [[nodiscard]] Result<> check(const std::string& image, bool is_missing);
  void note(const std::string& image);

 private:
  std::mutex mutex_;
  bool expects_all_ = false;
  std::filesystem::path stack_file_;
  std::set<std::string> opened_;
};

/// Keeps the document of a store in the configuration folder, so that its path is known when its file cannot be read.
/// A null value removes the record.
void note_configured_store(const std::filesystem::path& stack_file, const Value& document);
/// A null value if there is no record.
Value last_configured_store(const std::filesystem::path& stack_file);

class RuntimeEnvironment final : public StackEnvironment {
 public:
  RuntimeEnvironment(const std::filesystem::path& runtime_directory, StackId id, const StackLookup* lookup);

  /// Called before the modules of `plan` start.
  void prepare_for(const Plan& plan);
  Result<std::unique_ptr<LocalPort>> enter(const std::string& name, const std::string& at) override;
  [[nodiscard]] bool has_queue(uint64_t id) const override;
  void report_health(Health health, const std::string& cause) override;
  Result<> check_image(const std::string& image, bool is_missing) override { return images.check(image, is_missing); }
  void note_image(const std::string& image) override {
    if (!is_inspected) images.note(image);
  }
  SharedCacheWriter* shared_cache(Kind served) override { return store_memory.cache(served); }
  const CallerTable* caller_table() override { return store_memory.table(); }
  /// What was last reported.
  [[nodiscard]] std::pair<Health, std::string> health() const { return health_.load(); }
  /// Keeps other stacks from looking at this one.
  [[nodiscard]] std::unique_lock<std::mutex> lock_out_links() const;
  /// The stack that was entered last, or zero.
  [[nodiscard]] StackId entered() const { return entered_; }

  KnownImages images;
  StoreMemory store_memory;
  const std::shared_ptr<PortGroup> links;

 private:
  StackId id_;
  const StackLookup* lookup_;
  /// The kind of request that reaches the last module.
  Kind sent_ = Kind::none;
  std::atomic<StackId> entered_{};
  Synchronized<std::pair<Health, std::string>> health_;
};

}  // namespace weir
