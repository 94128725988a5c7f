// A library that reads the file `data`: once as it is loaded, and again at each call.
#include <fcntl.h>
#include <unistd.h>

__attribute__((visibility("default"))) long read_data(void) {
  char buffer[4096];
  long total = 0;
  const int file = open("data", O_RDONLY);
  for (long count = 0; (count = read(file, buffer, sizeof buffer)) > 0;) total += count;
  close(file);
  return total;
}

__attribute__((constructor)) static void read_when_loaded(void) { read_data(); }
