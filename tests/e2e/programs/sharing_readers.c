// sharing_readers USE FILE...: threads share one descriptor of each file in turn, and one of them locks it
// meanwhile. A file holds the 32-bit numbers from 0 to 63.
//   read   all read to the end, and must get each number once between them. Every other file has a duplicate too
//   fork   the same, but half of the threads fork, and their children read
//   seek   one seeks to the end, to the start and forward before each read, and must get the number that it sought
//   ring   one reads through io_uring, at the descriptor's position, and must get the numbers in order
//   reuse  one closes a duplicate again and again, and what it opens under that number must stay open
//   spin   one makes a call that leaves the position as it is, and then computes until the lock is taken
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { thread_count = 6, number_count = 64 };

static int file;
static atomic_int* times_seen;
static atomic_int is_locked;
static atomic_int is_spinning;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s\n", what);
  _exit(1);
}

static void* read_to_the_end(void* descriptor) {
  for (uint32_t number = 0;
       read(*(int*)descriptor, &number, sizeof number) == sizeof number && number < number_count;) {
    ++times_seen[number];
    if (number == number_count / 2) require(flock(file, LOCK_SH) == 0, "cannot lock");
  }
  return NULL;
}

static void* read_in_a_child(void* descriptor) {
  const pid_t child = fork();
  if (child == 0) _exit(read_to_the_end(descriptor) != NULL);
  int status = 0;
  require(waitpid(child, &status, 0) == child && status == 0, "a child has failed");
  return NULL;
}

static void read_together(int with_duplicate, int with_children) {
  pthread_t threads[thread_count];
  int descriptors[2] = {file, with_duplicate ? dup(file) : file};
  for (int index = 0; index < thread_count; ++index)
    pthread_create(&threads[index], NULL, with_children && index < thread_count / 2 ? read_in_a_child : read_to_the_end,
                   &descriptors[index % 2]);
  for (int index = 0; index < thread_count; ++index) pthread_join(threads[index], NULL);
  if (with_duplicate) close(descriptors[1]);
  for (int number = 0; number < number_count; ++number)
    require(atomic_exchange(&times_seen[number], 0) == 1, "a number was repeated or left out");
}

static void* lock(void* unused) {
  require(flock(file, LOCK_SH) == 0, "cannot lock");
  is_locked = 1;
  return unused;
}

static void seek(void) {
  for (uint32_t wanted = number_count - 1, number = 0; !is_locked; wanted = (wanted + 7) % number_count) {
    lseek(file, 0, SEEK_END);
    lseek(file, 0, SEEK_SET);
    for (uint32_t step = 0; step < wanted; ++step) lseek(file, sizeof number, SEEK_CUR);
    require(read(file, &number, sizeof number) == sizeof number && number == wanted, "a seek was lost");
  }
}

static void read_by_ring(void) {
  static struct io_uring ring;
  if (ring.ring_fd == 0) require(io_uring_queue_init(1, &ring, 0) == 0, "cannot make a ring");
  for (uint32_t wanted = 0, number = 0; !is_locked; wanted = (wanted + 1) % number_count) {
    if (wanted == 0) lseek(file, 0, SEEK_SET);
    struct io_uring_sqe* entry = io_uring_get_sqe(&ring);
    io_uring_prep_read(entry, file, &number, sizeof number, UINT64_MAX);
    entry->flags = IOSQE_ASYNC;
    require(io_uring_submit_and_wait(&ring, 1) == 1 && number == wanted, "a read was repeated");
    io_uring_cq_advance(&ring, 1);
  }
}

static void reuse_duplicates(void) {
  while (!is_locked) {
    close(dup(file));
    const int other = open("/dev/null", O_RDONLY | O_CLOEXEC);
    char byte = 0;
    require(pread(other, &byte, 1, 0) == 0 && close(other) == 0, "a move replaced another file");
  }
}

static void beside_a_lock(void (*use)(void)) {
  pthread_t thread;
  is_locked = 0;
  pthread_create(&thread, NULL, lock, NULL);
  use();
  pthread_join(thread, NULL);
}

static void* spin(void* seeks) {
  char byte = 0;
  lseek(file, 0, SEEK_END);
  require(*(int*)seeks ? lseek(file, 0, SEEK_CUR) > 0 : read(file, &byte, 1) == 0, "the file has not ended");
  is_spinning = 1;
  while (!is_locked) {
  }
  return NULL;
}

static void lock_beside_a_spinning_thread(int seeks) {
  pthread_t thread;
  is_locked = is_spinning = 0;
  pthread_create(&thread, NULL, spin, &seeks);
  while (!is_spinning) usleep(100);
  lock(NULL);
  pthread_join(thread, NULL);
}

int main(int count, char** words) {
  times_seen = mmap(NULL, number_count * sizeof *times_seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (int word = 2; word < count; ++word) {
    file = open(words[word], O_RDONLY | O_CLOEXEC);
    if (strcmp(words[1], "read") == 0) read_together(word % 2, 0);
    if (strcmp(words[1], "fork") == 0) read_together(0, 1);
    if (strcmp(words[1], "seek") == 0) beside_a_lock(seek);
    if (strcmp(words[1], "ring") == 0) beside_a_lock(read_by_ring);
    if (strcmp(words[1], "reuse") == 0) beside_a_lock(reuse_duplicates);
    if (strcmp(words[1], "spin") == 0) lock_beside_a_spinning_thread(word % 2);
    require(close(file) == 0, "cannot close");
  }
  return 0;
}
