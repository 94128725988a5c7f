// Calls libweir as the released headers declare it, and prints each result.
//
//   old_client blocks|keys|files|permits STACK
//
// It must go on compiling with the released headers, so it uses no name that came later.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <weir/store.h>

static void show(const char* name, int64_t result) { printf("%s=%lld\n", name, (long long)result); }

static void show_text(const char* name, const char* text, int64_t size) {
  size < 0 ? show(name, size) : (void)printf("%s=%.*s\n", name, (int)size, text);
}

static int show_name(void* argument, const char* name, size_t size) {
  show_text(argument, name, (int64_t)size);
  return 0;
}

static void use_blocks(weir_stack* stack) {
  char text[8];
  show("size", (int64_t)weir_size(stack));
  show("free", weir_write(stack, "anything", 8, 0));
  weir_set_context("bulk");
  show("within_quota", weir_write(stack, "mirrored", 8, 512));
  show("over_quota", weir_write(stack, "too much", 8, 512));
  show_text("first_half", text, weir_read(stack, text, 8, 512));

  weir_queue* queue = NULL;
  if (weir_queue_open(stack, 2, 4096, &queue) < 0) return;
  const weir_request request = {
      .op = WEIR_READ, .offset = weir_size(stack) / 2 + 512, .size = 8, .data = weir_queue_buffer(queue), .tag = 77};
  weir_completion completion = {0};
  weir_submit(queue, &request, 1);
  weir_reap(queue, &completion, 1, 1, WEIR_FOREVER);
  show("tag", (int64_t)completion.tag);
  show_text("second_half", request.data, completion.result);
  weir_queue_close(queue);
  show("flush", weir_flush(stack));
}

static void use_keys(weir_stack* stack) {
  char text[8];
  const weir_kv_change changes[] = {{"colour", 6, "blue", 4}, {"gone", 4, NULL, 0}};
  weir_kv_space space = {0};
  show("put", weir_kv_put(stack, "gone", 4, "soon", 4, WEIR_DURABLE));
  show("apply", weir_kv_apply(stack, changes, 2, 0));
  show_text("get", text, weir_kv_get(stack, "colour", 6, text, sizeof text, 1));
  show("missing", weir_kv_size(stack, "gone", 4));
  weir_kv_list(stack, "", 0, "", 0, show_name, "listed");
  weir_kv_usage(stack, &space);
  show("keys", (int64_t)space.keys);
}

static void use_files(weir_stack* stack) {
  char text[8];
  struct stat status = {0};
  show("mkdir", weir_file_mkdir(stack, WEIR_ROOT, "folder", 0755));
  const weir_file folder = weir_file_open(stack, WEIR_ROOT, "folder", O_RDONLY | O_DIRECTORY, 0);
  const weir_file file = weir_file_open(stack, folder, "old", O_RDWR | O_CREAT, 0640);
  show("write", weir_file_write(stack, file, "content", 7, WEIR_AT_POSITION));
  show_text("read", text, weir_file_read(stack, file, text, sizeof text, 3));
  show("close", weir_file_close(stack, file));
  show("rename", weir_file_rename(stack, folder, "old", "new", RENAME_NOREPLACE));
  weir_file_stat(stack, WEIR_ROOT, "folder/new", &status, 0);
  show("size", status.st_size);
  weir_file_list(stack, folder, show_name, "listed");
}

static void use_permits(weir_stack* stack) {
  weir_permit* permit = NULL;
  show("ask", weir_ask(stack, WEIR_WRITE, NULL, 100, &permit));
  if (permit != NULL) weir_report(permit, 60);
}

int main(int count, char** words) {
  weir_stack* stack = NULL;
  if (count != 3 || weir_open(NULL, words[2], &stack) < 0) {
    fprintf(stderr, "old_client: %s\n", count != 3 ? "give a case and a stack" : weir_last_error());
    return 2;
  }
  if (strcmp(words[1], "blocks") == 0) use_blocks(stack);
  if (strcmp(words[1], "keys") == 0) use_keys(stack);
  if (strcmp(words[1], "files") == 0) use_files(stack);
  if (strcmp(words[1], "permits") == 0) use_permits(stack);
  weir_close(stack);
  return 0;
}
