// hardened kill|errno CALL,CALL... CMD...: runs CMD with these system calls forbidden, as systemd's SystemCallFilter
// does.
#include <errno.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

int main(int count, char** words) {
  if (count < 4) return 125;
  const uint32_t action = strcmp(words[1], "kill") == 0 ? SCMP_ACT_KILL_PROCESS : SCMP_ACT_ERRNO(EPERM);
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  for (const char* name = strtok(words[2], ","); name != NULL; name = strtok(NULL, ",")) {
    if (seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(name), 0) != 0) return 125;
  }
  if (seccomp_load(filter) != 0) return 125;
  execvp(words[3], words + 3);
  return 127;
}
