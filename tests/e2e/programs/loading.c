// loading CASE FILE: loads FILE, with RTLD_DEEPBIND unless it is the C library, beside another thread that uses the
// loader. `unload` has that thread load and unload ./many.so. `fork` has it load FILE, while children do the same.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char* file;
static atomic_bool is_over;

static void load(void) {
  if (dlopen(file, strcmp(file, "libc.so.6") == 0 ? RTLD_NOW : RTLD_NOW | RTLD_DEEPBIND) == NULL) abort();
  for (int count = 0; count < 8; ++count) close(open("/dev/null", O_RDONLY));
}

static void* keep_loading(void* unused) {
  while (!is_over) load();
  return unused;
}

static void unload_beside_it(void) {
  for (int round = 0; round < 300; ++round) dlclose(dlopen("./many.so", RTLD_NOW));
}

static void fork_beside_it(void) {
  for (int round = 0; round < 50; ++round) {
    if (fork() == 0) {
      alarm(10);
      load();
      _exit(0);
    }
    int status = 0;
    if (wait(&status) < 0 || status != 0) _exit(1);
  }
}

int main(int count, char** words) {
  if (count != 3) return 2;
  file = words[2];
  load();
  pthread_t other = 0;
  pthread_create(&other, NULL, keep_loading, NULL);
  strcmp(words[1], "fork") == 0 ? fork_beside_it() : unload_beside_it();
  is_over = 1;
  pthread_join(other, NULL);
  return 0;
}
