#include "process.hpp"

#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "copies.hpp"
#include "deep_binding.hpp"
#include "files.hpp"
#include "guest/attach/filter.hpp"
#include "guest/attach/launch.hpp"
#include "guest/attach/probe.hpp"
#include "guest/attach/redirected_directory.hpp"
#include "libraries.hpp"
#include "move_lock.hpp"
#include "working_directory.hpp"
#include "wrap.hpp"

namespace weir::intercept {

constinit __thread Thread this_thread{};
constinit guest::Runtimes runtimes;
constinit guest::Stacks stacks{runtimes};
constinit guest::Queues queues{runtimes};
WEIR_USED_AT_START constinit Caller process_caller{};
constinit std::atomic<bool> detail::is_governing{false};
constinit std::atomic<bool> detail::is_confined{false};
constinit const char* detail::is_single_threaded = "";

namespace {

/// Not by getenv, which a shell replaces with one that is not ready yet.
std::string_view value_of(const char* name) {
  const char* value = guest::find_variable(environ, name);
  return value != nullptr ? value : "";
}

/// A copy, since a program may write over its environment to set its title.
class KeptText {
 public:
  void set(std::string_view text) {
    size_ = std::min(text.size(), letters_.size());
    std::copy_n(text.begin(), size_, letters_.begin());
  }
  [[nodiscard]] std::string_view view() const { return {letters_.data(), size_}; }

 private:
  size_t size_ = 0;
  std::array<char, 256> letters_{};
};

struct KeptLabel {
  void read(const guest::LabelVariables& variables) {
    const guest::Label label = guest::label_in(variables, value_of);
    name.set(label.name);
    slurm_job.set(label.slurm_job);
  }
  [[nodiscard]] guest::Label label() const { return {name.view(), slurm_job.view()}; }

