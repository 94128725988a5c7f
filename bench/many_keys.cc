// How labkvs's mount, index and operations grow with the number of keys.
#include "bench/support/key_work.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

/// Of a store of 100 B values that was just mounted.
struct Scale {
  double mount_seconds;
  double index_bytes_a_key;
  double nanoseconds_an_operation;
};

Scale measure_scale(size_t count) {
  const Scratch scratch;
  const StoreDaemon daemon{scratch, "kv::/lab", "{type: labkvs}, "};
  Load load{count, 100};
  pipelined(client::Store{"kv::/lab"}, load);
  output_of({weir_program(), "unmount", "--force", "kv::/lab"});
  const double mount_seconds = seconds_of([&] { daemon.mount_stack(); });
  const client::Store store{"kv::/lab"};
  const weir_kv_space space = store.usage();
  require(space.keys == count, "recovery");
  // The keys that are read are not those that were just written, which the tail would serve.
  for (std::string* keys : {&load.put_keys, &load.get_keys}) keys->resize(20'000 * (key_size + 1));
  return {mount_seconds, static_cast<double>(space.index_memory) / static_cast<double>(count),
          1e6 / blocking(store, load).both()};
}

const std::vector<std::pair<Scale, Scale>>& scales() {
  static const auto measured = [] {
    std::vector<std::pair<Scale, Scale>> all(rounds);
    for (auto& [large, small] : all)
      std::tie(large, small) = std::pair{measure_scale(1'000'000), measure_scale(100'000)};
    return all;
  }();
  return measured;
}

Row at_scale(const std::string& name, const char* unit, Target target, double Scale::*figure, bool has_peer = false) {
  return {name, unit, target, [=] {
            Samples samples;
            for (const auto& [large, small] : scales())
              samples.push_back({large.*figure, has_peer ? small.*figure : 0});
            return samples;
          }};
}

const Tenfold many_keys{
    "storing and mounting a million keys", 1'000'000,
    [](size_t count) {
      const Scratch scratch;
      const StoreDaemon daemon{scratch, "kv::/lab", "{type: labkvs}, "};
      const Rates rates = pipelined(client::Store{"kv::/lab"}, Load{count, 100});
      output_of({weir_program(), "unmount", "--force", "kv::/lab"});
      const double seconds = 2e-3 * static_cast<double>(count) / rates.both();
      return Usage{seconds + seconds_of([&] { daemon.mount_stack(); }), peak_mebibytes(daemon.pid())};
    },
    1};

[[maybe_unused]] const std::array million{
    at_scale("million_keys/mount", "s", at_most(2), &Scale::mount_seconds),
    at_scale("million_keys/index_for_each", "B", at_most(100), &Scale::index_bytes_a_key),
    at_scale("million_keys/operation/100000_keys", "ns", at_most(1.5), &Scale::nanoseconds_an_operation, true),
};

}  // namespace
}  // namespace weir::bench
