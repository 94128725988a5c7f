// Checks that the keys of the store TARGET are linearizable: see register.hpp. A register is a group of keys.
#include <cstring>
#include <weir/store.hpp>

#include "register.hpp"

namespace {

using registers::fail;
using registers::largest_size;

constexpr size_t keys_in_a_group = 6;

bool is_absent(uint64_t version) { return version % 16 == 0; }

/// Most sizes repeat, so that a value is overwritten in its place in the shared cache. A few have several pieces.
size_t size_of(uint64_t version) { return version % 13 == 0 ? largest_size : (version / 5 % 2 == 0 ? 8000 : 104); }

std::string key_of(size_t group, size_t member) { return std::to_string(group) + '/' + std::to_string(member); }

struct Client {
  void write(size_t group, uint64_t version) const {
    weir::client::Batch batch;
    const std::string value = registers::value_of(version, size_of(version));
    // Against the order in which readers go, so that a reader would meet a batch that is half applied.
    for (size_t member = keys_in_a_group; member-- > 0;) {
      is_absent(version) ? batch.erase(key_of(group, member)) : batch.put(key_of(group, member), value);
    }
    store->apply(batch);
  }

  void check_read(size_t group, registers::Versions& versions) {
    for (size_t count = 0; count < 2 * keys_in_a_group; ++count)
      check_key(key_of(group, count % keys_in_a_group), versions);
  }

  void check_key(const std::string& key, registers::Versions& versions) {
    const uint64_t oldest = versions.in_effect;
    const int64_t size = weir_kv_get(store->handle(), key.data(), key.size(), room.data(), largest_size, 0);
    if (size < 0 && size != -ENOENT) fail(weir_last_error());
    uint64_t version = size >= 0 ? room[0] : oldest;
    while (size < 0 && !is_absent(version)) ++version;
    versions.check(key, version, oldest);
    const bool is_whole = size < 0 || (static_cast<size_t>(size) == size_of(version) &&
                                       std::memcmp(room.data(), &room[1], size_of(version) - sizeof version) == 0);
    if (!is_whole) fail(key + " is torn at version " + std::to_string(version));
    versions.raise_to(version);
  }

  const weir::client::Store* store;
  std::vector<uint64_t> room = std::vector<uint64_t>(largest_size / sizeof(uint64_t));
};

}  // namespace

int main(int count_of_words, char** words) try {
  if (count_of_words != 6) return 2;
  const weir::client::Store store{words[1]};
  return registers::run(words, Client{&store});
} catch (const std::exception& error) {
  fail(error.what());
}
