/* nbdkit --unix SOCKET PREFIX/lib/weir/nbdkit-weir-plugin.so blk::/disk */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include <errno.h>
#include <nbdkit-plugin.h>
#include <stdlib.h>
#include <string.h>
#include <weir/weir.h>

static char* name;
static const char* context;
static weir_stack* stack;

static int fail(int64_t result) {
  nbdkit_error("%s", weir_last_error());
  nbdkit_set_error((int)-result);
  return -1;
}

static int configure(const char* key, const char* value) {
  if (strcmp(key, "context") == 0) {
    context = value;
    return 0;
  }
  if (strcmp(key, "stack") != 0) {
    nbdkit_error("unknown parameter \"%s\"; there are stack and context", key);
    return -1;
  }
  free(name);
  /* Make the path absolute, because nbdkit changes its working directory before the stack is opened. */
  name = strstr(value, "::") != NULL ? strdup(value) : nbdkit_realpath(value);
  return name != NULL ? 0 : -1;
}

static int open_stack(void) {
  const int result = weir_open(NULL, name, &stack);
  if (result < 0) return fail(result);
  if (weir_size(stack) > 0) return 0;
  nbdkit_error("%s is not a block stack", name);
  return -1;
}

static void close_stack(void) {
  weir_close(stack);
  stack = NULL;
}

/* A hosted stack's threads would not survive nbdkit's fork, but errors reach the user only before the fork. So open and
 * close the stack now as a check, and open it again after the fork. */
static int try_stack(void) {
  if (name == NULL) {
    nbdkit_error("give the stack: its name, such as blk::/disk, or a stack file");
    return -1;
  }
  const int result = open_stack();
  close_stack();
  return result;
}

static void* open_connection(int is_read_only) {
  (void)is_read_only;
  return NBDKIT_HANDLE_NOT_NEEDED;
}

static int64_t get_size(void* handle) {
  (void)handle;
  return (int64_t)(weir_size(stack) / weir_alignment(stack) * weir_alignment(stack));
}

static int get_block_size(void* handle, uint32_t* least, uint32_t* preferred, uint32_t* most) {
  (void)handle;
  *least = (uint32_t)weir_alignment(stack);
  *preferred = *least > 4096 ? *least : 4096;
  *most = 32U << 20U;
  return 0;
}

/* A flush covers the writes of every connection. */
static int can_multi_conn(void* handle) {
  (void)handle;
  return 1;
}

/* NBD has no short transfers, so keep requesting the remainder until all of it has moved or a call fails. */
static int transfer(int is_write, char* data, uint32_t size, uint64_t offset) {
  weir_set_context(context);
  for (uint32_t done = 0; done < size;) {
    const int64_t moved = is_write ? weir_write(stack, data + done, size - done, offset + done)
                                   : weir_read(stack, data + done, size - done, offset + done);
    if (moved < 0) return fail(moved);
    if (moved == 0) {
      nbdkit_error("the device ends before its size");
      nbdkit_set_error(EIO);
      return -1;
    }
    done += (uint32_t)moved;
  }
  return 0;
}

static int read_blocks(void* handle, void* data, uint32_t size, uint64_t offset, uint32_t flags) {
  (void)handle, (void)flags;
  return transfer(0, data, size, offset);
}

static int write_blocks(void* handle, const void* data, uint32_t size, uint64_t offset, uint32_t flags) {
  (void)handle, (void)flags;
  return transfer(1, (char*)data, size, offset);
}

static int flush(void* handle, uint32_t flags) {
  (void)handle, (void)flags;
  weir_set_context(context);
  const int result = weir_flush(stack);
  return result < 0 ? fail(result) : 0;
}

/* A trim is only a hint, so a stack that does not support discard is no error. */
static int trim(void* handle, uint32_t size, uint64_t offset, uint32_t flags) {
  (void)handle, (void)flags;
  weir_set_context(context);
  const int result = weir_discard(stack, size, offset);
  return result < 0 && result != -EOPNOTSUPP ? fail(result) : 0;
}

static void unload(void) { free(name); }

static struct nbdkit_plugin plugin = {
    .name = "weir",
    .longname = "Weir block stack",
    .version = WEIR_VERSION,
    .config = configure,
    .magic_config_key = "stack",
    .config_help =
        "[stack=]NAME|FILE  (required) A mounted stack such as blk::/disk, or a stack file to host.\n"
        "context=TAG        The context that the stack's rules see.",
    .get_ready = try_stack,
    .after_fork = open_stack,
    .cleanup = close_stack,
    .unload = unload,
    .open = open_connection,
    .get_size = get_size,
    .block_size = get_block_size,
    .can_multi_conn = can_multi_conn,
    .pread = read_blocks,
    .pwrite = write_blocks,
    .flush = flush,
    .trim = trim,
};

NBDKIT_REGISTER_PLUGIN(plugin)