  KeptText name;
  KeptText slurm_job;
};

struct Identity {
  KeptText program;
  KeptText resolved_program;
  KeptLabel job;
  KeptLabel account;
  KeptText context;
  std::array<uint32_t, 1024> other_groups{};
};

constinit Identity identity;
constinit std::atomic<bool> has_begun_set_up{false};
constinit std::atomic<bool> is_set_up{false};
constinit std::atomic<bool> is_attached{false};
constinit std::atomic<bool> is_clock_checked{false};
constinit std::string_view interposer_path;

void read_user() {
  process_caller.user = static_cast<uint32_t>(system_call(SYS_geteuid));
  process_caller.group = static_cast<uint32_t>(system_call(SYS_getegid));
  const long count = system_call(SYS_getgroups, identity.other_groups.size(), identity.other_groups.data());
  process_caller.other_groups = {identity.other_groups.data(), static_cast<size_t>(std::max(count, 0L))};
}

void read_identity() {
  process_caller.pid = static_cast<uint32_t>(system_call(SYS_getpid));
  read_user();
  const auto* started_as = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  identity.program.set(guest::base_name(started_as != nullptr ? started_as : ""));
  guest::FixedText<1024> executable;
  guest::read_link("/proc/self/exe", executable);
  identity.resolved_program.set(guest::base_name(executable.view()));
  identity.job.read(guest::job_variables);
  identity.account.read(guest::account_variables);
  identity.context.set(value_of(guest::context_variable));
  process_caller.program = identity.program.view();
  process_caller.resolved_program = identity.resolved_program.view();
  process_caller.job = identity.job.name.view();
  process_caller.context = identity.context.view();
  process_caller.account = identity.account.name.view();
  inherit_redirected_directory(value_of(guest::directory_variable));
}

const char* own_path() {
  const link_map* library = _r_debug.r_map;
  while (library->l_ld != _DYNAMIC) library = library->l_next;
  return library->l_name;
}

/// Before main, so before the program can close, hide or forbid anything that attaching needs.
void attach() {
  const char* links = guest::find_variable(environ, guest::runtimes_variable);
  if (links == nullptr || *links == '\0') return;
  detail::is_confined = guest::find_variable(environ, guest::confined_variable) != nullptr;
  // Under the whole filter the supervisor charges every call, and none may be charged twice.
  if (!is_confined() && guest::current_filter() == guest::Filter::whole) return;
  interposer_path = own_path();
  runtimes.attach(links, guest::find_variable(environ, guest::warned_variable) != nullptr);
  runtimes.cancel_arrival();
  if (!is_confined()) guest::safe_calls = guest::safe_calls_without_probing(runtimes.links());
  read_identity();
  queues.set_timeout(guest::find_variable(environ, timeout_variable));
  const auto prepare = [] {
    before_fork();
    lock_libraries_for_fork();
  };
  pthread_atfork(prepare, unlock_libraries_in_parent, after_fork_in_child);
  is_attached = true;
  if (!stacks.attach(identity.program.view(), identity.resolved_program.view())) return;
  // Not linked to, since glibc has it only from 2.32 on. The program's own copy comes first, if it has one.
  if (const void* flag = symbol_in_any_library("__libc_single_threaded")) {
    detail::is_single_threaded = static_cast<const char*>(flag);
  }
  store::open_door();
  if (!govern_stdio()) report_obstacle("its C library's stdio is laid out in a way that Weir does not know");
  detail::is_governing = true;
}

void set_up() {
  if (has_begun_set_up.exchange(true)) return;
  attach();
  is_set_up = true;
}

/// Only here is it safe to call the loader. An early attach may come from within malloc's own start.
[[gnu::constructor(101)]] void start() {
  set_up();
  if (is_governing() && !is_confined()) stacks.load_modules();
}

}  // namespace

bool attach_early() {
  // With no environment yet, the C library itself is not ready. Only the first thread may attach: it runs the
  // interposer's constructor, which must not find another thread half way through.
  if (!has_begun_set_up && environ != nullptr && system_call(SYS_gettid) == system_call(SYS_getpid)) {
    const int error = errno;
    set_up();
    errno = error;
  }
  return is_governing();
}

bool is_left_alone() { return is_set_up && !is_governing(); }

void prepare_for_confinement() {
  constexpr int first_descriptors = 64;
  if (is_governing() && !is_confined()) {
    check_clock();
    for (int descriptor = 0; descriptor < first_descriptors; ++descriptor) FileLookup{descriptor}.holds_data();
    refresh_working_directory();
    move_all_copies();
    store::share_all();
    stacks.for_each([](guest::MappedStack& stack) {
      ThreadName unused;
      guest::GuestQueue* queue =
          stack.is_queued() ? queues.borrow(stack, current_caller(false, unused), true) : nullptr;
      if (queue != nullptr) guest::Queues::give_back(*queue, stack);
    });
  }
  if (is_in_vfork_child()) return;
  detail::is_confined = true;
  guest::safe_calls = 0;
}

bool is_in_vfork_child() {
  if (!this_thread.may_be_vfork_child) return false;
  this_thread.may_be_vfork_child = system_call(SYS_getpid) != process_caller.pid;
  return this_thread.may_be_vfork_child;
}

std::optional<guest::Inheritance> inheritance() {
  attach_early();
  if (!is_attached) return std::nullopt;
  return guest::Inheritance{interposer_path,
                            runtimes.text(),
                            identity.job.label(),
                            identity.context.view(),
                            runtimes.has_warned(),
                            is_confined(),
                            identity.account.label(),
                            {},
                            redirected_directory(),
                            has_changed_directory(),
                            is_governing() && changes_paths(stacks.needs())};
}

Caller current_caller(bool wants_thread, ThreadName& name) {
  Caller caller = process_caller;
  if (this_thread.has_context) caller.context = {this_thread.context.data(), this_thread.context_length};
  if (wants_thread && system_call(SYS_prctl, PR_GET_NAME, name.data()) == 0) caller.thread = name.data();
  return caller;
}

void check_clock() {
  if (is_clock_checked.load(std::memory_order_acquire)) return;
  runtimes.calibrate_clock();
  is_clock_checked = true;
}

void report_obstacle(std::string_view obstacle) {
  if (!guest::tolerate_ungoverned(runtimes, identity.program.view(), obstacle)) _exit(guest::own_failure);
}

void before_fork() {
  move_copies_before_fork();
  store::share_all();
}

void after_fork_in_child() {
  // The parent goes on spending its leases.
  this_thread.leases.clear();
  queues.forget_all();
  unlock_libraries_in_child();
  clear_move_locks_in_child();
  end_deep_binding_checks();
  this_thread.may_be_vfork_child = false;
  store::after_fork_in_child();
  this_thread.id = 0;
  this_thread.hint = {};
  process_caller.pid = static_cast<uint32_t>(system_call(SYS_getpid));
  if (!is_confined()) is_clock_checked = false;
}

void after_change_of_user() {
  if (!is_governing() || is_in_vfork_child()) return;
  read_user();
  this_thread.hint = {};
  queues.note_new_credentials();
  store::after_change_of_user();
  stacks.recall_leases(false);
}

/// libweir calls this, if it is there, from weir_set_context.
WEIR_EXPORT(void, weir_intercept_set_context, const char* tag);
void wrap_weir_intercept_set_context(const char* tag) {
  Thread& thread = this_thread;
  const std::string_view text{tag, tag != nullptr ? strnlen(tag, thread.context.size()) : 0};
  if (thread.has_context == (tag != nullptr) && text == std::string_view{thread.context.data(), thread.context_length})
    return;
  thread.has_context = tag != nullptr;
  thread.context_length = static_cast<uint8_t>(text.size());
  std::ranges::copy(text, thread.context.begin());
  thread.leases.clear();
}

}  // namespace weir::intercept
