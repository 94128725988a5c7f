#include "tools/weir/run/run_stores.hpp"

#include <sys/wait.h>

#include <thread>
#include <weir/path.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "base/processes.hpp"
#include "guest/attach/fixed_text.hpp"
#include "runtime/mount/mount_device.hpp"
#include "runtime/mount/mounted_stack.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/mount_namespace.hpp"

namespace weir::cli {
namespace {

/// The store's StateHeader::vfs_device. Nothing if the stack holds no files.
std::optional<uint32_t> vfs_device_of(const RuntimeAddress& runtime, const MountName& store) {
  Result<control::Client> client = control::Client::connect(runtime.directory);
  if (!client) return {};
  const Value listed = client->call("stage_info").value_or(Value{});
  // The stack of a run's limits may have the same name.
  for (const Value& stack : items_at(listed, "stacks")) {
    if (text_at(stack, "mount") != store.text()) continue;
    const Result<Value> facts = client->call("open_stack", Value::map({{"stack", text_at(stack, "id")}}));
    if (!facts || !flag_at(*facts, "holds_files")) continue;
    const SegmentName name{StackId{number_in<uint64_t>(text_at(stack, "id"))}, SegmentName::Part::state};
    uint32_t device = 0;
    if (client->call("open_segment", Value::map({{"name", name.text()}})))
      std::ignore = ::pread(client->take_passed().get(), &device, sizeof device, offsetof(StateHeader, vfs_device));
    return device;
  }
  return {};
}

bool is_within_any(std::string_view path, const std::vector<std::string>& directories) {
  return std::ranges::any_of(directories, [&](const std::string& directory) { return is_within(path, directory); });
}

/// Weir's helpers, such as the seccomp supervisor, end just after the command. Whatever is left then lives on.
void await_descendants() {
  const Instant deadline = std::chrono::steady_clock::now() + 500ms;
  for (pid_t ended = 0;
       (ended = ::waitpid(-1, nullptr, WNOHANG)) >= 0 && std::chrono::steady_clock::now() < deadline;) {
    if (ended == 0) std::this_thread::sleep_for(500us);
  }
}

}  // namespace

RunStores::RunStores() {
  std::error_code unknown;
  working_directory_ = std::filesystem::current_path(unknown);
}

void RunStores::add(JoinedRuntime runtime) {
  if (runtime.hold) {
    const JoinRecord& record = runtime.hold->runtime();
    // From any other namespace, this run would come to see other files than its caller does.
    if (!record.outer_mount_namespace.empty() && record.outer_mount_namespace == own_mount_namespace()) {
      const auto covers_directory = [&](const MountName& store) {
        return store.kind == Kind::file && is_within(working_directory_, resolved_path_of(store));
      };
      const bool is_covered = std::ranges::any_of(runtime.stores, covers_directory);
      enter_mount_namespace_of(record.pid, is_covered ? "/" : working_directory_);
    }
  }
  runtimes_.push_back(std::move(runtime));
}

void RunStores::find_mounts() {
  for (JoinedRuntime& runtime : runtimes_) {
    // The enclosing run outlasts this one, and waits for the runtime.
    if (is_inherited_runtime(runtime.address.directory)) runtime.hold.reset();
    for (const MountName& store : runtime.stores) {
      const std::optional<uint32_t> device = vfs_device_of(runtime.address, store);
      if (!device) continue;
      const std::string path = resolved_path_of(store);
      has_private_mount_ = has_private_mount_ || (*device != 0 && runtime.hold);
      const bool is_mounted = *device != 0 && *device == mount_device(path);
      (is_mounted ? mounted_ : unmounted_).push_back(path);
      if (is_mounted || system_call(SYS_faccessat, AT_FDCWD, path.c_str(), W_OK) != 0) continue;
      say(
          fmt::format("warning: {} also exists outside the stack, and cannot be covered by a FUSE mount, so what "
                      "bypasses the interposer is not stored",
                      in_quotes(path)));
    }
  }
}

bool RunStores::may_hide(const std::string& program) const {
  const auto is_hidden = [&](std::string_view path) {
    return is_within_any((std::filesystem::path{working_directory_} / path).lexically_normal().native(), unmounted_);
  };
  if (program.find('/') != std::string::npos) return is_hidden(program);
  const std::string search_path = environment_variable("PATH");
  for (std::string_view rest = search_path; !rest.empty();) {
    if (is_hidden(guest::take_until(rest, ":"))) return true;
  }
  return false;
}

Result<> RunStores::enter_working_directory() const {
  if (!is_within_any(working_directory_, mounted_) || ::chdir(working_directory_.c_str()) == 0) return {};
  return system_failure("the store covers the working directory, and cannot enter {}", in_quotes(working_directory_));
}

void RunStores::leave() {
  await_descendants();
  for (JoinedRuntime& runtime : runtimes_) {
    if (runtime.hold) runtime.hold->leave();
  }
}

}  // namespace weir::cli
