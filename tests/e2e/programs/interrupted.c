/* Reads the file `data` again and again, while a signal handler does the same. Prints how often each has. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

static int file;
static volatile sig_atomic_t handled;

static void read_in_handler(int number) {
  char byte = 0;
  (void)number;
  if (pread(file, &byte, 1, 0) == 1) ++handled;
}

int main(void) {
  struct itimerval often = {{0, 0}, {0, 200}};
  long reads = 0;
  char byte = 0;
  file = open("data", O_RDONLY);
  signal(SIGALRM, read_in_handler);
  for (int round = 0; round < 100; ++round) {
    setitimer(ITIMER_REAL, &often, NULL);
    while (handled == round) reads += pread(file, &byte, 1, 0);
  }
  printf("%ld\n", reads + handled);
  return 0;
}
