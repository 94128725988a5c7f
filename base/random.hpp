// Random numbers that are good enough for secrets.
#pragma once

#include <sys/random.h>

#include <cstdint>
#include <string>

namespace weir {

inline uint64_t random_number() {
  uint64_t number = 0;
  // Only a signal during early boot can interrupt so small a request.
  while (::getrandom(&number, sizeof number, 0) != sizeof number) continue;
  return number;
}

/// Lower-case letters, some 4 bits each.
inline std::string random_text(size_t length) {
  std::string text;
  for (uint64_t bits = 0; text.size() < length; bits >>= 4U) {
    if (text.size() % 16 == 0) bits = random_number();
    text += static_cast<char>('a' + bits % 16);
  }
  return text;
}

}  // namespace weir
