// bypass CASE: I/O that the interposer's plain wrappers never see. It is built twice, as `bypass` and `bypass-static`.
// Each case works on the file `data`, which has 1 MiB and 100 bytes unless its test says otherwise.
#define _GNU_SOURCE
#include <aio.h>
#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <liburing.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) require((condition), #condition)

enum { block = 64 * 1024, depth = 4, skipped = 77 };

static char buffers[depth][block];
static volatile sig_atomic_t handled;

static void require(int holds, const char* condition) {
  if (holds) return;
  perror(condition);
  _exit(1);
}

static int input(void) { return open("data", O_RDONLY); }
static int output(void) { return open("copy", O_WRONLY | O_CREAT | O_TRUNC, 0644); }

static off_t size_of(int file) {
  struct stat status;
  REQUIRE(fstat(file, &status) == 0);
  return status.st_size;
}

static long bare_call(long number, long first, long second, long third, long fourth) {
#ifdef __x86_64__
  register long r10 __asm__("r10") = fourth;
  register long r8 __asm__("r8") = 0;
  register long r9 __asm__("r9") = 0;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
#else
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = first;
  register long x1 __asm__("x1") = second;
  register long x2 __asm__("x2") = third;
  register long x3 __asm__("x3") = fourth;
  register long x4 __asm__("x4") = 0;
  register long x5 __asm__("x5") = 0;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
#endif
}

static void copy_plainly(void) {
  const int from = input();
  const int to = output();
  for (long count = 0; (count = read(from, buffers[0], block)) != 0;) {
    REQUIRE(count > 0 && write(to, buffers[0], count) == count);
  }
}

static void copy_by_bare_calls(void) {
  const int from = input();
  const int to = output();
  for (long count = 0; (count = bare_call(SYS_read, from, (long)buffers[0], block, 0)) != 0;) {
    REQUIRE(count > 0 && bare_call(SYS_write, to, (long)buffers[0], count, 0) == count);
  }
}

static void copy_in_kernel(void) {
  const int from = input();
  const int to = output();
  off_t offset = 0;
  for (long count = 0; (count = copy_file_range(from, &offset, to, NULL, 1L << 40, 0)) != 0;) REQUIRE(count > 0);
  REQUIRE(offset == size_of(from));
}

static void send_to_output(void) {
  const int from = input();
  for (long count = 0; (count = sendfile(1, from, NULL, 1L << 30)) != 0;) REQUIRE(count > 0);
}

static void read_at_once(void) {
  const int file = input();
  const off_t size = size_of(file);
  REQUIRE(read(file, malloc(size), size) == size);
}

static void count_signal(int number) { handled += number != 0; }

static void start_signals(int flags, long microseconds) {
  const struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
  const struct itimerval often = {{0, microseconds}, {0, microseconds}};
  REQUIRE(sigaction(SIGALRM, &action, NULL) == 0 && setitimer(ITIMER_REAL, &often, NULL) == 0);
}

/// As Go's preemption does. Prints how often the handler ran.
static void read_at_once_under_signals(void) {
  start_signals(SA_RESTART, 2000);
  read_at_once();
  printf("%d\n", handled);
}

/// Prints how many reads of one byte it made.
static void read_under_interrupting_signals(void) {
  const int file = input();
  long reads = 0;
  start_signals(0, 500);
  for (; handled < 500; ++reads) REQUIRE(pread(file, buffers[0], 1, 0) == 1);
  printf("%ld\n", reads);
}

static void wait_on_pipe_under_signals(void) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  start_signals(0, 20000);
  REQUIRE(read(ends[0], buffers[0], 1) == -1 && errno == EINTR);
}

static void leave(int number) { _exit(number); }

static void read_until_terminated(void) {
  signal(SIGTERM, leave);
  REQUIRE(write(1, "ready\n", 6) == 6);
  read_at_once();
}

/// Copies once for each line of its input, and says so.
static void copy_on_demand(void) {
  while (write(1, "ready\n", 6) == 6 && read(0, buffers[0], 1) == 1) copy_plainly();
}

