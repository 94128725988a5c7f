// waiting CASE: reads the file `data` in a second thread. With `read` and `read_with_handler` it prints its pid first.
// With `poll` it prints its pid afterwards, and then the result of an epoll_wait that can only time out.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

static void do_nothing(int signal) { (void)signal; }

static void* read_data(void* unused) {
  static char buffer[1 << 20];
  if (read(open("data", O_RDONLY), buffer, sizeof buffer) < 0) _exit(1);
  return unused;
}

int main(int count, char** words) {
  if (count != 2) return 2;
  const int polls = strcmp(words[1], "poll") == 0;
  if (strcmp(words[1], "read") != 0) signal(SIGTERM, do_nothing);
  if (!polls) dprintf(STDOUT_FILENO, "%d\n", getpid());
  pthread_t other = 0;
  pthread_create(&other, NULL, read_data, NULL);
  pthread_join(other, NULL);
  if (!polls) return 0;
  struct epoll_event event;
  dprintf(STDOUT_FILENO, "%d\n", getpid());
  dprintf(STDOUT_FILENO, "%d\n", epoll_wait(epoll_create1(0), &event, 1, 200));
  return getchar() == EOF;
}
