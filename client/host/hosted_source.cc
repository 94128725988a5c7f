#include <sys/stat.h>

#include <mutex>
#include <weir/door.hpp>
#include <weir/files.hpp>

#include "base/directory.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "client/host/sharing_server.hpp"
#include "client/process.hpp"
#include "client/source.hpp"
#include "runtime/mount/live_stack.hpp"
#include "runtime/mount/runtime.hpp"
#include "runtime/plan/registry.hpp"

namespace weir::native {
namespace {

namespace fs = std::filesystem;

Peer this_process() {
  const Credentials own = own_credentials();
  return {own.user, own.group, own.pid, own.other_groups};
}

/// Of the call that this thread is making through a port.
thread_local constinit Waiter* own_waiter = nullptr;

CallerState state_of_own_thread(const Caller& /*caller*/) {
  own_waiter->may_wait();
  return own_waiter->is_expedited() ? CallerState::told_to_stop : CallerState::waiting;
}

class HostedSource final : public Source {
 public:
  ~HostedSource() override {
    // The threads and the files are the parent's.
    if (is_in_child()) {
      std::ignore = server_.release();
      std::ignore = port_.release();
      std::ignore = runtime_.release();
      std::ignore = lock_.release();
      return;
    }
    server_.reset();
    port_.reset();
    runtime_.reset();
    std::error_code ignored;
    if (!directory.empty()) fs::remove_all(directory, ignored);
  }

  Result<> host(Plan plan) {
    std::error_code unknown;
    const fs::path parent = ::access("/dev/shm", W_OK | X_OK) == 0 ? "/dev/shm" : fs::temp_directory_path(unknown);
    remove_abandoned_runtimes(parent, host_directory_prefix);
    std::string name = (parent / host_directory_prefix).string() + "XXXXXX";
    if (::mkdtemp(name.data()) == nullptr)
      return system_failure("cannot make a directory in {}", in_quotes(parent.native()));
    directory = name;
    lock_ = std::make_unique<DirectoryLock>(WEIR_TRY(DirectoryLock::take(directory)));
    runtime_ = WEIR_TRY(Runtime::create(directory, Runtime::Scope::one_run, {.guards_segments = false}));
    const std::string mount = plan.mount.text();
    WEIR_TRY(runtime_->mount(std::move(plan)));
    stack_ = &WEIR_TRY(runtime_->stack(this_process(), mount))->mounted();
    facts = stack_->facts();
    ends_at_fork = true;
    // A device needs a queue's buffer, which is aligned and can be registered with the kernel.
    if (facts.is_queued && (mount.starts_with("kv::") || facts.holds_files)) {
      port_ = stack_->enter();
      static_cast<DoorPort&>(*port_).caller_state = state_of_own_thread;
    }
    return {};
  }

  Result<> share() override {
    if (!ends_at_fork) return {};
    const auto lock = WEIR_TRY(enter());
    if (server_) return {};
    host_ = source_at(directory, facts);
    server_ = WEIR_TRY(SharingServer::start(*runtime_, mutex_, directory));
    ends_at_fork = false;
    return {};
  }

  void after_fork_in_child() override {
    if (server_) server_->after_fork_in_child();
  }

  Result<OpenedQueue> open_queue(uint32_t depth, Bytes buffers) override {
    if (Source* host = other_host()) return host->open_queue(depth, buffers);
    const auto lock = WEIR_TRY(enter());
    return runtime_->queues().open(stack_->for_queues(), this_process(), {depth, buffers, process_names()});
  }

  Result<Descriptor> open_pipe(uint64_t queue) override {
    if (Source* host = other_host()) return host->open_pipe(queue);
    const auto lock = WEIR_TRY(enter());
    return runtime_->queues().open_pipe(queue, this_process());
  }

  Result<Descriptor> open_segment(SegmentName::Part part) override {
    if (Source* host = other_host()) return host->open_segment(part);
    const auto lock = WEIR_TRY(enter());
    return stack_->open_segment(part, this_process());
  }

  Result<Descriptor> open_liveness_directory() override {
    if (Source* host = other_host()) return host->open_liveness_directory();
    const auto lock = WEIR_TRY(enter());
    return runtime_->open_segment(this_process(), liveness_directory_name);
  }

  [[nodiscard]] bool has_port() const override { return port_ && !is_in_child(); }

  int64_t call(Request& request, Waiter& waiter) override {
    ThreadName room;
    const Caller caller{own_.user,        own_.group,
                        own_.pid,         own_.other_groups,
                        names_.program,   names_.resolved_program,
                        names_.job,       facts.reads_thread ? thread_name(room) : "",
                        thread_context(), names_.account};
    request.caller = &caller;
    request.kind = facts.holds_files ? Kind::file : Kind::key_value;
    if (facts.holds_files) request.flags |= files::flag::from_library;
    own_waiter = &waiter;
    const int64_t result = port_->call(request);
    own_waiter = nullptr;
    request.caller = nullptr;
    if (result != kills_caller) return result;
    waiter.kill_caller();
    return -EINTR;
  }

 private:
  [[nodiscard]] bool is_in_child() const { return forks_ != fork_count(); }

  /// In a child of the process that has shared the stack, the way to that process. Otherwise null.
  Source* other_host() {
    if (!is_in_child() || ends_at_fork) return nullptr;
    host_->timeout = timeout.load();
    return host_.get();
  }

  Result<std::unique_lock<std::mutex>> enter() {
    if (is_in_child()) return fail("a hosted stack does not pass through fork without weir_share", Fault::bad_input);
    return std::unique_lock{mutex_};
  }

  const uint32_t forks_ = fork_count();
  std::mutex mutex_;
  std::unique_ptr<DirectoryLock> lock_;
  std::unique_ptr<Runtime> runtime_;
  const MountedStack* stack_ = nullptr;
  std::unique_ptr<LocalPort> port_;
  std::unique_ptr<SharingServer> server_;
  std::shared_ptr<Source> host_;
  const Credentials own_ = own_credentials();
  const CallerNames& names_ = process_names();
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
