// calls NAME: does I/O through one entry point of the C library.
//
// The current directory must hold `file` (1,000 bytes of text), `link` (a symbolic link to it), `empty/`, and `tree/`
// with three files. A case that moves data moves 1,000 bytes, from `file` or to `out`.
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

#include <array>
#include <cwchar>
#include <fstream>
#include <string>

#include "cases.hpp"

// What programs built with _FORTIFY_SOURCE call.
extern "C" {
ssize_t __read_chk(int, void*, size_t, size_t);
ssize_t __pread_chk(int, void*, size_t, off_t, size_t);
ssize_t __pread64_chk(int, void*, size_t, off64_t, size_t);
size_t __fread_chk(void*, size_t, size_t, size_t, FILE*);
ssize_t __readlink_chk(const char*, char*, size_t, size_t);
int __open_2(const char*, int);
int __openat_2(int, const char*, int);
}

// What programs built before glibc 2.33 call.
extern "C" {
int old_stat(int, const char*, struct stat*);
int old_lstat(int, const char*, struct stat*);
int old_fstat(int, int, struct stat*);
int old_fstatat(int, int, const char*, struct stat*, int);
}
#ifdef __x86_64__
constexpr int stat_version = 1;
asm(".symver old_stat, __xstat@GLIBC_2.2.5");
asm(".symver old_lstat, __lxstat@GLIBC_2.2.5");
asm(".symver old_fstat, __fxstat@GLIBC_2.2.5");
asm(".symver old_fstatat, __fxstatat@GLIBC_2.4");
#else
constexpr int stat_version = 0;
asm(".symver old_stat, __xstat@GLIBC_2.17");
asm(".symver old_lstat, __lxstat@GLIBC_2.17");
asm(".symver old_fstat, __fxstat@GLIBC_2.17");
asm(".symver old_fstatat, __fxstatat@GLIBC_2.17");
#endif

namespace {

constexpr ssize_t size = 1000;
char buffer[size + 1];
const iovec halves[] = {{buffer, size / 2}, {buffer + size / 2, size / 2}};
struct stat status;
struct stat64 status64;
struct statx extended_status;
struct statfs file_system;
struct statvfs portable_file_system;

int source() { return open("file", O_RDONLY); }
int sink() { return open("out", O_WRONLY | O_CREAT, 0644); }
FILE* source_stream() { return fopen("file", "r"); }
// Never closed: its data reaches the kernel in the flush at exit.
FILE* sink_stream() { return fopen("out", "w"); }
std::string text() {
  std::string letters(size, 'x');
  return letters;
}

std::array<int, 2> pipe_holding(ssize_t bytes) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0 && write(ends[1], buffer, bytes) == bytes);
  return ends;
}

void get_every_character(int (*get)(FILE*)) {
  FILE* stream = source_stream();
  ssize_t count = 0;
  while (get(stream) != EOF) ++count;
  REQUIRE(count == size);
}

void get_a_line() {
  char* line = nullptr;
  size_t capacity = 0;
  REQUIRE(getline(&line, &capacity, source_stream()) == size);
  free(line);
}

template <class Entry>
void list_the_tree(Entry* (*next)(DIR*)) {
  DIR* directory = opendir("tree");
  int count = 0;
  while (next(directory) != nullptr) ++count;
  REQUIRE(count == 5 && closedir(directory) == 0);
}

void scan_the_tree() {
  dirent** entries = nullptr;
  REQUIRE(scandir("tree", &entries, nullptr, alphasort) == 5);
}

int visit(const char* /*path*/, const struct stat* /*status*/, int /*type*/, FTW* /*position*/) { return 0; }

void walk_the_tree_with_fts() {
  char root[] = "tree";
  char* roots[] = {root, nullptr};
  FTS* walk = fts_open(roots, FTS_PHYSICAL, nullptr);
  int files = 0;
  while (const FTSENT* entry = fts_read(walk)) files += entry->fts_info == FTS_F ? 1 : 0;
  REQUIRE(files == 3 && fts_close(walk) == 0);
}

#define CALL(name, succeeds)        \
  {                                 \
    name, [] { REQUIRE(succeeds); } \
  }

