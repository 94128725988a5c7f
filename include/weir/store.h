/* Keys and files, in a stack that stores them. Part of libweir; <weir/weir.h> says how stacks are opened.
 *
 * Each function sends one request, except for listings, for file transfers over 4 MiB that do not append, and for gets
 * that the store's shared cache answers. Each
 * function blocks, copies its arguments, and may be called by many threads at once. A failure is a negated errno with a
 * message for weir_last_error. Once its call has returned, a change survives the death of any process. After
 * weir_flush, the change also survives a power failure.
 *
 * For many operations in flight, put WEIR_WRITE, WEIR_READ, WEIR_STAT and WEIR_UNLINK requests with a key in a queue.
 */
#ifndef WEIR_STORE_H
#define WEIR_STORE_H

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <weir/weir.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Keys have from 1 byte to WEIR_LONGEST_KEY, of any value. A batch counts its keys, its values, and 8 bytes a change.
 */
#define WEIR_LONGEST_KEY 1024
#define WEIR_LARGEST_VALUE ((size_t)64 << 20)
#define WEIR_LARGEST_BATCH ((size_t)128 << 20)

/* The call returns only once the change would survive a power failure. */
#define WEIR_DURABLE 1U

typedef struct weir_kv_change {
  const void* key;
  size_t key_size;
  /* NULL deletes the key, if it is there. */
  const void* value;
  size_t value_size;
} weir_kv_change;

typedef struct weir_kv_space {
  uint64_t capacity;
  uint64_t used;
  uint64_t keys;
  uint64_t index_memory;
} weir_kv_space;

/* Receives a key or a name, which is valid only during the call. A nonzero return value ends the listing. */
typedef int (*weir_visit)(void* argument, const char* name, size_t size);

WEIR_API int weir_kv_put(weir_stack* stack, const void* key, size_t key_size, const void* value, size_t size,
                         unsigned flags);
/* Copies up to `size` bytes of the value from `offset` on, and returns how many. -ENOENT if there is no such key.
 * The rest of the `size` bytes may be overwritten too. */
WEIR_API int64_t weir_kv_get(weir_stack* stack, const void* key, size_t key_size, void* data, size_t size,
                             uint64_t offset);
WEIR_API int64_t weir_kv_size(weir_stack* stack, const void* key, size_t key_size);
WEIR_API int weir_kv_delete(weir_stack* stack, const void* key, size_t key_size, unsigned flags);
/* Applies the changes in order, and atomically: all or none, even across a crash. */
WEIR_API int weir_kv_apply(weir_stack* stack, const weir_kv_change* changes, size_t count, unsigned flags);
/* Calls `visit` for each key that begins with `prefix` and comes after `after`, in byte order. Keys are fetched a page
 * at a time, so a key that is written during the listing may or may not be visited. */
WEIR_API int weir_kv_list(weir_stack* stack, const void* prefix, size_t prefix_size, const void* after,
                          size_t after_size, weir_visit visit, void* argument);
WEIR_API int weir_kv_usage(weir_stack* stack, weir_kv_space* space);
/* Opens the store as it is now, for weir_kv_get, weir_kv_size and weir_kv_list; close it with weir_close. Changes to
 * the snapshot fail with -EROFS. Its reads fail with -ESTALE once the store has dropped it, which the store does rather
 * than refuse a writer. -EOPNOTSUPP if the stack does not lead to a store that has snapshots; -EBUSY if it has 16
 * already. */
WEIR_API int weir_kv_snapshot(weir_stack* stack, weir_stack** snapshot);

/* Files. Flags, modes and errors are those of the system calls, and no umask applies.
 *
 * A path starts at the open directory `at`, or with WEIR_ROOT at the stack's root. A NULL path means the open file `at`
 * itself. A symbolic link that leads out of the stack fails with -EXDEV. A file stays open until the file or its stack
 * is closed. Only the process that opened a file, and the children that it forks, may use the open file.
 */
typedef int64_t weir_file;

#define WEIR_ROOT ((weir_file)0)
/* As an offset: use the file's current position, and advance it. */
#define WEIR_AT_POSITION UINT64_MAX

struct flock;

WEIR_API weir_file weir_file_open(weir_stack* stack, weir_file at, const char* path, int flags, unsigned mode);
WEIR_API int weir_file_close(weir_stack* stack, weir_file file);
WEIR_API int64_t weir_file_read(weir_stack* stack, weir_file file, void* data, size_t size, uint64_t offset);
WEIR_API int64_t weir_file_write(weir_stack* stack, weir_file file, const void* data, size_t size, uint64_t offset);
WEIR_API int64_t weir_file_seek(weir_stack* stack, weir_file file, int64_t offset, int whence);
/* `command` is F_OFD_SETLK, F_OFD_GETLK, F_SETLK or F_GETLK. */
WEIR_API int weir_file_lock(weir_stack* stack, weir_file file, int command, struct flock* lock);
/* The names in an open directory, in order, without "." and "..". */
WEIR_API int weir_file_list(weir_stack* stack, weir_file directory, weir_visit visit, void* argument);

/* `flags` is 0 or AT_SYMLINK_NOFOLLOW. */
WEIR_API int weir_file_stat(weir_stack* stack, weir_file at, const char* path, struct stat* status, int flags);
WEIR_API int weir_file_chown(weir_stack* stack, weir_file at, const char* path, unsigned user, unsigned group,
                             int flags);
WEIR_API int weir_file_set_times(weir_stack* stack, weir_file at, const char* path, const struct timespec* two_times,
                                 int flags);
WEIR_API int weir_file_chmod(weir_stack* stack, weir_file at, const char* path, unsigned mode);
WEIR_API int weir_file_truncate(weir_stack* stack, weir_file at, const char* path, int64_t size);

WEIR_API int weir_file_mkdir(weir_stack* stack, weir_file at, const char* path, unsigned mode);
WEIR_API int weir_file_rmdir(weir_stack* stack, weir_file at, const char* path);
WEIR_API int weir_file_unlink(weir_stack* stack, weir_file at, const char* path);
/* `flags` is 0, RENAME_NOREPLACE or RENAME_EXCHANGE. */
WEIR_API int weir_file_rename(weir_stack* stack, weir_file at, const char* from, const char* to, unsigned flags);
WEIR_API int weir_file_link(weir_stack* stack, weir_file at, const char* from, const char* to);
WEIR_API int weir_file_symlink(weir_stack* stack, weir_file at, const char* text, const char* path);
WEIR_API int64_t weir_file_readlink(weir_stack* stack, weir_file at, const char* path, char* text, size_t size);

WEIR_API int64_t weir_file_getxattr(weir_stack* stack, weir_file at, const char* path, const char* name, void* value,
                                    size_t size);
WEIR_API int weir_file_setxattr(weir_stack* stack, weir_file at, const char* path, const char* name, const void* value,
                                size_t size, int flags);
WEIR_API int64_t weir_file_listxattr(weir_stack* stack, weir_file at, const char* path, char* names, size_t size);
WEIR_API int weir_file_removexattr(weir_stack* stack, weir_file at, const char* path, const char* name);
WEIR_API int weir_file_statvfs(weir_stack* stack, struct statvfs* space);

#ifdef __cplusplus
}
#endif

#endif
