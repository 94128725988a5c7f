// tree_calls GROUP DIRECTORY: makes a group of calls on a directory that holds the files `a` and `b` and the directory
// `sub`, and prints how each ends. The working directory holds the file `outside`.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <libgen.h>
#include <liburing.h>
#include <linux/fs.h>
#include <linux/landlock.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

// The `inherited` group finds `a` here, open for reading and writing.
enum { inherited = 7, page = 4096, mebibyte = 1 << 20, nobody = 65534 };

static const char* top;

static char* in(const char* name) {
  char* path = NULL;
  if (asprintf(&path, "%s/%s", top, name) < 0) abort();
  return path;
}

static char* by_proc(int descriptor) {
  char* path = NULL;
  if (asprintf(&path, "/proc/self/fd/%d", descriptor) < 0) abort();
  return path;
}

static long show(const char* name, long result) {
  printf("%s %s\n", name, result < 0 ? strerrorname_np(errno) : "ok");
  return result;
}

static void show_count(const char* name, long result) {
  if (result < 0) {
    show(name, result);
  } else {
    printf("%s %ld\n", name, result);
  }
}

static int use_socket(const char* path, int binds) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
  const int end = socket(AF_UNIX, SOCK_DGRAM, 0);
  return binds ? bind(end, &address, sizeof address) : connect(end, &address, sizeof address);
}

static void change(void) {
  const int reading = open(in("a"), O_RDONLY);
  const int directory = open(in("sub"), O_RDONLY);
  if (symlink(in("a"), "link") != 0 || symlink(in("made-by-link"), "dangling") != 0) abort();
  show("write", open(in("a"), O_WRONLY));
  show("O_TRUNC", open(in("b"), O_RDONLY | O_TRUNC));
  show("O_CREAT", open(in("new"), O_RDONLY | O_CREAT, 0666));
  show("creat", creat(in("created"), 0640));
  show("openat2",
       syscall(SYS_openat2, AT_FDCWD, in("new2"), &(struct open_how){O_CREAT, 0600, 0}, sizeof(struct open_how)));
  show("O_TMPFILE", open(top, O_TMPFILE | O_WRONLY, 0600));
  show("symbolic-link", open("link", O_WRONLY | O_TRUNC));
  show("dangling-link", open("dangling", O_WRONLY | O_CREAT, 0600));
  show("proc", open(by_proc(reading), O_WRONLY));
  show("dot-dot", openat(directory, "../beside", O_WRONLY | O_CREAT, 0600));
  show("truncate", truncate(in("a"), 3));
  show("chmod", chmod("link", 0600));
  show("fchmod", fchmod(reading, 0640));
  show("empty-path", fchownat(reading, "", getuid(), -1, AT_EMPTY_PATH));
  show("utimes", utimes(in("a"), (struct timeval[]){{1, 0}, {2, 0}}));
  show("futimens", futimens(directory, NULL));
  show("mkdir", mkdir(in("made"), 0777));
  show("mkfifo", mkfifo(in("fifo"), 0666));
  show("symlink", symlink("a", in("pointer")));
  show("link-in", link("outside", in("linked")));
  show("link-out", link(in("a"), "linked"));
  show("link-by-proc", linkat(AT_FDCWD, by_proc(reading), AT_FDCWD, "linked2", AT_SYMLINK_FOLLOW));
  show("rename-in", rename("outside", in("moved")));
  show("rename-out", rename(in("b"), "moved"));
  show("unlink", unlink(in("a")));
  show("rmdir", unlinkat(AT_FDCWD, in("sub"), AT_REMOVEDIR));
}

