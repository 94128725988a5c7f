// stoppable CALL: makes one call that moves all of the file `data`, with handlers that only set a flag, as Python's and
// dd's do. Prints "ready", and then the call's result and the last signal that was handled.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static volatile sig_atomic_t handled;
static const char* call;
static long result = -1;

static void set_flag(int number) { handled = number; }

static void* make_call(void* signals_to_block) {
  pthread_sigmask(SIG_BLOCK, signals_to_block, NULL);
  struct stat status;
  const int data = open("data", O_RDONLY);
  const int copy = open("copy", O_WRONLY | O_CREAT | O_TRUNC, 0644);
  if (stat("data", &status) != 0) return NULL;
  const size_t size = (size_t)status.st_size;
  char* buffer = calloc(1, size);
  if (write(STDOUT_FILENO, "ready\n", 6) != 6) abort();
  if (strcmp(call, "write") == 0) {
    result = write(copy, buffer, size);
  } else if (strcmp(call, "copy") == 0) {
    result = copy_file_range(data, NULL, copy, NULL, size, 0);
  } else {
    result = read(data, buffer, size);
  }
  free(buffer);
  return NULL;
}

int main(int count, char** words) {
  if (count != 2) return 2;
  call = words[1];
  const struct sigaction action = {.sa_handler = set_flag, .sa_flags = SA_RESTART};
  struct sigaction seen;
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGUSR1, &action, NULL);
  signal(SIGTERM, set_flag);
  signal(SIGQUIT, set_flag);
  sigaction(SIGTERM, NULL, &seen);
  if (seen.sa_handler != set_flag || signal(SIGINT, set_flag) != set_flag) return 3;

  sigset_t all;
  sigfillset(&all);
  pthread_t other = 0;
  if (strcmp(call, "read_in_thread") == 0) {
    pthread_create(&other, NULL, make_call, &all);
    pthread_join(other, NULL);
  } else {
    make_call(NULL);
  }
  printf("%ld %d\n", result, (int)handled);
  return 0;
}
