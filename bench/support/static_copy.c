// static_copy FROM TO: copies in calls of 128 KiB, and prints the microseconds that each took. It is linked statically.
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double microseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

int main(int count, char** words) {
  static char buffer[128 * 1024];
  const int from = count == 3 ? open(words[1], O_RDONLY) : -1;
  const int to = from >= 0 ? open(words[2], O_WRONLY | O_CREAT, 0644) : -1;
  if (to < 0) return 1;
  const double start = microseconds();
  long calls = 1;
  for (long size = 0; (size = read(from, buffer, sizeof buffer)) != 0; calls += 2) {
    if (size < 0 || write(to, buffer, size) != size) return 1;
  }
  printf("%f\n", (microseconds() - start) / (double)calls);
  return 0;
}