static void change_inherited(void) {
  const int outside = open("outside", O_RDONLY);
  int ends[2];
  if (pipe(ends) != 0 || write(ends[1], "x", 1) != 1) abort();
  show("write", write(inherited, "x", 1));
  show("ftruncate", ftruncate(inherited, 2));
  show("fallocate", fallocate(inherited, 0, 0, page));
  show("mmap", mmap(NULL, page, PROT_READ, MAP_SHARED, inherited, 0) == MAP_FAILED ? -1 : 0);
  show("copy_file_range", copy_file_range(outside, NULL, inherited, NULL, 1, 0));
  show("sendfile", sendfile(inherited, outside, NULL, 1));
  show("splice", splice(ends[0], NULL, inherited, NULL, 1, 0));
  io_context_t context = NULL;
  struct iocb entry;
  io_prep_pwrite(&entry, inherited, "y", 1, 0);
  if (io_setup(1, &context) != 0) abort();
  errno = -io_submit(context, 1, (struct iocb*[]){&entry});
  show("io_submit", errno > 0 ? -1 : 0);
  show("bind", use_socket(in("socket"), 1));
  int flags = 0;
  const int reading = open(in("a"), O_RDONLY);
  ioctl(reading, FS_IOC_GETFLAGS, &flags);
  // Not every file system has such flags.
  show("ioctl", ioctl(reading, FS_IOC_SETFLAGS, &flags) < 0 && errno != ENOTTY && errno != EOPNOTSUPP ? -1 : 0);
  show("rename-above", rename(dirname(strdup(top)), "elsewhere"));
}

static void run_entry(struct io_uring* ring, const char* name) {
  struct io_uring_cqe* completion = NULL;
  if (io_uring_submit(ring) != 1 || io_uring_wait_cqe(ring, &completion) != 0) abort();
  errno = -completion->res;
  show(name, completion->res);
  io_uring_cqe_seen(ring, completion);
}

static void use_ring(void) {
  struct io_uring ring;
  if (io_uring_queue_init(4, &ring, 0) != 0) abort();
  io_uring_prep_openat(io_uring_get_sqe(&ring), AT_FDCWD, in("a"), O_RDONLY, 0);
  run_entry(&ring, "look");
  io_uring_prep_openat(io_uring_get_sqe(&ring), AT_FDCWD, in("a"), O_WRONLY | O_TRUNC, 0);
  run_entry(&ring, "open");
  io_uring_prep_write(io_uring_get_sqe(&ring), inherited, "x", 1, 0);
  run_entry(&ring, "write");
  io_uring_prep_renameat(io_uring_get_sqe(&ring), AT_FDCWD, "outside", AT_FDCWD, in("moved"), 0);
  run_entry(&ring, "rename");
  io_uring_prep_unlinkat(io_uring_get_sqe(&ring), AT_FDCWD, in("b"), 0);
  run_entry(&ring, "unlink");
}

static void look(void) {
  struct stat status;
  char text[page];
  show_count("stat", stat(in("a"), &status) == 0 ? status.st_size : -1);
  show("missing", stat(in("missing"), &status));
  show("not-directory", stat(in("a/"), &status));
  show("access", access(in("a"), R_OK));
  show("readlink", readlink(in("a"), text, sizeof text));
  struct dirent** names = NULL;
  show_count("list", scandir(top, &names, NULL, alphasort));
  const int file = open(in("a"), O_RDONLY | O_CLOEXEC);
  show_count("O_CLOEXEC", fcntl(file, F_GETFD));
  show_count("no-O_CLOEXEC", fcntl(open(in("a"), O_RDONLY), F_GETFD));
  show_count("short-read", read(file, text, sizeof text));
  show_count("position", lseek(file, 0, SEEK_CUR));
  show("mmap", mmap(NULL, page, PROT_READ, MAP_SHARED, file, 0) == MAP_FAILED ? -1 : 0);
  const int place = open(top, O_PATH | O_DIRECTORY);
  show_count("O_PATH", fstatat(place, "b", &status, 0) == 0 ? status.st_size : -1);
  show("above", faccessat(place, "../../outside", R_OK, 0));
  show_count("by-proc", stat(by_proc(file), &status) == 0 ? status.st_size : -1);
}

static void use_what_only_a_thread_can(void) {
  show("chdir", chdir(in("sub")));
  show("bind", use_socket(in("socket"), 1));
  show("watch", inotify_add_watch(inotify_init(), in("a"), IN_MODIFY));
  show("exec", execl(in("a"), "a", NULL));
  show("exec-missing", execl(in("missing"), "missing", NULL));
}

static void ignore(int signal) { (void)signal; }

static void interrupt_soon(void) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200000}, NULL);
}

