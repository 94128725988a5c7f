// Calls the first and the present version of each function that glibc has changed, and prints what tells them apart.
// The working directory has a file `script`, which is executable and has no #! line.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIRST_VERSION(name)      \
  __typeof__(name) first_##name; \
  __asm__(".symver first_" #name ", " #name "@GLIBC_2.2.5")

FIRST_VERSION(glob);
FIRST_VERSION(nftw);
FIRST_VERSION(realpath);
FIRST_VERSION(posix_spawn);
FIRST_VERSION(posix_spawnp);

static int lstat_calls;

static int counted_lstat(const char* path, struct stat* status) {
  ++lstat_calls;
  return lstat(path, status);
}

static int lstat_calls_of(__typeof__(glob) function) {
  glob_t found = {.gl_stat = stat, .gl_lstat = counted_lstat};
  lstat_calls = 0;
  return function("script", GLOB_ALTDIRFUNC, NULL, &found) == 0 ? lstat_calls : -1;
}

static int skip_subtree(const char* path, const struct stat* status, int type, struct FTW* place) {
  (void)path, (void)status, (void)type, (void)place;
  return FTW_SKIP_SUBTREE;
}

static int resolves_without_buffer(__typeof__(realpath) function) {
  char* path = function(".", NULL);
  const int has_path = path != NULL;
  free(path);
  return has_path;
}

static int error_of(__typeof__(posix_spawn) function) {
  char* arguments[] = {"./script", NULL};
  pid_t child = 0;
  const int error = function(&child, arguments[0], NULL, NULL, arguments, environ);
  if (error == 0) waitpid(child, NULL, 0);
  return error;
}

int main(void) {
  printf("glob %d %d\n", lstat_calls_of(first_glob), lstat_calls_of(glob));
  printf("nftw %d %d\n", first_nftw(".", skip_subtree, 4, FTW_ACTIONRETVAL),
         nftw(".", skip_subtree, 4, FTW_ACTIONRETVAL));
  printf("realpath %d %d\n", resolves_without_buffer(first_realpath), resolves_without_buffer(realpath));
  printf("posix_spawn %d %d\n", error_of(first_posix_spawn), error_of(posix_spawn));
  printf("posix_spawnp %d %d\n", error_of(first_posix_spawnp), error_of(posix_spawnp));
  return 0;
}
