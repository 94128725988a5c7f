// Calls that change who the caller is, or what it may do.
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>

#include "process.hpp"
#include "wrap.hpp"

// vfork returns twice on one stack, so its wrapper may leave no frame.
WEIR_WRAP_BY_JUMP(vfork, weir_before_vfork);
WEIR_WRAP_BY_JUMP(__vfork, weir_before_vfork);

namespace weir::intercept {
namespace {

int after_setting_ids(int result) {
  if (result == 0) after_change_of_user();
  return result;
}

/// The new user may have no right to the files that this process keeps open by itself.
template <class Call, class... Ids>
int set_user(Call call, Ids... ids) {
  store::share_all();
  return after_setting_ids(call(ids...));
}

/// It may be another thread that was renamed, and this one cannot reach that thread's leases.
int after_renaming_thread(int result) {
  if (result == 0 && is_governing()) stacks.recall_leases(true);
  return result;
}

struct CloneStart {
  int (*function)(void*);
  void* argument;
};

int start_in_new_process(void* start) {
  after_fork_in_child();
  return static_cast<CloneStart*>(start)->function(static_cast<CloneStart*>(start)->argument);
}

}  // namespace

extern "C" [[gnu::used]] void* weir_before_vfork() {
  static constinit std::atomic<void*> next{nullptr};
  if (next == nullptr) next = next_symbol("vfork");
  before_fork();
  // The child must not attach in its parent's memory.
  this_thread.may_be_vfork_child = attach_early();
  return next;
}

// Neither runs the handlers that fork does.
WEIR_WRAP(pid_t, _Fork) {
  before_fork();
  const pid_t child = next__Fork();
  if (child == 0) after_fork_in_child();
  return child;
}
WEIR_WRAP(int, clone, int (*function)(void*), void* stack, int flags, void* argument, pid_t* parent_tid, void* tls,
          pid_t* child_tid) {
  if ((flags & CLONE_FILES) == 0) before_fork();
  if ((flags & CLONE_VFORK) != 0) this_thread.may_be_vfork_child = attach_early();
  if ((flags & (CLONE_VM | CLONE_SETTLS)) != 0 || function == nullptr) {
    return next_clone(function, stack, flags, argument, parent_tid, tls, child_tid);
  }
  CloneStart start{function, argument};
  return next_clone(start_in_new_process, stack, flags, &start, parent_tid, tls, child_tid);
}

WEIR_WRAP(int, setuid, uid_t user) { return set_user(next_setuid, user); }
WEIR_WRAP(int, seteuid, uid_t user) { return set_user(next_seteuid, user); }
WEIR_WRAP(int, setreuid, uid_t real, uid_t effective) { return set_user(next_setreuid, real, effective); }
WEIR_WRAP(int, setresuid, uid_t real, uid_t effective, uid_t saved) {
  return set_user(next_setresuid, real, effective, saved);
}
WEIR_WRAP(int, setgid, gid_t group) { return after_setting_ids(next_setgid(group)); }
WEIR_WRAP(int, setegid, gid_t group) { return after_setting_ids(next_setegid(group)); }
WEIR_WRAP(int, setregid, gid_t real, gid_t effective) { return after_setting_ids(next_setregid(real, effective)); }
WEIR_WRAP(int, setresgid, gid_t real, gid_t effective, gid_t saved) {
  return after_setting_ids(next_setresgid(real, effective, saved));
}
WEIR_WRAP(int, setgroups, size_t count, const gid_t* groups) {
  return after_setting_ids(next_setgroups(count, groups));
}
WEIR_WRAP(int, initgroups, const char* user, gid_t group) { return after_setting_ids(next_initgroups(user, group)); }

WEIR_WRAP(int, pthread_setname_np, pthread_t thread, const char* name) {
  return after_renaming_thread(next_pthread_setname_np(thread, name));
}
WEIR_WRAP(int, prctl, int option, long first, long second, long third, long fourth) {
  if (option == PR_SET_SECCOMP && (first == SECCOMP_MODE_STRICT || second != 0)) prepare_for_confinement();
  const int result = next_prctl(option, first, second, third, fourth);
  return option == PR_SET_NAME ? after_renaming_thread(result) : result;
}

}  // namespace weir::intercept
