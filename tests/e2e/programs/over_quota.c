/* A file system of one file, which takes every write and reports a full quota at close, as NFS can. */
#include <errno.h>
#include <fuse.h>

static int exists;

static int examine(const char* path, struct stat* status, struct fuse_file_info* file) {
  (void)file;
  const int is_root = path[1] == '\0';
  status->st_mode = (is_root ? S_IFDIR : S_IFREG) | 0777;
  status->st_nlink = 1;
  return is_root || exists ? 0 : -ENOENT;
}

static int create(const char* path, mode_t mode, struct fuse_file_info* file) {
  (void)path, (void)mode, (void)file;
  exists = 1;
  return 0;
}

static int take(const char* path, const char* bytes, size_t size, off_t offset, struct fuse_file_info* file) {
  (void)path, (void)bytes, (void)offset, (void)file;
  return (int)size;
}

static int refuse(const char* path, struct fuse_file_info* file) {
  (void)path, (void)file;
  return -EDQUOT;
}

int main(int count, char** words) {
  const struct fuse_operations operations = {.getattr = examine, .create = create, .write = take, .flush = refuse};
  return fuse_main(count, words, &operations, NULL);
}