static void copy_by_posix_aio(void) {
  const int files[2] = {input(), output()};
  for (off_t offset = 0, count = block; count == block; offset += block) {
    for (int side = 0; side < 2; ++side) {
      struct aiocb request = {.aio_fildes = files[side], .aio_offset = offset, .aio_buf = buffers[0]};
      const struct aiocb* awaited = &request;
      request.aio_nbytes = count;
      REQUIRE((side == 0 ? aio_read : aio_write)(&request) == 0 && aio_suspend(&awaited, 1, NULL) == 0);
      REQUIRE((count = aio_return(&request)) >= 0);
    }
  }
}

/// One thread submits and reaps, and the last batch reaches past the end of the file.
static void copy_by_libaio(void) {
  const int from = input();
  const int to = output();
  io_context_t context = 0;
  if (io_setup(depth, &context) != 0) _exit(skipped);
  for (off_t offset = 0; offset < size_of(from); offset += (off_t)depth * block) {
    struct iocb requests[depth];
    struct iocb* list[depth];
    struct io_event events[depth];
    for (int index = 0; index < depth; ++index) {
      io_prep_pread(list[index] = &requests[index], from, buffers[index], block, offset + (off_t)index * block);
    }
    REQUIRE(io_submit(context, depth, list) == depth && io_getevents(context, depth, depth, events, NULL) == depth);
    for (int index = 0; index < depth; ++index) {
      struct iocb* done = events[index].obj;
      io_prep_pwrite(done, to, done->u.c.buf, events[index].res, done->u.c.offset);
    }
    REQUIRE(io_submit(context, depth, list) == depth && io_getevents(context, depth, depth, events, NULL) == depth);
  }
}

static void submit_by_library(struct io_uring* ring) { REQUIRE(io_uring_submit(ring) >= 0); }

static void submit_by_bare_call(struct io_uring* ring) {
  struct io_uring_sq* queue = &ring->sq;
  const unsigned count = queue->sqe_tail - queue->sqe_head;
  for (; queue->sqe_head != queue->sqe_tail; ++queue->sqe_head) {
    queue->array[queue->sqe_head & *queue->kring_mask] = queue->sqe_head & *queue->kring_mask;
  }
  __atomic_store_n(queue->ktail, queue->sqe_tail, __ATOMIC_RELEASE);
  REQUIRE(bare_call(SYS_io_uring_enter, ring->ring_fd, count, 0, IORING_ENTER_SQ_WAKEUP) >= 0);
}

static void copy_by_ring(struct io_uring* ring, void (*submit)(struct io_uring*), int registers_files) {
  const int files[2] = {input(), output()};
  const off_t size = size_of(files[0]);
  if (registers_files) REQUIRE(io_uring_register_files(ring, files, 2) == 0);
  for (off_t offset = 0; offset < size; offset += (off_t)depth * block) {
    struct iovec parts[depth];
    for (int side = 0; side < 2; ++side) {
      const int file = registers_files ? side : files[side];
      for (int index = 0; index < depth; ++index) {
        struct io_uring_sqe* entry = io_uring_get_sqe(ring);
        if (side == 0) io_uring_prep_read(entry, file, buffers[index], block, offset + (off_t)index * block);
        if (side == 1) io_uring_prep_writev(entry, file, &parts[index], 1, offset + (off_t)index * block);
        entry->user_data = index;
        entry->flags = registers_files ? IOSQE_FIXED_FILE : 0;
      }
      submit(ring);
      for (int index = 0; index < depth; ++index) {
        struct io_uring_cqe* done = NULL;
        REQUIRE(io_uring_wait_cqe(ring, &done) == 0 && done->res >= 0);
        parts[done->user_data] = (struct iovec){buffers[done->user_data], done->res};
        io_uring_cqe_seen(ring, done);
      }
    }
  }
}

