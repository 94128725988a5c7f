// A small hash that every process computes alike. Freestanding; not for text that an attacker chooses.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace weir {

constexpr uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t mixed = (seed ^ value ^ 0x2545f4914f6cdd1dU) * 0x9e3779b97f4a7c15U;
  mixed = (mixed ^ (mixed >> 32U)) * 0xd6e8feb86659fd93U;
  return mixed ^ (mixed >> 32U);
}

inline uint64_t mix(uint64_t seed, std::string_view text) {
  uint64_t word = 0;
  seed = mix(seed, text.size());
  for (; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
    std::memcpy(&word, text.data(), sizeof word);
    seed = mix(seed, word);
  }
  word = 0;
  for (const char letter : text) word = word << 8U | static_cast<uint8_t>(letter);
  return mix(seed, word);
}

}  // namespace weir
