// older_kernel 4.18|5.14 CMD...: runs CMD under a filter that answers newer calls and flags as that kernel does.
//
// A filter cannot see flags that lie in memory, as those of openat2 and io_uring_setup do, nor change what a call
// returns, as uname and the files of /proc do.
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static scmp_filter_ctx filter;
/// 418 or 514.
static int version;

static void add(int since, int error, int call, unsigned count, const struct scmp_arg_cmp* conditions) {
  if (version < since && seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(error), call, count, conditions) != 0) {
    fprintf(stderr, "older_kernel: no rule for call %d\n", call);
    _exit(125);
  }
}

static void refuse_flag(int since, int error, const char* call, unsigned argument, uint64_t flag) {
  const struct scmp_arg_cmp condition = {argument, SCMP_CMP_MASKED_EQ, flag, flag};
  add(since, error, seccomp_syscall_resolve_name(call), 1, &condition);
}

static void refuse_values(int since, int error, const char* call, unsigned argument, uint32_t first, uint32_t last) {
  for (uint32_t value = first; value <= last; ++value) {
    const struct scmp_arg_cmp condition = {argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value};
    add(since, error, seccomp_syscall_resolve_name(call), 1, &condition);
  }
}

static void refuse_what_came_before_5_14(void) {
  // From pidfd_send_signal to memfd_secret.
  for (int call = 424; call <= 447; ++call) add(514, ENOSYS, call, 0, NULL);
  refuse_flag(500, EINVAL, "seccomp", 1, 1U << 3U);  // NEW_LISTENER
  refuse_flag(507, EINVAL, "seccomp", 1, 1U << 4U);  // TSYNC_ESRCH
  refuse_flag(508, EINVAL, "utimensat", 3, 0x1000);  // AT_EMPTY_PATH
  refuse_flag(507, EINVAL, "mremap", 3, 4);          // DONTUNMAP
  refuse_values(514, EINVAL, "madvise", 2, 20, 23);  // from COLD to POPULATE_WRITE
}

static void refuse_flags_that_came_later(void) {
  refuse_flag(519, EINVAL, "seccomp", 1, 1U << 5U);                // WAIT_KILLABLE_RECV
  refuse_values(606, EINVAL, "ioctl", 1, 0x40082104, 0x40082104);  // SECCOMP_IOCTL_NOTIF_SET_FLAGS
  refuse_values(518, EINVAL, "madvise", 2, 24, 25);                // DONTNEED_LOCKED and COLLAPSE
  refuse_flag(603, EINVAL, "memfd_create", 1, 8);                  // NOEXEC_SEAL
  refuse_flag(603, EINVAL, "memfd_create", 1, 16);                 // EXEC
  refuse_values(610, EINVAL, "fcntl", 1, 1027, 1028);              // DUPFD_QUERY and CREATED_QUERY
  for (unsigned bit = 5; bit < 9; ++bit) {                         // from NOAPPEND on
    refuse_flag(609, EOPNOTSUPP, "preadv2", 5, 1U << bit);
    refuse_flag(609, EOPNOTSUPP, "pwritev2", 5, 1U << bit);
  }
  if (version < 514) return;
  refuse_flag(605, EINVAL, "move_mount", 4, 0x200);            // BENEATH
  refuse_flag(609, EINVAL, "pidfd_open", 1, O_EXCL);           // THREAD
  refuse_values(515, EINVAL, "io_uring_register", 1, 19, 40);  // from IOWQ_MAX_WORKERS on
}

int main(int count, char** words) {
  if (count < 3 || (strcmp(words[1], "4.18") != 0 && strcmp(words[1], "5.14") != 0)) return 125;
  version = words[1][0] == '4' ? 418 : 514;
  filter = seccomp_init(SCMP_ACT_ALLOW);
  // Setuid programs keep their rights where the caller may leave them so.
  seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, geteuid() != 0);
  seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ALLOW);
  for (int call = 448; call < 512; ++call) add(515, ENOSYS, call, 0, NULL);
  refuse_what_came_before_5_14();
  refuse_flags_that_came_later();
  if (seccomp_load(filter) != 0) return 125;
  execvp(words[2], words + 2);
  return 127;
}
