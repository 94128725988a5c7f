// One stack's view of its runtime.
#pragma once

#include <filesystem>

#include "runtime/stack/neighbourhood.hpp"

namespace weir {

/// A stack is given an id that is larger than every earlier one, so ids tell the order of mounting.
StackId new_stack_id();
void note_stack_id(StackId id);

class StackSurroundings final : public Surroundings {
 public:
  StackSurroundings(const std::filesystem::path& runtime_directory, StackId id, const Neighbourhood* neighbourhood);

  /// Before the modules of `plan` start.
  void prepare_for(const Plan& plan);
  Result<std::unique_ptr<Entrance>> enter(const std::string& name, const std::string& at) override;
  [[nodiscard]] bool has_queue(uint64_t id) const override;
  /// When the stack is unmounted.
  void remove_kept_files() const;

  [[nodiscard]] bool opens_doors() const { return neighbourhood_ != nullptr && neighbourhood_->opens_doors; }
  /// The stack that was entered last, or none.
  [[nodiscard]] StackId entered() const { return entered_; }

 private:
  StackId id_;
  const Neighbourhood* neighbourhood_;
  Kind sent_ = Kind::none;
  StackId entered_{};
};

}  // namespace weir
