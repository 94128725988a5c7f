#include <unistd.h>

#include <cmath>
#include <weir/quantity.hpp>

#include "base/yaml.hpp"
#include "controller/device/calibration.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

void show_progress(size_t step, size_t steps, const std::string& doing) {
  const bool is_terminal = ::isatty(STDERR_FILENO) != 0;
  std::fprintf(stderr, "%sweir: %zu of %zu: %s%s", is_terminal ? "\r\033[K" : "", step, steps, doing.c_str(),
               is_terminal && step < steps ? "" : "\n");
}

Value samples_of(const std::vector<controller::CostSample>& samples) {
  Value list = Value::list();
  for (const auto& [size, seconds] : samples) {
    list.items.push_back(Value::map({{"size", size.count}, {"calls_per_second", std::round(1 / seconds)}}));
  }
  return list;
}

Result<int> calibrate(const Arguments& arguments) {
  controller::CalibrationOptions options{.directory = *arguments.value("PATH"), .progress = show_progress, .warn = say};
  options.size = WEIR_TRY(arguments.value_or("--size", options.size));
  options.step_time = WEIR_TRY(arguments.value_or("--step", options.step_time));
  const controller::Calibration measured = WEIR_TRY(controller::calibrate(options));
  Value result = Value::map({{"capacity", to_text(measured.cost.read.bandwidth)},
                             {"cost", Codec<CostModel>::write(measured.cost)},
                             {"depth", measured.depth}});
  if (!arguments.has("--json")) {
    print(to_yaml(result));
    return 0;
  }
  Value& depths = result.add("depths", Value::list());
  for (const auto& [depth, rate] : measured.depths) {
    depths.items.push_back(Value::map({{"depth", depth}, {"calls_per_second", std::round(rate)}}));
  }
  result.add("reads", samples_of(measured.reads));
  result.add("writes", samples_of(measured.writes));
  print_json(result);
  return 0;
}

const Registration registration{{
    .name = "calibrate",
    .summary = "Measure a device, and print its capacity, its cost model and the depth that keeps it busy",
    .example = "weir calibrate /scratch",
    .options = {{"--size", "SIZE", "Of the scratch file; by default 256MiB"},
                {"--step", "DURATION", "How long each measurement takes; by default 250ms"},
                json_option},
    .operands = {{"PATH", "A directory on the device"}},
    .run = calibrate,
}};

}  // namespace
}  // namespace weir::cli