static void read_registered_after_change(void) {
  struct io_uring ring;
  if (io_uring_queue_init(depth, &ring, 0) != 0) _exit(skipped);
  const int file = input();
  REQUIRE(io_uring_register_files(&ring, &file, 1) == 0 && write(open("data", O_WRONLY), "newer", 5) == 5);
  struct io_uring_sqe* entry = io_uring_get_sqe(&ring);
  io_uring_prep_read(entry, 0, buffers[0], 5, 0);
  entry->flags = IOSQE_FIXED_FILE;
  REQUIRE(io_uring_submit_and_wait(&ring, 1) == 1 && strcmp(buffers[0], "newer") == 0);
}

static void copy_by_liburing_with(unsigned flags, int registers_files) {
  struct io_uring ring;
  if (io_uring_queue_init(depth, &ring, flags) != 0) _exit(skipped);
  copy_by_ring(&ring, submit_by_library, registers_files);
}

/// As fio does. Where the set-up fails, it falls back to plain calls.
static void copy_by_bare_ring_with(unsigned flags, int registers_files) {
  struct io_uring ring = {.flags = flags};
  struct io_uring_params parameters = {.flags = flags};
  const int descriptor = (int)syscall(SYS_io_uring_setup, depth, &parameters);
  if (descriptor < 0) {
    puts("no ring");
    copy_plainly();
    return;
  }
  REQUIRE(io_uring_queue_mmap(descriptor, &parameters, &ring) == 0);
  ring.ring_fd = ring.enter_ring_fd = descriptor;
  copy_by_ring(&ring, submit_by_bare_call, registers_files);
  // Weir's own processes are none of its children.
  REQUIRE(waitpid(-1, NULL, WNOHANG | __WALL) == -1);
}

/// The kernel moves a ring that it resizes. It refuses the second size, and the ring stays as it is.
static void copy_by_resized_ring(void) {
  enum { resize_rings = 33 };
  struct io_uring ring = {.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN};
  struct io_uring_params first = {.flags = ring.flags};
  struct io_uring_params larger = {.sq_entries = 64 * depth};
  struct io_uring_params refused = {.sq_entries = depth, .flags = IORING_SETUP_IOPOLL};
  const int descriptor = (int)syscall(SYS_io_uring_setup, depth, &first);
  if (syscall(SYS_io_uring_register, descriptor, resize_rings, &larger, 1) != 0) {
    puts("no resizing");
    return;
  }
  REQUIRE(syscall(SYS_io_uring_register, descriptor, resize_rings, &refused, 1) != 0);
  // Linux 6.18 does not say where the index array of a resized ring lies. A new ring of that size has the same layout.
  struct io_uring_params twin = {.flags = ring.flags};
  REQUIRE(close((int)syscall(SYS_io_uring_setup, larger.sq_entries, &twin)) == 0);
  REQUIRE(io_uring_queue_mmap(descriptor, &twin, &ring) == 0);
  ring.ring_fd = ring.enter_ring_fd = descriptor;
  copy_by_ring(&ring, submit_by_bare_call, 0);
}

/// fchmodat2, and four calls on attributes; then two more of those and an rmdir through a ring. All may fail.
static void make_newer_calls(void) {
  syscall(452, AT_FDCWD, "data", 0644, 0);
  for (long number = 463; number <= 466; ++number) syscall(number, AT_FDCWD, "data", 0, NULL, NULL, 0);
  struct io_uring ring;
  REQUIRE(io_uring_queue_init(depth, &ring, IORING_SETUP_SUBMIT_ALL) == 0);
  io_uring_prep_getxattr(io_uring_get_sqe(&ring), "user.name", buffers[0], "data", block);
  io_uring_prep_fsetxattr(io_uring_get_sqe(&ring), input(), "user.name", "value", 0, 5);
  io_uring_prep_unlinkat(io_uring_get_sqe(&ring), AT_FDCWD, "missing", AT_REMOVEDIR);
  REQUIRE(io_uring_submit_and_wait(&ring, 3) == 3);
}

