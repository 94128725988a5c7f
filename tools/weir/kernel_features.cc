#include "tools/weir/kernel_features.hpp"

#include <fmt/core.h>

#include <system_error>

#include "guest/arch/io_uring.hpp"
#include "guest/arch/traced_call.hpp"
#include "guest/attach/environment.hpp"
#include "guest/attach/filter.hpp"
#include "guest/attach/kernel_version.hpp"
#include "guest/attach/probe.hpp"

namespace weir::cli {
namespace {

/// 0, or why the call cannot be made. Its arguments are such that a kernel which has it refuses them.
int obstacle_to_call(long number) {
  const auto call = [=] { return system_call(number, -1, -1, -1, -1, -1, -1); };
  const long result = guest::survives([&] { call(); }) ? call() : -EPERM;
  return result == -ENOSYS || result == -EPERM ? static_cast<int>(-result) : 0;
}

struct Release {
  unsigned major;
  unsigned minor;
};

bool runs(Release release) { return guest::is_linux_at_least(release.major, release.minor); }

Finding feature(const char* name, bool is_there, Release since, const char* use, const char* without) {
  if (is_there) return {name, true, use};
  // A container's filter may answer as an older kernel would.
  return {name, false,
          fmt::format("needs Linux {}.{}{}: {}", since.major, since.minor,
                      runs(since) ? ", and is hidden or left out here" : "", without)};
}

/// For one that no call can ask about.
Finding feature(const char* name, Release since, const char* use, const char* without) {
  return feature(name, runs(since), since, use, without);
}

Finding call(const char* name, long number, Release since, const char* use, const char* without) {
  const int obstacle = obstacle_to_call(number);
  if (obstacle == EPERM) return {name, false, fmt::format("forbidden here: {}", without)};
  return feature(name, obstacle == 0, since, use, without);
}

Finding io_uring() {
  constexpr auto name = "io_uring";
  constexpr auto without = "`disk` takes libaio or threads";
  if (obstacle_to_call(SYS_io_uring_setup) != 0) return call(name, SYS_io_uring_setup, {5, 6}, "", without);
  io_uring_params parameters{};
  const guest::ScopedDescriptor ring{system_call(SYS_io_uring_setup, 1, &parameters)};
  if (!ring) return {name, false, fmt::format("{}: {}", std::generic_category().message(ring.error()), without)};
  return feature(name, (parameters.features & IORING_FEAT_RW_CUR_POS) != 0, {5, 6}, "charged at submission", without);
}

Finding libaio() {
  uint64_t context = 0;
  const bool is_allowed = guest::survives([] { guest::try_calls({SYS_io_setup, SYS_io_destroy}); });
  const long made = is_allowed ? system_call(SYS_io_setup, 1, &context) : -EPERM;
  if (made == 0) system_call(SYS_io_destroy, context);
  return {"libaio", made == 0,
          made == 0 ? "charged at submission" : std::generic_category().message(static_cast<int>(-made))};
}

bool can_populate() {
  const auto ask = [] { return system_call(SYS_madvise, nullptr, 0, MADV_POPULATE_READ); };
  return guest::survives([&] { ask(); }) && ask() == 0;
}

}  // namespace

std::vector<Finding> kernel_features() {
  std::vector<Finding> all{
      io_uring(),
      libaio(),
      call("openat2", SYS_openat2, {5, 6}, "an open proves its own path", "an open costs one more call"),
      call("close_range", SYS_close_range, {5, 9}, "a helper drops its descriptors at once",
           "a helper takes a few milliseconds longer to start"),
      feature("MADV_POPULATE", can_populate(), {5, 14}, "a large buffer is checked in one call",
              "a large buffer is checked page by page"),
      call("futex_waitv", SYS_futex_waitv, {5, 16}, "a thread of the runtime watches 127 idle queues",
           "each queue costs the runtime a thread"),
      feature("fast notifications", {6, 6}, "a call and its answer stay on one processor",
              "each filtered call wakes another processor"),
      feature("direct I/O alignment", {6, 1}, "the kernel reports it",
              "an image with `direct: true` takes only multiples of 4 KiB"),
      feature("mounting beneath", {6, 5}, "a new FUSE mount replaces a dead one with no gap",
              "the directory beneath shows for a moment when a dead FUSE mount is replaced"),
      {"the loader's auditor", guest::can_have_auditor(),
       guest::can_have_auditor()
           ? "libraries are cached and redirected too"
           : "needs glibc 2.32: the loader's own search for libraries is not cached or redirected"}};
  if (!guest::obstacle_to_filtering().empty()) return all;

  const bool can_trace = obstacle_to_call(SYS_ptrace) == 0;
  all.insert(all.end(),
             {feature("killable notifications", guest::has_killable_waits(), {5, 19},
                      "the supervisor can make a filtered program's calls for it",
                      "a filtered program is limited and guarded, but not timed or cached, and only some of its calls "
                      "can be redirected"),
              call("pidfd_getfd", SYS_pidfd_getfd, {5, 6}, "the supervisor can use a filtered program's descriptors",
                   "a filtered program's copies are estimated, and its io_uring is not seen"),
              {"restarting filtered calls", can_trace && TracedCall::can_be_changed,
               can_trace && TracedCall::can_be_changed
                   ? "no signal fails a call on a file"
                   : fmt::format("{}: a handler without SA_RESTART may fail a filtered call with EINTR",
                                 can_trace ? "not on this processor" : "ptrace is forbidden here")}});
  return all;
}

}  // namespace weir::cli
