#include "tools/weir/run/crashed_daemon.hpp"

#include <unistd.h>

#include <algorithm>
#include <memory>
#include <weir/text.hpp>

#include "client/guest/environment.hpp"
#include "client/guest/kernel.hpp"
#include "client/guest/links.hpp"
#include "runtime/base/directory.hpp"
#include "runtime/memory/layout.hpp"
#include "tools/weir/output.hpp"

namespace weir::cli {
namespace {

/// By bare system calls, so that an enclosing run does not count Weir's looking.
bool has_stacks_left(const std::filesystem::path& directory) {
  const guest::BriefDescriptor file = guest::open_briefly((directory / namespace_file).c_str(), O_RDONLY | O_NONBLOCK);
  NamespaceSegment names{};
  return file && system_call(SYS_read, file.get(), &names, sizeof names) == sizeof names &&
         names.header.magic == segment_magic && names.is_stopped == 0 &&
         std::ranges::any_of(names.stacks, [](StackId id) { return id != StackId{}; });
}

bool is_inherited(const std::filesystem::path& directory) {
  const char* text = guest::find_variable(environ, guest::runtimes_variable);
  const auto links = std::make_unique<guest::Links>();
  links->parse(text != nullptr ? text : "");
  return std::ranges::count(links->all(), directory.native(), &guest::Link::directory) > 0;
}

}  // namespace

void warn_of_crashed_daemon() {
  std::vector<std::filesystem::path> directories;
  if (const auto found = find_runtime_directory()) directories.push_back(*found);
  // Clients pass over the system's directory while nothing answers there.
  if (const char* named = std::getenv("WEIR_DIR"); named == nullptr || *named == '\0') {
    directories.emplace_back("/run/weir");
  }
  for (const std::filesystem::path& directory : directories) {
    if (!has_stacks_left(directory) || is_inherited(directory)) continue;
    say("warning: the daemon at " + printable(directory.native()) +
        " has died, so its stacks do not govern this run; `weir daemon` brings them back for later runs");
  }
}

}  // namespace weir::cli
