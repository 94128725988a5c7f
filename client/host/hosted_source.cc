#include <sys/stat.h>

#include <mutex>
#include <weir/stack_environment.hpp>

#include "base/directory.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "client/process.hpp"
#include "client/source.hpp"
#include "runtime/mount/live_stack.hpp"
#include "runtime/mount/runtime.hpp"
#include "runtime/plan/registry.hpp"

namespace weir::native {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view directory_prefix = "weir-host-";

Peer this_process() {
  const Credentials own = own_credentials();
  return {own.user, own.group, own.pid, own.other_groups};
}

class HostedSource final : public Source {
 public:
  ~HostedSource() override {
    // The threads and the files are the parent's.
    if (forks_ != fork_count()) {
      std::ignore = runtime_.release();
      std::ignore = lock_.release();
      return;
    }
    runtime_.reset();
    std::error_code ignored;
    if (!directory_.empty()) fs::remove_all(directory_, ignored);
  }

  Result<> host(Plan plan) {
    std::error_code unknown;
    const fs::path parent = ::access("/dev/shm", W_OK | X_OK) == 0 ? "/dev/shm" : fs::temp_directory_path(unknown);
    remove_abandoned_runtimes(parent, directory_prefix);
    std::string name = (parent / directory_prefix).string() + "XXXXXX";
    if (::mkdtemp(name.data()) == nullptr)
      return system_failure("cannot make a directory in {}", in_quotes(parent.native()));
    directory_ = name;
    lock_ = std::make_unique<DirectoryLock>(WEIR_TRY(DirectoryLock::take(directory_)));
    runtime_ = WEIR_TRY(Runtime::create(directory_, Runtime::Scope::one_run, {.guards_segments = false}));
    const std::string mount = plan.mount.text();
    WEIR_TRY(runtime_->mount(std::move(plan)));
    stack_ = &WEIR_TRY(runtime_->stack(this_process(), mount))->mounted();
    facts = stack_->facts();
    return {};
  }

  Result<OpenedQueue> open_queue(uint32_t depth, Bytes buffers) override {
    const auto lock = WEIR_TRY(enter());
    return runtime_->queues().open(stack_->for_queues(), this_process(), {depth, buffers, process_names()});
  }

  Result<Descriptor> open_pipe(uint64_t queue) override {
    const auto lock = WEIR_TRY(enter());
    return runtime_->queues().open_pipe(queue, this_process());
  }

  Result<Descriptor> open_segment(SegmentName::Part part) override {
    const auto lock = WEIR_TRY(enter());
    return stack_->open_segment(part, this_process());
  }

  Result<Descriptor> open_liveness_directory() override {
    const auto lock = WEIR_TRY(enter());
    return runtime_->open_segment(this_process(), liveness_directory_name);
  }

 private:
  Result<std::unique_lock<std::mutex>> enter() {
    if (forks_ != fork_count()) return fail("a hosted stack does not pass through fork", Fault::bad_input);
    return std::unique_lock{mutex_};
  }

  const uint32_t forks_ = fork_count();
  std::mutex mutex_;
  fs::path directory_;
  std::unique_ptr<DirectoryLock> lock_;
  std::unique_ptr<Runtime> runtime_;
  const MountedStack* stack_ = nullptr;
};

}  // namespace

Result<const ModuleType*> find_type(const std::string& module_type) { return find_module_type({module_type}); }

Result<std::shared_ptr<Source>> hosted_source(const std::string& file) {
  const Value document = WEIR_TRY(load_yaml(file));
  Plan plan = WEIR_TRY(in_file(file, plan_stack(document)));
  auto source = std::make_shared<HostedSource>();
  WEIR_TRY(source->host(std::move(plan)));
  return source;
}

}  // namespace weir::native
