// forking_reader FILE FILE: two threads each read a file again and again, while the first thread forks. A file holds
// 32-bit numbers that count up. It fails if a thread gets any of them twice, or another file's.
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { fork_count = 400 };

static atomic_int is_over;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s\n", what);
  _exit(1);
}

static void* read_again_and_again(void* path) {
  for (uint32_t first = 0; !is_over;) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    uint32_t number = 0;
    require(read(file, &number, sizeof number) == sizeof number, "cannot read");
    require(first == 0 || number == first, "got another file");
    first = number;
    for (uint32_t expected = first + 1; read(file, &number, sizeof number) > 0; ++expected) {
      require(number == expected, "got the wrong bytes");
    }
    require(close(file) == 0, "cannot close");
  }
  return NULL;
}

int main(int count, char** words) {
  pthread_t threads[2];
  require(count == 3, "name two files");
  for (int index = 0; index < 2; ++index) pthread_create(&threads[index], NULL, read_again_and_again, words[index + 1]);
  for (int forks = 0; forks < fork_count; ++forks) {
    if (fork() == 0) _exit(0);
    wait(NULL);
  }
  is_over = 1;
  for (int index = 0; index < 2; ++index) pthread_join(threads[index], NULL);
  require(dup(STDERR_FILENO) == STDERR_FILENO + 1, "a descriptor has leaked");
  return 0;
}
