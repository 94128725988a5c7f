// reader FILE: reads FILE and prints its size. The tests build it static, 32-bit, with musl and with a sanitizer.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
  const int file = argc == 2 ? open(argv[1], O_RDONLY) : -1;
  if (file < 0) return 1;
  char buffer[4096];
  long total = 0;
  for (long count = 0; (count = read(file, buffer, sizeof buffer)) > 0;) total += count;
  printf("%ld\n", total);
  return 0;
}
