#include "tools/weir/output.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

namespace weir::cli {

void log_line(const std::string& line) {
  static spdlog::logger logger{"weir", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  logger.log(spdlog::level::info, spdlog::string_view_t{line});
}

}  // namespace weir::cli