static void block(void) {
  char letter = 0;
  if (mkfifo(in("fifo"), 0600) != 0) abort();
  interrupt_soon();
  show("lonely-fifo", open(in("fifo"), O_RDONLY));
  if (fork() == 0) _exit(write(open(in("fifo"), O_WRONLY | O_CREAT, 0600), "x", 1) != 1);
  show_count("fifo", read(open(in("fifo"), O_RDONLY), &letter, 1));
  wait(NULL);

  // The second client finds the backlog full.
  const struct sockaddr_un address = {AF_UNIX, "listener"};
  const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  if (bind(listener, &address, sizeof address) != 0 || listen(listener, 0) != 0) abort();
  show("connect", connect(socket(AF_UNIX, SOCK_STREAM, 0), &address, sizeof address));
  interrupt_soon();
  show("blocked-connect", connect(socket(AF_UNIX, SOCK_STREAM, 0), &address, sizeof address));
}

static void move_data(void) {
  const size_t size = 3 * mebibyte + 5;
  char* data = aligned_alloc(page, 4 * mebibyte);
  char* back = aligned_alloc(page, 4 * mebibyte);
  for (size_t at = 0; at < size; ++at) data[at] = (char)(at % 251);
  const int file = open(in("large"), O_RDWR | O_CREAT | O_EXCL, 0600);
  show_count("writev", writev(file, (struct iovec[]){{data, 7}, {NULL, 0}, {data + 7, size - 7}}, 3));
  show_count("preadv",
             preadv(file, (struct iovec[]){{back, mebibyte + 1}, {back + mebibyte + 1, 3 * mebibyte - 1}}, 2, 0));
  show_count("same", memcmp(data, back, size) == 0);
  show("negative-offset", syscall(SYS_pread64, file, back, 1, -1L));
  show("fsync", fsync(file));
  show_count("copy", copy_file_range(file, &(off_t){0}, open(in("copy"), O_WRONLY | O_CREAT, 0600), NULL, 2 * size, 0));
  show_count("append", write(open(in("a"), O_WRONLY | O_APPEND), "more", 4));
  show("wrong-way", write(open(in("b"), O_RDONLY), "x", 1));
  const int other = open(in("b"), O_RDONLY);
  show("bad-buffer", read(other, mmap(NULL, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1));
  show_count("position", lseek(other, 0, SEEK_CUR));
  const int direct = open(in("copy"), O_RDONLY | O_DIRECT);
  show_count("direct", read(direct, back, page));
  show_count("misaligned", read(direct, back + 1, page));
  signal(SIGXFSZ, SIG_IGN);
  fflush(stdout);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){2, 2});
  show_count("size-limit", write(open(in("limited"), O_WRONLY | O_CREAT, 0600), "four", 4));
}

static void forbid_new_files(void) {
  const struct landlock_ruleset_attr rules = {.handled_access_fs = LANDLOCK_ACCESS_FS_MAKE_REG};
  const long set = syscall(SYS_landlock_create_ruleset, &rules, sizeof rules, 0);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || syscall(SYS_landlock_restrict_self, set, 0) != 0) exit(77);
}

// The call before the change of rights has the supervisor look at this thread, so an old look would show.
static void create_with_fewer_rights(const char* how) {
  show("before", access(in("a"), F_OK));
  if (strcmp(how, "landlock") == 0) forbid_new_files();
  if (strcmp(how, "user") == 0 && setuid(nobody) != 0) abort();
  show("create", open(in("new"), O_WRONLY | O_CREAT, 0600));
  if (fork() == 0) exit(show("child", open(in("new"), O_WRONLY | O_CREAT, 0600)) < 0);
  wait(NULL);
}

int main(int count, char** words) {
  if (count != 3) return 2;
  const char* group = words[1];
  top = words[2];
  setlinebuf(stdout);
  umask(027);
  if (strcmp(group, "change") == 0) change();
  if (strcmp(group, "inherited") == 0) change_inherited();
  if (strcmp(group, "ring") == 0) use_ring();
  if (strcmp(group, "look") == 0) look();
  if (strcmp(group, "thread") == 0) use_what_only_a_thread_can();
  if (strcmp(group, "block") == 0) block();
  if (strcmp(group, "data") == 0) move_data();
  if (strcmp(group, "landlock") == 0 || strcmp(group, "user") == 0) create_with_fewer_rights(group);
  return 0;
}
