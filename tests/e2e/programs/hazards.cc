// hazards NAME: does something legal that an interposer is likely to get wrong.
//
// A case reads `data` or writes `out`, in the current directory.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstddef>
#include <semaphore>
#include <thread>
#include <vector>

#include "cases.hpp"

namespace {

constexpr ssize_t block = 4096;
constexpr ssize_t mebibyte = 1 << 20;
char buffer[mebibyte];
int output = -1;

int open_data() { return open("data", O_RDONLY); }
void open_output() { output = open("out", O_WRONLY | O_CREAT | O_APPEND, 0644); }
void read_block(int file) { REQUIRE(pread(file, buffer, block, 0) == block); }

void write_blocks(int count) {
  for (int written = 0; written < count; ++written) REQUIRE(write(output, buffer, block) == block);
}

void await(pid_t child) {
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

/// The handler is installed without SA_RESTART, so a wait that leaks its EINTR shows.
void set_alarm(void (*handler)(int), itimerval timer) {
  struct sigaction action {};
  action.sa_handler = handler;
  REQUIRE(sigaction(SIGALRM, &action, nullptr) == 0 && setitimer(ITIMER_REAL, &timer, nullptr) == 0);
}

/// Reads a block of the file, and then a block of a pipe that has taken the file's number.
void reuse_the_number(void (*close_file)(int)) {
  const int file = open_data();
  read_block(file);
  close_file(file);
  int ends[2];
  REQUIRE(pipe(ends) == 0 && ends[0] == file);
  REQUIRE(write(ends[1], buffer, block) == block && read(ends[0], buffer, block) == block);
}

/// Reads one block in each of 50 children while another thread writes.
void fork_beside_a_busy_thread() {
  open_output();
  std::atomic<bool> done = false;
  std::thread writer([&done] {
    while (!done) {
      write_blocks(1);
      usleep(100);
    }
  });
  for (int count = 0; count < 50; ++count) {
    const pid_t child = fork();
    if (child == 0) {
      read_block(open_data());
      _exit(0);
    }
    await(child);
  }
  done = true;
  writer.join();
}

/// The child swaps a file and a pipe. The parent then reads one block of the file, and one byte of the pipe.
void dup2_in_a_vfork_child() {
  static int file = open_data();
  static int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = vfork();
  if (child == 0) {
    dup2(file, ends[0]);
    dup2(ends[1], file);
    _exit(0);
  }
  await(child);
  read_block(file);
  REQUIRE(write(ends[1], buffer, 1) == 1 && read(ends[0], buffer, 1) == 1);
}

void write_in_a_signal_handler() {
  open_output();
  set_alarm([](int) { REQUIRE(write(output, "!", 1) == 1); }, {.it_interval = {0, 20'000}, .it_value = {0, 20'000}});
  write_blocks(256);
  set_alarm(SIG_IGN, {});
}

void jump_out_of_a_wait() {
  static sigjmp_buf escape;
  open_output();
  if (sigsetjmp(escape, 1) == 0) {
    set_alarm([](int) { siglongjmp(escape, 1); }, {.it_interval = {}, .it_value = {0, 100'000}});
    while (true) REQUIRE(write(output, buffer, mebibyte) == mebibyte);
  }
  write_blocks(8);
}

void* write_for_ever(void* /*unused*/) {
  while (true) REQUIRE(write(output, buffer, mebibyte) == mebibyte);
}

void cancel_a_waiting_thread() {
  open_output();
  pthread_t writer{};
  REQUIRE(pthread_create(&writer, nullptr, write_for_ever, nullptr) == 0);
  usleep(100'000);
  void* result = nullptr;
  REQUIRE(pthread_cancel(writer) == 0 && pthread_join(writer, &result) == 0 && result == PTHREAD_CANCELED);
  write_blocks(8);
}

void check_errno() {
  errno = EDOM;
  const int file = open_data();
  for (int count = 0; count < 64; ++count) read_block(file);
  REQUIRE(access("data", R_OK) == 0 && close(file) == 0 && errno == EDOM);
  REQUIRE(read(file, buffer, 1) == -1 && errno == EBADF);
  REQUIRE(open("missing", O_RDONLY) == -1 && errno == ENOENT);
}

/// A worker reads one block, is named by the main thread, and reads two more.
void name_another_thread() {
  std::binary_semaphore has_started{0};
  std::binary_semaphore has_name{0};
  std::thread worker([&] {
    const int file = open_data();
    read_block(file);
    has_started.release();
    has_name.acquire();
    read_block(file);
    read_block(file);
  });
  has_started.acquire();
  REQUIRE(pthread_setname_np(worker.native_handle(), "rocksdb:low") == 0);
  has_name.release();
  worker.join();
}

/// Reads 64 blocks under a filter that kills the process for any system call but these.
void read_under_seccomp(std::initializer_list<unsigned> allowed) {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned call : allowed) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  const int file = open_data();
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
  for (int count = 0; count < 64; ++count) read_block(file);
  _exit(0);
}

const e2e::Cases cases{
    {"reuse_after_close", [] { reuse_the_number([](int file) { close(file); }); }},
    {"reuse_after_fclose", [] { reuse_the_number([](int file) { fclose(fdopen(file, "r")); }); }},
    {"reuse_after_close_range", [] { reuse_the_number([](int file) { close_range(file, ~0U, 0); }); }},
    {"reuse_after_closefrom", [] { reuse_the_number(closefrom); }},
    {"reuse_after_syscall", [] { reuse_the_number([](int file) { syscall(SYS_close, file); }); }},
    {"fork_beside_a_busy_thread", fork_beside_a_busy_thread},
    {"dup2_in_a_vfork_child", dup2_in_a_vfork_child},
    {"write_in_a_signal_handler", write_in_a_signal_handler},
    {"jump_out_of_a_wait", jump_out_of_a_wait},
    {"cancel_a_waiting_thread", cancel_a_waiting_thread},
    {"check_errno", check_errno},
    {"name_another_thread", name_another_thread},
    {"seccomp_with_only_its_own_calls",
     [] {
       read_under_seccomp({SYS_pread64, SYS_exit_group});
     }},
    {"seccomp_with_common_calls",
     [] {
       read_under_seccomp({SYS_pread64, SYS_exit_group, SYS_futex, SYS_clock_gettime, SYS_clock_nanosleep, SYS_fstat,
                           SYS_newfstatat, SYS_lseek, SYS_fcntl, SYS_getpid, SYS_gettid, SYS_rt_sigprocmask});
     }},
};

}  // namespace

int main(int argc, char** argv) { return e2e::run_case(cases, argc, argv); }
