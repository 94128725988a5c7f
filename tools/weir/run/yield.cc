#include "tools/weir/run/yield.hpp"

#include <sys/prctl.h>

#include <weir/quantity.hpp>

#include "base/messages.hpp"
#include "base/rpc_client.hpp"

namespace weir::cli {

Result<ByteRate> floor_in(const Arguments& arguments) {
  const Result<ByteRate> floor = parse_byte_rate(arguments.value("--floor").value_or("5MiB/s"));
  if (floor && !floor->is_paused()) return floor;
  return bad_input({}, "--floor: {}", floor ? "it cannot be paused" : floor.error().message);
}

Result<Yield> Yield::create(const Arguments& arguments, const std::vector<std::string>& paths,
                            const std::string& runtime) {
  // The I/O of an orphan must stay the command's.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  controller::Disks disks = WEIR_TRY(controller::Disks::under(paths));
  return Yield{std::move(disks), WEIR_TRY(floor_in(arguments)), runtime,
               "fs::" + (paths.empty() ? "/" : paths.front())};
}

void Yield::update() {
  // The disks first: whatever of the command's they show, it has then been seen to ask for.
  const controller::Traffic of_disks = disks_.traffic();
  const ByteRate rate =
      yielder_.step(std::chrono::steady_clock::now(), of_disks, controller::traffic_of_tree(::getpid()));
  if (rate == rate_) return;
  Result<control::Client> client = control::Client::connect(runtime_, 1s);
  const Value params =
      Value::map({{"stack", stack_}, {"module", "yield"}, {"options", Value::map({{"rate", to_text(rate)}})}});
  if (client && client->call("set", params)) rate_ = rate;
}

}  // namespace weir::cli
