/* Weir's C API. Link with -lweir.
 *
 * A function that can fail returns a negated errno, and leaves a message for weir_last_error. A weir_runtime and a
 * weir_stack may be used by many threads at once, and a weir_queue by one at a time. Handles may be closed in any
 * order. After fork, a child may go on using a daemon's stack, but not its parent's queues or permits, nor a hosted
 * stack without weir_share.
 */
#ifndef WEIR_WEIR_H
#define WEIR_WEIR_H

#include <stddef.h>
#include <stdint.h>

#define WEIR_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_runtime weir_runtime;
typedef struct weir_stack weir_stack;
typedef struct weir_queue weir_queue;
typedef struct weir_permit weir_permit;

/* The numbers never change. */
enum weir_op {
  WEIR_READ = 0,
  WEIR_WRITE = 1,
  WEIR_FLUSH = 2,
  WEIR_OPEN = 3,
  WEIR_STAT = 4,
  WEIR_ACCESS = 5,
  WEIR_READDIR = 6,
  WEIR_READLINK = 7,
  WEIR_UNLINK = 8,
  WEIR_RENAME = 9,
  WEIR_MKDIR = 10,
  WEIR_RMDIR = 11,
  WEIR_LINK = 12,
  WEIR_SYMLINK = 13,
  WEIR_MKNOD = 14,
  WEIR_CHMOD = 15,
  WEIR_CHOWN = 16,
  WEIR_UTIME = 17,
  WEIR_TRUNCATE = 18,
  WEIR_FALLOCATE = 19,
  WEIR_XATTR = 20,
  WEIR_STATFS = 21,
  WEIR_DISCARD = 22
};

#define WEIR_FOREVER ((int64_t)-1)

/* The message of the calling thread's last failure. It is valid until that thread's next failure. */
WEIR_API const char* weir_last_error(void);

/* Tags the calling thread's I/O from now on, for rules that match `context`: its requests to stacks, and its system
 * calls if Weir governs the process. The first 125 bytes of `tag` are copied. NULL restores WEIR_CONTEXT. */
WEIR_API void weir_set_context(const char* tag);

/* Hints for a controller that runs IO-Sets, which otherwise infers both from the job's traffic. The period is how long
 * one iteration of this job takes when the job runs alone. The phase says that this process begins (1) or ends (0) an
 * I/O phase. Each function makes one call to the daemon, and does not wait for the job's turn. */
WEIR_API int weir_declare_period(int64_t nanoseconds);
WEIR_API int weir_declare_phase(int is_in_phase);

/* Runtimes and stacks. */

/* Connects to the daemon in `directory`; NULL means the daemon that the `weir` command would find. */
WEIR_API int weir_connect(const char* directory, weir_runtime** runtime);
WEIR_API void weir_disconnect(weir_runtime* runtime);
/* The absolute path of the daemon's directory. It lasts as long as `runtime`. */
WEIR_API const char* weir_runtime_directory(const weir_runtime* runtime);

/* Opens a mounted stack such as "blk::/disk"; a NULL `runtime` means the default daemon. Any other `name` is a stack
 * file, which is hosted in this process until the stack and its queues are closed. */
WEIR_API int weir_open(weir_runtime* runtime, const char* name, weir_stack** stack);
WEIR_API void weir_close(weir_stack* stack);

/* Makes this process serve a hosted stack to its user's other processes, as a daemon would, until the stack is closed.
 * Children that are forked from now on may go on using `stack`, though not the files that this process has opened in
 * it. Any other process passes `directory` to weir_connect and `name` to weir_open. Either may be NULL here, and both
 * last as long as `stack`. For a daemon's stack, it only gives those two. */
WEIR_API int weir_share(weir_stack* stack, const char** directory, const char** name);

/* The stack's device, as it was at weir_open. Offsets, sizes and addresses in a queue's buffer must be aligned. */
WEIR_API uint64_t weir_size(const weir_stack* stack);
WEIR_API uint64_t weir_alignment(const weir_stack* stack);
WEIR_API uint32_t weir_device_queues(const weir_stack* stack);

/* How long a call waits for an unresponsive daemon, which may be restarting, before the call fails with ETIMEDOUT. A
 * request that is merely slow or limited never times out. The default is WEIR_TIMEOUT, or else 10 s. */
