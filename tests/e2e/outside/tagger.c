// Reads `data` in amounts that tell the contexts apart: 1 byte before it sets a tag, 20 under the tag "flush",
// 300 in another thread meanwhile, and 4,000 after it has dropped the tag.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include <weir/weir.h>

static int data;

static void read_bytes(ssize_t count) {
  char buffer[4000];
  if (pread(data, buffer, count, 0) != count) exit(1);
}

static void* read_untagged(void* unused) {
  read_bytes(300);
  return unused;
}

int main(void) {
  data = open("data", O_RDONLY);
  read_bytes(1);

  weir_set_context("flush");
  read_bytes(20);
  pthread_t other;
  if (pthread_create(&other, NULL, read_untagged, NULL) != 0 || pthread_join(other, NULL) != 0) return 1;

  weir_set_context(NULL);
  read_bytes(4000);
  return 0;
}
