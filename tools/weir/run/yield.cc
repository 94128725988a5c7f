#include "tools/weir/run/yield.hpp"

#include <sys/prctl.h>

#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "tools/weir/run/unseen.hpp"

namespace weir::cli {

Result<ByteRate> floor_in(const Arguments& arguments) {
  const Result<ByteRate> floor = parse_byte_rate(arguments.value("--floor").value_or("5MiB/s"));
  if (floor && !floor->is_paused()) return floor;
  return bad_input({}, "--floor: {}", floor ? "it cannot be paused" : floor.error().message);
}

Result<std::function<void()>> start_yielding(const Arguments& arguments, const std::vector<std::string>& paths,
                                             const std::string& runtime) {
  // Orphans become children of this process, so that their I/O still counts as the command's.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const controller::Disks disks = WEIR_TRY(controller::Disks::under(paths));
  const ByteRate floor = WEIR_TRY(floor_in(arguments));
  const std::string stack = "fs::" + (paths.empty() ? "/" : paths.front());
  return [disks, runtime, stack, yielder = controller::Yielder{floor}, in_force = floor]() mutable {
    // The disks are read first, so that any of the command's I/O that they show is in the command's counters too.
    const controller::Traffic of_disks = disks.traffic();
    const auto [read, written] = moved_by_process_tree();
    const controller::Traffic of_command{static_cast<double>(read), static_cast<double>(written)};
    const ByteRate rate = yielder.step(std::chrono::steady_clock::now(), of_disks, of_command);
    if (rate == in_force) return;
    Result<control::Client> client = control::Client::connect(runtime, 1s);
    const Value params =
        Value::map({{"stack", stack}, {"module", "yield"}, {"options", Value::map({{"rate", to_text(rate)}})}});
    if (client && client->call("set", params)) in_force = rate;
  };
}

}  // namespace weir::cli