WEIR_API void weir_set_timeout(weir_stack* stack, int64_t nanoseconds);

/* Blocking calls. They accept any memory, and copy the data. weir_read and weir_write return the bytes moved. */

WEIR_API int64_t weir_read(weir_stack* stack, void* data, size_t size, uint64_t offset);
WEIR_API int64_t weir_write(weir_stack* stack, const void* data, size_t size, uint64_t offset);
/* Makes durable the writes that have completed. */
WEIR_API int weir_flush(weir_stack* stack);
WEIR_API int weir_discard(weir_stack* stack, uint64_t size, uint64_t offset);

/* Queues: many requests in flight, and no copy. */

/* Set what you do not use to zero. */
typedef struct weir_request {
  uint32_t op;
  /* The device queue that the request starts on. */
  uint32_t device_queue;
  uint64_t offset;
  uint64_t size;
  /* Must lie within the queue's buffer. Do not touch the data until the request completes. */
  void* data;
  /* Comes back in the completion. */
  uint64_t tag;
  /* The key or path, if the stack needs one. weir_submit copies it. */
  const char* key;
  uint32_t key_size;
  uint32_t reserved[3];
} weir_request;

typedef struct weir_completion {
  uint64_t tag;
  /* The bytes that moved, or a negated errno. */
  int64_t result;
} weir_completion;

/* Up to `depth` requests, at most 1024, may be submitted and not yet reaped. */
WEIR_API int weir_queue_open(weir_stack* stack, uint32_t depth, size_t buffer_size, weir_queue** queue);
/* Requests in flight may or may not be carried out. */
WEIR_API void weir_queue_close(weir_queue* queue);
/* The queue's buffer, which is shared with the runtime and aligned to 4096 bytes. */
WEIR_API void* weir_queue_buffer(const weir_queue* queue);

/* Submits requests in order, and returns how many were accepted: fewer than `count`, even 0, if the queue is full.
 * Stops before a malformed request, and fails if that request is the first. Never waits. */
WEIR_API int weir_submit(weir_queue* queue, const weir_request* requests, uint32_t count);
/* Stores at most `most` completions, and returns how many. Waits until `least` requests have completed, until all
 * requests in flight have completed, or until the timeout. */
WEIR_API int weir_reap(weir_queue* queue, weir_completion* completions, uint32_t least, uint32_t most,
                       int64_t timeout_nanoseconds);
/* A descriptor for poll or epoll; the queue owns it. When the descriptor is readable, call weir_reap until it returns
 * fewer than `most` completions. Even the first call may return 0. */
WEIR_API int weir_queue_descriptor(weir_queue* queue);

/* Permission, for an engine that does its own I/O, from a stack that ends in `passthrough`. */

/* Waits until the stack lets the call be made. `path` is for rules to match, and may be NULL. */
WEIR_API int weir_ask(weir_stack* stack, uint32_t op, const char* path, uint64_t size, weir_permit** permit);

/* A whole call. <weir/call.hpp> says what the members mean for each op. */
typedef struct weir_call {
  uint32_t struct_size; /* sizeof(weir_call) */
  uint32_t op;
  const char* path;
  const char* target;
  uint64_t size;
  uint64_t offset;
  uint64_t argument;
  uint32_t flags;
} weir_call;

/* As weir_ask, but modules see the whole call, and may redirect or answer it. weir_ask fails with EOPNOTSUPP where a
 * module redirects. Paths are taken as they are given. */
WEIR_API int weir_ask_call(weir_stack* stack, const weir_call* call, weir_permit** permit);
/* The path on which to make the call, and likewise the second path of a rename or link. They last as long as the
 * permit. */
WEIR_API const char* weir_permit_path(const weir_permit* permit);
WEIR_API const char* weir_permit_target(const weir_permit* permit);
/* NULL, unless a module has answered the call, which is then not to be made. The answer is a struct stat, a link's
 * text, entries as getdents64 gives them, or for an access nothing. */
WEIR_API const void* weir_permit_answer(const weir_permit* permit, size_t* size);

/* Reports the bytes that moved, or a negated errno, and frees the permit. Any thread may call this. */
WEIR_API void weir_report(weir_permit* permit, int64_t result);

#ifdef __cplusplus
}
#endif

#endif
