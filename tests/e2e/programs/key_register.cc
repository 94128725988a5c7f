// Checks that a store's keys are linearizable: `key_register STACK BOARD SLOT WRITERS READERS`. It runs until it is
// killed, and exits with 1 at the first wrong answer.
//
// Each pair of keys has one writer, which gives it rising versions. The file BOARD, which all processes map, says which
// version was begun last, and which is known to have taken effect: its write has returned, or a read has seen it. So a
// read must return, whole, a version between those two.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <random>
#include <thread>
#include <weir/store.hpp>

namespace {

using weir::client::Store;

constexpr size_t pair_count = 4;
constexpr size_t largest_size = 40'000;

struct Board {
  struct Pair {
    std::atomic<uint64_t> begun;
    std::atomic<uint64_t> in_effect;
  };

  /// For the test to watch: the reads and the writes of the process in each slot.
  std::array<std::array<std::atomic<uint64_t>, 2>, 8> calls;
  std::array<Pair, pair_count> pairs;
};

bool is_absent(uint64_t version) { return version % 16 == 0; }

/// Most sizes repeat, so that a value is overwritten in its place in the shared cache. A few have several pieces.
size_t size_of(uint64_t version) { return version % 13 == 0 ? largest_size : (version / 5 % 2 == 0 ? 8000 : 104); }

std::string value_of(uint64_t version) {
  const std::vector<uint64_t> words(size_of(version) / sizeof version, version);
  return {reinterpret_cast<const char*>(words.data()), size_of(version)};
}

std::string key_of(size_t pair, uint64_t side) { return (side == 0 ? "left" : "right") + std::to_string(pair); }

void raise_to(std::atomic<uint64_t>& known, uint64_t version) {
  for (uint64_t seen = known; seen < version && !known.compare_exchange_weak(seen, version);) continue;
}

[[noreturn]] void fail(const std::string& message) {
  std::fprintf(stderr, "key_register: %s\n", message.c_str());
  ::_exit(1);
}

void write_next(const Store& store, Board& board, size_t pair) {
  const uint64_t version = ++board.pairs.at(pair).begun;
  weir::client::Batch batch;
  for (const uint64_t side : {0, 1}) {
    is_absent(version) ? batch.erase(key_of(pair, side)) : batch.put(key_of(pair, side), value_of(version));
  }
  store.apply(batch);
  raise_to(board.pairs.at(pair).in_effect, version);
}

void check_read(const Store& store, Board& board, size_t pair, uint64_t side, std::vector<uint64_t>& room) {
  const std::string key = key_of(pair, side);
  const uint64_t oldest = board.pairs.at(pair).in_effect;
  const int64_t size = weir_kv_get(store.handle(), key.data(), key.size(), room.data(), largest_size, 0);
  const uint64_t newest = board.pairs.at(pair).begun;
  if (size < 0 && size != -ENOENT) fail(weir_last_error());
  uint64_t version = size >= 0 ? room[0] : oldest;
  while (size < 0 && !is_absent(version)) ++version;
  if (version < oldest || version > newest) {
    fail(key + " has version " + std::to_string(version) + ", not one from " + std::to_string(oldest) + " to " +
         std::to_string(newest));
  }
  const bool is_whole = size < 0 || (static_cast<size_t>(size) == size_of(version) &&
                                     std::memcmp(room.data(), &room[1], size_of(version) - sizeof version) == 0);
  if (!is_whole) fail(key + " is torn at version " + std::to_string(version));
  raise_to(board.pairs.at(pair).in_effect, version);
}

void run(const Store& store, Board& board, size_t slot, std::optional<size_t> writer, size_t writer_count) try {
  std::minstd_rand random{std::random_device{}()};
  std::vector<uint64_t> room(largest_size / sizeof(uint64_t));
  for (size_t turn = 0;; ++turn) {
    if (writer) {
      write_next(store, board, (*writer + turn * writer_count) % pair_count);
      // Leaves the readers time to fill the cache again.
      if (turn % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds{random() % 200});
    } else {
      check_read(store, board, random() / 2 % pair_count, turn % 2, room);
    }
    ++board.calls.at(slot).at(writer ? 1 : 0);
  }
} catch (const std::exception& error) {
  fail(error.what());
}

}  // namespace

int main(int count_of_words, char** words) try {
  if (count_of_words != 6) return 2;
  const int file = ::open(words[2], O_RDWR);
  void* memory = ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const size_t slot = std::stoul(words[3]);
  const size_t writers = std::stoul(words[4]);
  if (memory == MAP_FAILED || (writers > 0 && pair_count % writers != 0)) return 2;
  const Store store{words[1]};
  std::vector<std::jthread> threads;
  for (size_t index = 0; index < writers + std::stoul(words[5]); ++index) {
    const std::optional<size_t> writer = index < writers ? std::optional{index} : std::nullopt;
    threads.emplace_back(run, std::cref(store), std::ref(*static_cast<Board*>(memory)), slot, writer, writers);
  }
  return 0;
} catch (const std::exception& error) {
  fail(error.what());
}
