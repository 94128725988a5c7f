// sharing_readers read|seek FILE...: threads share one descriptor of each file in turn, and one of them locks it
// meanwhile. A file holds the 32-bit numbers from 0 to 63.
//   read   all read to the end, and must get each number once between them. Every other file has a duplicate too
//   seek   one seeks to the end, to the start and forward before each read, and must get the number that it sought
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { thread_count = 6, number_count = 64 };

static int file;
static atomic_int times_seen[number_count];
static atomic_int is_locked;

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

static void read_together(int with_duplicate) {
  pthread_t threads[thread_count];
  int descriptors[2] = {file, with_duplicate ? dup(file) : file};
  for (int index = 0; index < thread_count; ++index)
    pthread_create(&threads[index], NULL, read_to_the_end, &descriptors[index % 2]);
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

static void seek_beside_a_lock(void) {
  pthread_t thread;
  is_locked = 0;
  pthread_create(&thread, NULL, lock, NULL);
  for (uint32_t wanted = number_count - 1, number = 0; !is_locked; wanted = (wanted + 7) % number_count) {
    lseek(file, 0, SEEK_END);
    lseek(file, 0, SEEK_SET);
    for (uint32_t step = 0; step < wanted; ++step) lseek(file, sizeof number, SEEK_CUR);
    require(read(file, &number, sizeof number) == sizeof number && number == wanted, "a seek was lost");
  }
  pthread_join(thread, NULL);
}

int main(int count, char** words) {
  for (int word = 2; word < count; ++word) {
    file = open(words[word], O_RDONLY | O_CLOEXEC);
    strcmp(words[1], "read") == 0 ? read_together(word % 2) : seek_beside_a_lock();
    require(close(file) == 0, "cannot close");
  }
  return 0;
}
