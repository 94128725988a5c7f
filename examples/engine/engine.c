/* A small page store: it writes pages in batches, commits them with a header, and reads them back from an event loop.
 *
 *   cc engine.c $(pkg-config --cflags --libs weir) -o engine
 *   ./engine blk::/disk      a stack that a daemon has mounted
 *   ./engine disk.yaml       a stack file, hosted in this process
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/weir.h>

enum { page_size = 4096, depth = 32, page_count = 1024 };

static int64_t check(int64_t result) {
  if (result >= 0) return result;
  fprintf(stderr, "engine: %s\n", weir_last_error());
  exit(1);
}

static void fill(unsigned char* page, uint64_t number) {
  for (size_t at = 0; at < page_size; ++at) page[at] = (unsigned char)(number * 31 + at);
}

/* Page 0 is the header. Each request of a batch has its own part of the queue's buffer. */
static void submit_batch(weir_queue* queue, enum weir_op op, uint64_t first) {
  weir_request requests[depth];
  memset(requests, 0, sizeof requests);
  for (size_t index = 0; index < depth; ++index) {
    requests[index].op = op;
    requests[index].tag = first + index;
    requests[index].offset = (1 + first + index) * page_size;
    requests[index].size = page_size;
    requests[index].data = (char*)weir_queue_buffer(queue) + index * page_size;
    if (op == WEIR_WRITE) fill(requests[index].data, first + index);
  }
  check(weir_submit(queue, requests, depth));
}

static void check_completions(const weir_completion* completions, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    if (completions[index].result == page_size) continue;
    fprintf(stderr, "engine: page %lu: %s\n", (unsigned long)completions[index].tag,
            completions[index].result < 0 ? strerror((int)-completions[index].result) : "short transfer");
    exit(1);
  }
}

static void write_pages(weir_queue* queue) {
  weir_completion completions[depth];
  for (uint64_t first = 0; first < page_count; first += depth) {
    submit_batch(queue, WEIR_WRITE, first);
    check_completions(completions, check(weir_reap(queue, completions, depth, depth, WEIR_FOREVER)));
  }
}

static int count_good_pages(weir_queue* queue) {
  struct pollfd watched = {(int)check(weir_queue_descriptor(queue)), POLLIN, 0};
  const unsigned char* buffer = weir_queue_buffer(queue);
  unsigned char expected[page_size];
  weir_completion completions[depth];
  int good = 0;
  for (uint64_t first = 0; first < page_count; first += depth) {
    submit_batch(queue, WEIR_READ, first);
    for (int64_t reaped = 0, count = 0; reaped < depth; reaped += count) {
      poll(&watched, 1, -1);
      count = check(weir_reap(queue, completions, 0, depth, 0));
      check_completions(completions, count);
      for (int64_t index = 0; index < count; ++index) {
        fill(expected, completions[index].tag);
        good += memcmp(buffer + (completions[index].tag - first) * page_size, expected, page_size) == 0;
      }
    }
  }
  return good;
}

int main(int count, char** words) {
  static char header[page_size] = "page store, version 1";
  weir_stack* stack = NULL;
  weir_queue* queue = NULL;
  if (count != 2) {
    fputs("usage: engine STACK\n", stderr);
    return 2;
  }
  check(weir_open(NULL, words[1], &stack));
  check(weir_queue_open(stack, depth, (size_t)depth * page_size, &queue));

  weir_set_context("load");
  write_pages(queue);
  check(weir_flush(stack));
  check(weir_write(stack, header, page_size, 0));
  check(weir_flush(stack));

  weir_set_context("scan");
  const int good = count_good_pages(queue);
  printf("%d of %d pages are as they were written\n", good, page_count);
  weir_queue_close(queue);
  weir_close(stack);
  return good != page_count;
}
