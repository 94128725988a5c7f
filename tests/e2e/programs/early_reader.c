// A library whose constructor reads a file, perhaps before the interposer's own constructor has run.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((constructor)) static void read_before_main(void) {
  char byte = 0;
  const int file = open("/etc/passwd", O_RDONLY);
  if (read(file, &byte, 1) != 1 || close(file) != 0) _exit(99);
  FILE* stream = fopen("/etc/passwd", "r");
  if (stream == NULL || fgetc(stream) != byte || fclose(stream) != 0) _exit(99);
}
