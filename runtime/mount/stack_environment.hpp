// One stack's view of its runtime.
#pragma once

#include <filesystem>

#include "runtime/mount/known_images.hpp"
#include "runtime/mount/stack_lookup.hpp"

namespace weir {

class PortGroup;

/// A stack is given an id that is larger than every earlier one, so ids tell the order of mounting.
StackId new_stack_id();
void note_stack_id(StackId id);

class RuntimeEnvironment final : public StackEnvironment {
 public:
  RuntimeEnvironment(const std::filesystem::path& runtime_directory, StackId id, const StackLookup* lookup);

  /// Before the modules of `plan` start.
  void prepare_for(const Plan& plan);
  Result<std::unique_ptr<LocalPort>> enter(const std::string& name, const std::string& at) override;
  [[nodiscard]] bool has_queue(uint64_t id) const override;
  void report_health(Health health, const std::string& cause) override;
  Result<> check_image(const std::string& image, bool is_missing) override { return images.check(image, is_missing); }
  void note_image(const std::string& image) override;
  /// What was last reported.
  [[nodiscard]] std::pair<Health, std::string> health() const;
  /// Keeps other stacks from looking at this one.
  [[nodiscard]] std::unique_lock<std::mutex> lock_out_links() const;
  [[nodiscard]] const std::shared_ptr<PortGroup>& links() const { return local_ports_; }
  /// When the stack is unmounted.
  void remove_kept_files() const;

  [[nodiscard]] VfsDoor::Opener vfs_door_opener() const { return lookup_->open_vfs_door; }
  [[nodiscard]] bool opens_doors() const { return lookup_ != nullptr && lookup_->opens_doors; }
  /// The stack that was entered last, or none.
  [[nodiscard]] StackId entered() const { return entered_; }

  KnownImages images;

 private:
  StackId id_;
  const StackLookup* lookup_;
  Kind sent_ = Kind::none;
  std::atomic<StackId> entered_{};
  std::shared_ptr<PortGroup> local_ports_;
  mutable std::mutex health_mutex_;
  std::pair<Health, std::string> health_;
};

}  // namespace weir
