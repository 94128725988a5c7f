// What the checks of linearizability share. Each runs as `PROGRAM TARGET BOARD SLOT WRITERS READERS` until it is
// killed, and exits with 1 at the first wrong answer.
//
// Each register has one writer, which gives it rising versions. The file BOARD, which all processes map, says which
// version was begun last, and which is known to have taken effect: its write has returned, or a read has seen it. So a
// read must return, whole, a version between those two.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace registers {

constexpr size_t count = 4;
constexpr size_t largest_size = 40'000;

[[noreturn]] inline void fail(const std::string& message) {
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, message.c_str());
  ::_exit(1);
}

struct Versions {
  void raise_to(uint64_t version) {
    for (uint64_t seen = in_effect; seen < version && !in_effect.compare_exchange_weak(seen, version);) continue;
  }
  /// `oldest` was in effect when the read began.
  void check(const std::string& name, uint64_t version, uint64_t oldest) const {
    if (version >= oldest && version <= begun) return;
    fail(name + " has version " + std::to_string(version) + ", not one from " + std::to_string(oldest) + " to " +
         std::to_string(begun));
  }

  std::atomic<uint64_t> begun;
  std::atomic<uint64_t> in_effect;
};

struct Board {
  /// For the test to watch: the reads and the writes of the process in each slot.
  std::array<std::array<std::atomic<uint64_t>, 2>, 8> calls;
  std::array<Versions, count> versions;
};

inline std::string value_of(uint64_t version, size_t size) {
  const std::vector<uint64_t> words(size / sizeof version, version);
  return {reinterpret_cast<const char*>(words.data()), size};
}

/// Each thread has a copy of `client`, with `write(index, version)` and `check_read(index, versions)`.
template <class Client>
int run(char** words, const Client& client) {
  void* memory = ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, ::open(words[2], O_RDWR), 0);
  const size_t slot = std::stoul(words[3]);
  const size_t writers = std::stoul(words[4]);
  if (memory == MAP_FAILED || (writers > 0 && count % writers != 0)) return 2;
  Board& board = *static_cast<Board*>(memory);
  const auto work = [&](size_t thread) {
    Client own = client;
    std::minstd_rand random{std::random_device{}()};
    const bool writes = thread < writers;
    for (size_t turn = 0;; ++turn, ++board.calls.at(slot).at(writes ? 1 : 0)) {
      const size_t index = (writes ? thread + turn * writers : random() / 2) % count;
      Versions& versions = board.versions.at(index);
      if (!writes) {
        own.check_read(index, versions);
        continue;
      }
      const uint64_t version = ++versions.begun;
      own.write(index, version);
      versions.raise_to(version);
      // Leaves the readers time to fill the cache again.
      if (turn % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds{random() % 200});
    }
  };
  std::vector<std::jthread> threads;
  for (size_t thread = 0; thread < writers + std::stoul(words[5]); ++thread) threads.emplace_back(work, thread);
  return 0;
}

}  // namespace registers
