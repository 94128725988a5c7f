// ticking CASE COUNT: makes calls on the file `data` while a timer signals it 2,000 times a second, and prints how many
// signals came. It exits with 1 if a call gives a wrong result.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

enum { piece = 4096 };

static volatile sig_atomic_t ticks;

static void tick(int number) {
  (void)number;
  ++ticks;
}

static bool step(const char* name, int from, int to) {
  static char bytes[piece];
  struct stat status;
  if (strcmp(name, "read") == 0) return read(from, bytes, piece) == piece && write(to, bytes, piece) == piece;
  if (strcmp(name, "sendfile") == 0) return sendfile(to, from, NULL, piece) == piece;
  if (strcmp(name, "copy_file_range") == 0) return copy_file_range(from, NULL, to, NULL, piece, 0) == piece;
  if (strcmp(name, "mkdir") == 0) return mkdir("made", 0700) == 0 && rmdir("made") == 0;
  if (strcmp(name, "refused") == 0) return mkdir("made", 0700) != 0 && errno == EROFS;
  // It gets the lowest free number, unless an earlier open has left a descriptor behind.
  if (strcmp(name, "open") == 0) return open("data", O_RDONLY) == to + 1 && close(to + 1) == 0;
  return stat("data", &status) == 0 && status.st_size > 0;
}

int main(int count, char** words) {
  if (count != 3) return 2;
  const int from = open("data", O_RDONLY);
  const int to = open("copy", O_WRONLY | O_CREAT, 0600);
  const struct sigaction action = {.sa_handler = tick, .sa_flags = SA_RESTART};
  const struct itimerval often = {{0, 500}, {0, 500}};
  const struct itimerval never = {{0, 0}, {0, 0}};
  sigaction(SIGALRM, &action, NULL);
  setitimer(ITIMER_REAL, &often, NULL);
  for (long left = strtol(words[2], NULL, 10); left > 0; --left) {
    if (step(words[1], from, to)) continue;
    perror(words[1]);
    return 1;
  }
  setitimer(ITIMER_REAL, &never, NULL);
  printf("%d\n", ticks);
  return 0;
}
