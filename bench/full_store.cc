// What compaction costs: overwrites of keys and of a file in a store that is 80% full, beside one that is 1% full.
#include <fcntl.h>
#include <fmt/core.h>

#include <random>

#include "bench/support/key_work.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

struct Overwrites {
  double thousands_a_second;
  double longest_milliseconds;
};

/// Random overwrites of 4 KiB, in a store of 1 GiB that has `percent` of its capacity in use. The first half of them
/// brings the log round the device, and only their longest call counts.
Overwrites overwrite(bool is_hosted, bool is_file, uint64_t percent) {
  constexpr size_t size = 4096;
  const Opened opened{is_hosted, is_file ? "fs::/lab" : "kv::/lab", is_file ? "{type: labfs}, " : "", 1_GiB};
  weir_stack* stack = opened.store->handle();
  const Load load{1, size};
  const weir_file file = is_file ? weir_file_open(stack, WEIR_ROOT, "file", O_CREAT | O_RDWR, 0600) : 0;
  const auto write = [&](uint64_t place) {
    const std::array<uint64_t, 2> key{mix(1, place), place};
    require((is_file ? weir_file_write(stack, file, load.value(place), size, place * size)
                     : weir_kv_put(stack, key.data(), sizeof key, load.value(place), size, 0)) >= 0,
            "a write");
  };
  const auto is_full = [&] {
    struct statvfs space {};
    if (is_file) require(weir_file_statvfs(stack, &space) == 0, "statvfs");
    const weir_kv_space usage =
        is_file ? weir_kv_space{space.f_blocks, space.f_blocks - space.f_bfree, 0, 0} : opened.store->usage();
    return usage.used * 100 >= usage.capacity * percent;
  };
  uint64_t places = 0;
  while (places % 256 != 0 || !is_full()) write(places++);

  // A write to a file rewrites its whole block of 16 KiB.
  const size_t count = (1_GiB).count / size / (is_file ? 4 : 1);
  std::mt19937_64 random;
  double longest = 0;
  const auto write_all = [&] {
    for (size_t done = 0; done < count; ++done)
      longest = std::max(longest, seconds_of([&] { write(random() % places); }));
  };
  write_all();
  const double seconds = seconds_of(write_all);
  return {static_cast<double>(count) / 1e3 / seconds, longest * 1e3};
}

std::vector<Row> overwrite_all() {
  std::vector<Row> rows;
  for (const bool is_file : {false, true}) {
    for (const bool is_hosted : {false, true}) {
      const auto measured = [=,
                             all = std::make_shared<std::vector<std::pair<Overwrites, Overwrites>>>()](auto figures) {
        while (all->size() < rounds)
          all->emplace_back(overwrite(is_hosted, is_file, 80), overwrite(is_hosted, is_file, 1));
        Samples samples;
        for (const auto& [full, empty] : *all) samples.push_back(figures(full, empty));
        return samples;
      };
      const std::string name =
          fmt::format("80_percent_full/{}/{}", is_file ? "file" : "keys", is_hosted ? "hosted" : "daemon");
      rows.emplace_back(name + "/1_percent", "kop/s", at_least(0.6), [=] {
        return measured([](Overwrites full, Overwrites empty) {
          return Sample{full.thousands_a_second, empty.thousands_a_second};
        });
      });
      rows.emplace_back(name + "/longest_call", "ms", at_most(100), [=] {
        return measured([](Overwrites full, Overwrites /*empty*/) { return Sample{full.longest_milliseconds}; });
      });
    }
  }
  return rows;
}

[[maybe_unused]] const std::vector overwrite_rows = overwrite_all();

}  // namespace
}  // namespace weir::bench
