// A profile's table, which every process of a run can write.
#include "labmods/profile/profile.hpp"

#include <weir/harness.hpp>
#include <weir/hash.hpp>

#include "tests/fuzz/target.hpp"

namespace weir::test {
namespace {

void count_calls(std::string_view input) {
  struct Call {
    std::array<uint8_t, 4> names;
    uint8_t op;
    uint8_t pid;
    int16_t result;
    uint16_t damage_at;
    uint16_t repeats;
  };

  Harness<labmods::Profile> harness{Value::map({{"files", 64}, {"events", 16}})};
  const std::span memory = harness.shared_bytes();
  const profile::Table table{memory};
  const std::span after_header = memory.subspan(sizeof(profile::Header));
  const bool takes_damage = input.size() % 2 != 0;
  uint64_t bytes_read = 0;
  for (const Call& call : steps_in<Call>(input)) {
    const auto op = static_cast<Op>(call.op % op_names.size());
    for (int repeat = 0; repeat <= call.repeats % 16; ++repeat) {
      std::string path;
      for (const uint8_t name : call.names) {
        if (name != 0) path += '/' + std::string(name < 128 ? 1 : name, static_cast<char>('a' + (name + repeat) % 26));
      }
      const Caller caller{.pid = call.pid + 1U, .program = path};
      labmods::Profile::observe({.op = op,
                                 .result = call.result,
                                 .duration = 1ns * call.damage_at,
                                 .path = path,
                                 .path_hash = mix(0, path),
                                 .caller = &caller},
                                memory);
      bytes_read += op == Op::read && call.result > 0 ? call.result : 0;
    }
    if (takes_damage) after_header[call.damage_at % after_header.size()] ^= std::byte{1};
  }
  uint64_t counted = 0;
  for (const profile::Node& node : table.used_nodes()) counted += node.counters.moved[0].bytes;
  require(takes_damage || counted == bytes_read, "folding loses no byte");
}

const Target profile_table{"profile", count_calls};

}  // namespace
}  // namespace weir::test
