#include "tools/weir/unmounted_store.hpp"

#include "base/messages.hpp"
#include "runtime/mount/live_stack.hpp"
#include "runtime/mount/runtime.hpp"
#include "tools/weir/live/target.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {

Result<> read_unmounted(Plan plan, const std::function<Result<>(LocalPort& stack)>& read) {
  std::string directory = (private_directories_parent() / "weir-fsck-XXXXXX").string();
  if (::mkdtemp(directory.data()) == nullptr) return system_failure("cannot make {}", in_quotes(directory));
  const auto mount_and_read = [&]() -> Result<> {
    const std::string name = plan.mount.text();
    const auto runtime = WEIR_TRY(Runtime::create(directory, Runtime::Scope::inspection, {.guards_segments = false}));
    WEIR_TRY(runtime->mount(std::move(plan)));
    const MountedStack& stack = WEIR_TRY(runtime->stack({.is_admin = true}, name))->mounted();
    for (const std::string& note : stack.take_notes()) say(note);
    return read(*stack.enter());
  };
  Result<> outcome = mount_and_read();
  std::error_code ignored;
  std::filesystem::remove_all(directory, ignored);
  return outcome;
}

}  // namespace weir::cli