const e2e::Cases cases{
    CALL("read", read(source(), buffer, size) == size),
    CALL("pread", pread(source(), buffer, size, 0) == size),
    CALL("pread64", pread64(source(), buffer, size, 0) == size),
    CALL("readv", readv(source(), halves, 2) == size),
    CALL("preadv", preadv(source(), halves, 2, 0) == size),
    CALL("preadv64", preadv64(source(), halves, 2, 0) == size),
    CALL("preadv2", preadv2(source(), halves, 2, -1, 0) == size),
    CALL("preadv64v2", preadv64v2(source(), halves, 2, 0, 0) == size),
    CALL("__read_chk", __read_chk(source(), buffer, size, sizeof buffer) == size),
    CALL("__pread_chk", __pread_chk(source(), buffer, size, 0, sizeof buffer) == size),
    CALL("__pread64_chk", __pread64_chk(source(), buffer, size, 0, sizeof buffer) == size),
    CALL("syscall_read", syscall(SYS_read, source(), buffer, size) == size),
    CALL("splice_from_file", splice(source(), nullptr, pipe_holding(0)[1], nullptr, size, 0) == size),
    CALL("read_after_dup", read(dup(source()), buffer, size) == size),
    CALL("read_after_dup2", read(dup2(source(), 100), buffer, size) == size),
    CALL("read_after_dup3", read(dup3(source(), 100, O_CLOEXEC), buffer, size) == size),
    CALL("read_after_fcntl", read(fcntl(source(), F_DUPFD, 900), buffer, size) == size),

    CALL("write", write(sink(), buffer, size) == size),
    CALL("pwrite", pwrite(sink(), buffer, size, 0) == size),
    CALL("pwrite64", pwrite64(sink(), buffer, size, 0) == size),
    CALL("writev", writev(sink(), halves, 2) == size),
    CALL("pwritev", pwritev(sink(), halves, 2, 0) == size),
    CALL("pwritev64", pwritev64(sink(), halves, 2, 0) == size),
    CALL("pwritev2", pwritev2(sink(), halves, 2, -1, 0) == size),
    CALL("pwritev64v2", pwritev64v2(sink(), halves, 2, 0, 0) == size),
    CALL("syscall_write", syscall(SYS_write, sink(), buffer, size) == size),
    CALL("splice_to_file", splice(pipe_holding(size)[0], nullptr, sink(), nullptr, size, 0) == size),

    CALL("copy_file_range", copy_file_range(source(), nullptr, sink(), nullptr, size, 0) == size),
    CALL("sendfile", sendfile(sink(), source(), nullptr, size) == size),
    CALL("sendfile64", sendfile64(sink(), source(), nullptr, size) == size),

    CALL("fread", fread(buffer, size, 1, source_stream()) == 1),
    CALL("__fread_chk", __fread_chk(buffer, sizeof buffer, size, 1, source_stream()) == 1),
    CALL("fgets", fgets(buffer, sizeof buffer, source_stream()) != nullptr),
    CALL("fscanf", fscanf(source_stream(), "%1000s", buffer) == 1),
    CALL("fgetwc", fgetwc(source_stream()) != WEOF),
    CALL("fdopen", fread(buffer, size, 1, fdopen(source(), "r")) == 1),
    CALL("freopen", fread(buffer, size, 1, freopen("file", "r", stdin)) == 1),
    CALL("ifstream", std::ifstream("file").read(buffer, size).gcount() == size),
    {"getc", [] { get_every_character(getc); }},
    {"getc_unlocked", [] { get_every_character([](FILE* stream) { return getc_unlocked(stream); }); }},
    {"getline", get_a_line},

    CALL("fwrite", fwrite(buffer, size, 1, sink_stream()) == 1),
    CALL("fputs", fputs(text().c_str(), sink_stream()) != EOF),
    CALL("fprintf", fprintf(sink_stream(), "%1000d", 1) == size),
    CALL("fwprintf", fwprintf(sink_stream(), L"%1000d", 1) == size),
    CALL("dprintf", dprintf(sink(), "%1000d", 1) == size),
    CALL("ofstream", (std::ofstream("out") << text()).good()),

    CALL("fsync", fsync(sink()) == 0),
    CALL("fdatasync", fdatasync(sink()) == 0),
    CALL("sync_file_range", sync_file_range(sink(), 0, 0, SYNC_FILE_RANGE_WRITE) == 0),

    CALL("open", open("file", O_RDONLY) >= 0),
    CALL("open64", open64("file", O_RDONLY) >= 0),
    CALL("openat", openat(AT_FDCWD, "file", O_RDONLY) >= 0),
    CALL("__open_2", __open_2("file", O_RDONLY) >= 0),
    CALL("__openat_2", __openat_2(AT_FDCWD, "file", O_RDONLY) >= 0),
    CALL("creat", creat("out", 0644) >= 0),
    CALL("fopen", fopen("file", "r") != nullptr),
    CALL("fopen64", fopen64("file", "r") != nullptr),
    CALL("opendir", opendir("tree") != nullptr),
    CALL("mkstemp", mkstemp(std::string("outXXXXXX").data()) >= 0),

    CALL("stat", stat("file", &status) == 0),
    CALL("stat64", stat64("file", &status64) == 0),
    CALL("lstat", lstat("link", &status) == 0),
    CALL("fstat", fstat(source(), &status) == 0),
    CALL("fstatat", fstatat(AT_FDCWD, "file", &status, 0) == 0),
    CALL("statx", statx(AT_FDCWD, "file", 0, STATX_SIZE, &extended_status) == 0),
    CALL("syscall_statx", syscall(SYS_statx, AT_FDCWD, "file", 0, STATX_SIZE, &extended_status) == 0),
    CALL("stat_of_a_missing_file", stat("missing", &status) == -1),
    CALL("__xstat", old_stat(stat_version, "file", &status) == 0),
    CALL("__lxstat", old_lstat(stat_version, "link", &status) == 0),
    CALL("__fxstat", old_fstat(stat_version, source(), &status) == 0),
    CALL("__fxstatat", old_fstatat(stat_version, AT_FDCWD, "file", &status, 0) == 0),

    CALL("access", access("file", R_OK) == 0),
    CALL("faccessat", faccessat(AT_FDCWD, "file", R_OK, 0) == 0),
    CALL("readlink", readlink("link", buffer, size) == 4),
    CALL("readlinkat", readlinkat(AT_FDCWD, "link", buffer, size) == 4),
    CALL("__readlink_chk", __readlink_chk("link", buffer, size, sizeof buffer) == 4),
    CALL("unlink", unlink("file") == 0),
    CALL("unlinkat", unlinkat(AT_FDCWD, "file", 0) == 0),
    CALL("remove", remove("file") == 0),
    CALL("rename", rename("file", "out") == 0),
    CALL("renameat", renameat(AT_FDCWD, "file", AT_FDCWD, "out") == 0),
    CALL("renameat2", renameat2(AT_FDCWD, "file", AT_FDCWD, "out", 0) == 0),
    CALL("mkdir", mkdir("out", 0755) == 0),
    CALL("mkdirat", mkdirat(AT_FDCWD, "out", 0755) == 0),
    CALL("rmdir", rmdir("empty") == 0),
    CALL("link", link("file", "out") == 0),
    CALL("linkat", linkat(AT_FDCWD, "file", AT_FDCWD, "out", 0) == 0),
    CALL("symlink", symlink("file", "out") == 0),
    CALL("symlinkat", symlinkat("file", AT_FDCWD, "out") == 0),
    CALL("mknod", mknod("out", S_IFREG | 0644, 0) == 0),
    CALL("chmod", chmod("file", 0600) == 0),
    CALL("fchmod", fchmod(source(), 0600) == 0),
    CALL("fchmodat", fchmodat(AT_FDCWD, "file", 0600, 0) == 0),
    CALL("chown", chown("file", getuid(), getgid()) == 0),
    CALL("lchown", lchown("link", getuid(), getgid()) == 0),
    CALL("fchown", fchown(source(), getuid(), getgid()) == 0),
    CALL("utime", utime("file", nullptr) == 0),
    CALL("utimes", utimes("file", nullptr) == 0),
    CALL("utimensat", utimensat(AT_FDCWD, "file", nullptr, 0) == 0),
    CALL("futimens", futimens(source(), nullptr) == 0),
    CALL("truncate", truncate("file", 0) == 0),
    CALL("ftruncate", ftruncate(sink(), size) == 0),
    CALL("posix_fallocate", posix_fallocate(sink(), 0, size) == 0),
    CALL("getxattr", getxattr("file", "user.missing", buffer, size) == -1),
    CALL("statfs", statfs("file", &file_system) == 0),
    CALL("statvfs", statvfs("file", &portable_file_system) == 0),

    {"readdir", [] { list_the_tree(readdir); }},
    {"readdir64", [] { list_the_tree(readdir64); }},
    {"scandir", scan_the_tree},
    CALL("nftw", nftw("tree", visit, 8, FTW_PHYS) == 0),
    {"fts", walk_the_tree_with_fts},
};

}  // namespace

int main(int argc, char** argv) { return e2e::run_case(cases, argc, argv); }
