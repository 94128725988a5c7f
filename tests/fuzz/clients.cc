// What a client can send a runtime: lines of the control API, and the contents of its rings.
#include <sstream>

#include "base/json.hpp"
#include "runtime/control/dispatcher.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/unit/queued_rig.hpp"

namespace weir::test {
namespace {

/// These would have the runtime write, mount or load whatever path the fuzzer makes up.
bool reaches_outside(const Value& value) {
  return value.key == "device" || value.key == "vfs" || value.key == "library" || value.text == "upgrade" ||
         value.key.ends_with(".device") || value.text.find("device") != std::string::npos ||
         value.text.find("vfs") != std::string::npos || std::ranges::any_of(value.items, reaches_outside);
}

void answer_lines(std::string_view input) {
  const TemporaryDirectory directory;
  const auto runtime = must(Runtime::create(directory.path(), Runtime::Scope::daemon));
  must(runtime->mount(must(plan_stack(must(parse_yaml(
      "{mount: 'fs::/data', modules: [{type: classifier}, {id: limit, type: token_bucket}, {type: passthrough}]}"))))));
  const control::Dispatcher dispatcher{*runtime, "token", {}};
  std::istringstream lines{std::string{input}};
  for (std::string line; std::getline(lines, line);) {
    if (reaches_outside(parse_json(line).value_or(Value{}))) continue;
    const std::string answer = dispatcher.answer(line, {.user = ::geteuid()}).line;
    require(answer.empty() || answer.find('\n') == answer.size() - 1, "an answer is one line");
    require(answer.empty() || parse_json(answer).has_value(), "an answer is JSON");
  }
}

void serve_entries(std::string_view input) {
  struct Step {
    Description entry;
    uint16_t damage_at;
    std::byte damage;
    uint8_t pause;
  };

  const bool is_block = input.size() % 2 == 0;
  const std::string front =
      "{type: classifier, rules: [{match: {path: '*a*', context: '*'}, channel: x, per: job}]}, "
      "{type: token_bucket, channels: {x: {rate: 1MiB/s}}}, {type: split, size: 512}, {type: wfq, depth: 4}, ";
  QueuedRig rig{front + (is_block ? "{type: ram, size: 1MiB}" : "{type: passthrough}"), is_block ? "blk::/d" : "fs::/"};
  auto& careless = rig.connect("", 8, 8_KiB);
  const auto memory = std::as_writable_bytes(std::span{careless.memory});
  for (const Step& step : steps_in<Step>(input)) {
    if (!careless.queue->is_open()) break;
    careless.send(step.entry);
    if (step.damage_at != 0) memory[step.damage_at % memory.size()] = step.damage;
    if (step.pause % 4 != 1) rig.run_for(step.pause % 4 == 3 ? 2s : 0s);
  }
  careless.queue->close(QueueState::dropped);
  rig.run_for(0s);
  require(careless.queue->retire(), "a dropped queue is freed");

  auto& careful = rig.connect();
  careful.send({.size = 9, .message = is_block ? Message::request : Message::ask});
  rig.run_for(0s);
  require(careful.results() == std::vector<int64_t>{is_block ? 9 : 0}, "the next client is served");
}

const Target control_messages{"control", answer_lines};
const Target ring_entries{"rings", serve_entries};

}  // namespace
}  // namespace weir::test
