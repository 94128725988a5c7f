#include <unistd.h>

#include "base/directory.hpp"
#include "base/messages.hpp"
#include "base/processes.hpp"
#include "guest/attach/kernel.hpp"
#include "guest/shared/layout.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/link_text.hpp"

namespace weir::cli {
namespace {

/// Uses bare system calls, so that an enclosing run does not count these reads.
template <class Layout>
bool read_segment(const std::filesystem::path& path, Layout& layout, struct stat& status) {
  const guest::ScopedDescriptor file = guest::open_scoped(path.c_str(), O_RDONLY | O_NONBLOCK);
  return file && guest::status_of(file.get(), status) &&
         system_call(SYS_read, file.get(), &layout, sizeof layout) == sizeof layout &&
         layout.header.magic == segment_magic;
}

struct LeftoverStacks {
  bool has_stacks = false;
  /// Stores that this user may use.
  bool has_stores = false;
  uid_t owner = 0;
};

LeftoverStacks leftovers_in(const std::filesystem::path& directory) {
  NamespaceSegment names{};
  struct stat status {};
  if (!read_segment(directory / namespace_file, names, status) || names.is_stopped != 0) return {};
  LeftoverStacks leftovers{.owner = status.st_uid};
  for (const StackId id : names.stacks) {
    if (id == StackId{}) continue;
    Shape shape{};
    leftovers.has_stacks = true;
    leftovers.has_stores |=
        read_segment(directory / SegmentName{id, SegmentName::Part::shape}.text(), shape, status) && shape.holds_files;
  }
  return leftovers;
}

}  // namespace

std::string links_to_crashed_daemons() {
  std::vector<std::filesystem::path> directories;
  if (const auto found = find_runtime_directory()) directories.push_back(*found);
  // find_runtime_directory skips the system's directory while no daemon answers there.
  if (environment_variable("WEIR_DIR").empty()) directories.emplace_back(system_directory);
  std::string links;
  for (const std::filesystem::path& directory : directories) {
    const LeftoverStacks leftovers = leftovers_in(directory);
    if (!leftovers.has_stacks || is_inherited_runtime(directory)) continue;
    say(
        fmt::format("warning: the daemon at {} has died, so its stacks do not govern this run; `weir daemon` brings "
                    "them back for later runs{}",
                    printable(directory.native()),
                    leftovers.has_stores ? ". Calls on its stores wait for that, and fail after WEIR_TIMEOUT" : ""));
    // Every path is excepted, so that only the stores apply: with no daemon, nobody could lift a paused limit.
    if (leftovers.has_stores)
      links += link_text({directory, "", "", std::to_string(leftovers.owner)}, {.excepted = {"/"}});
  }
  return links;
}

}  // namespace weir::cli