static void copy_by_liburing(void) { copy_by_liburing_with(0, 0); }
static void copy_by_liburing_registered(void) { copy_by_liburing_with(0, 1); }
static void copy_by_liburing_polled(void) { copy_by_liburing_with(IORING_SETUP_SQPOLL, 0); }
static void copy_by_bare_ring(void) { copy_by_bare_ring_with(0, 0); }
static void copy_by_bare_ring_registered(void) { copy_by_bare_ring_with(0, 1); }
static void copy_by_bare_ring_polled(void) { copy_by_bare_ring_with(IORING_SETUP_SQPOLL, 0); }

/// Dirties 64 MiB of `copy` through a mapping, a little at a time, as a program with other work would.
static void write_through_mapping(void) {
  const size_t size = 64 << 20;
  const int file = open("copy", O_RDWR | O_CREAT, 0644);
  REQUIRE(ftruncate(file, size) == 0);
  char* bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  for (size_t offset = 0; offset < size; offset += 256 << 10) {
    memset(bytes + offset, 1, 256 << 10);
    usleep(1000);
  }
}

/// The second file gets the descriptor of the first, and on most file systems its inode too.
static void write_two_files_in_turn(void) {
  const char* names[] = {"first", "second"};
  for (int index = 0; index < 2; ++index) {
    const int file = creat(names[index], 0644);
    REQUIRE(write(file, buffers[0], 10) == 10 && close(file) == 0 && unlink(names[index]) == 0);
  }
}

static void* read_block(void* file) {
  static __thread char own[block];
  REQUIRE(pread(*(int*)file, own, block, 0) == block);
  return NULL;
}

static void read_in_many_threads(void) {
  pthread_t threads[64];
  int file = input();
  for (int index = 0; index < 64; ++index) REQUIRE(pthread_create(&threads[index], NULL, read_block, &file) == 0);
  for (int index = 0; index < 64; ++index) pthread_join(threads[index], NULL);
}

static void delete_files(void) { REQUIRE(truncate("data", 0) == 0 && unlink("linked") == 0 && unlink("other") == 0); }

int main(int count, char** words) {
  static const struct {
    const char* name;
    void (*run)(void);
  } cases[] = {
      {"plain", copy_plainly},
      {"bare-calls", copy_by_bare_calls},
      {"in-kernel", copy_in_kernel},
      {"send", send_to_output},
      {"at-once", read_at_once},
      {"preempted", read_at_once_under_signals},
      {"interrupted", read_under_interrupting_signals},
      {"interrupted-pipe", wait_on_pipe_under_signals},
      {"until-terminated", read_until_terminated},
      {"on-demand", copy_on_demand},
      {"posix-aio", copy_by_posix_aio},
      {"libaio", copy_by_libaio},
      {"liburing", copy_by_liburing},
      {"liburing-registered", copy_by_liburing_registered},
      {"registered-and-changed", read_registered_after_change},
      {"liburing-polled", copy_by_liburing_polled},
      {"bare-ring", copy_by_bare_ring},
      {"bare-ring-registered", copy_by_bare_ring_registered},
      {"bare-ring-polled", copy_by_bare_ring_polled},
      {"resized-ring", copy_by_resized_ring},
      {"newer-calls", make_newer_calls},
      {"mapped", write_through_mapping},
      {"in-turn", write_two_files_in_turn},
      {"threads", read_in_many_threads},
      {"delete", delete_files},
  };
  // `bypass exec CMD...` is a parent that hands nothing down by itself.
  if (count > 2 && strcmp(words[1], "exec") == 0) {
    execvp(words[2], words + 2);
    perror(words[2]);
    return 126;
  }
  for (size_t index = 0; count == 2 && index < sizeof cases / sizeof *cases; ++index) {
    if (strcmp(words[1], cases[index].name) != 0) continue;
    cases[index].run();
    return 0;
  }
  fprintf(stderr, "%s: no such case\n", words[0]);
  return 2;
}
