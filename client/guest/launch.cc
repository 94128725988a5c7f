#include "client/guest/launch.hpp"

#include <alloca.h>
#include <unistd.h>

#include "client/guest/control_call.hpp"
#include "client/guest/program.hpp"

namespace weir::guest {
namespace {

struct Prospect {
  bool is_allowed = true;
  bool is_governable = true;
  bool wants_interposer = true;
};

// Apart, so that its buffers are off the stack again before the environment is built on it.
[[gnu::noinline]] Prospect examine(const Runtimes& runtimes, const Heritage& heritage, Program program) {
  PathText path;
  if (program.path == nullptr || (program.is_searched_for && !find_in_path(program.path, path))) return {};
  Inspection inspection = inspect_program(program.directory, program.is_searched_for ? path.c_str() : program.path);
  path.resize(0);
  path << heritage.interposer;
  if (inspection.obstacle.empty() && path.view().starts_with('/') && system_call(SYS_access, path.c_str(), R_OK) != 0) {
    inspection.obstacle = "its user cannot read the interposer's file";
    inspection.rejects_interposer = true;
  }
  if (inspection.obstacle.empty()) return {};
  const bool is_exempt =
      std::ranges::all_of(runtimes.links(), [&](const Link& link) { return link.exempts(program.path); });
  return {.is_allowed = is_exempt || tolerate_ungoverned(runtimes, inspection.culprit.view(), inspection.obstacle),
          .is_governable = false,
          .wants_interposer = !inspection.rejects_interposer};
}

/// The descendants of a static program may be governed, so the runtimes must outlive it though it never attaches.
int start_holding(const Runtimes& runtimes, size_t link, FunctionRef<int()> start) {
  if (link == runtimes.links().size()) return start();
  const BriefDescriptor hold = runtimes.lend_hold(link);
  return start_holding(runtimes, link + 1, start);
}

}  // namespace

bool tolerate_ungoverned(const Runtimes& runtimes, std::string_view program, std::string_view obstacle) {
  bool is_news = false;
  bool is_forbidden = false;
  for (const Link& link : runtimes.links()) {
    if (link.exempts(program)) continue;
    is_news = report_ungoverned(link, program, obstacle) || is_news;
    is_forbidden = is_forbidden || link.is_strict;
  }
  if (is_news || is_forbidden) {
    Message message;
    message.append_escaped(program) << (is_forbidden ? " cannot be governed: " : " is not governed: ") << obstacle;
    if (is_forbidden) message << "; --strict refuses it";
    if (base_name(program) == "sudo") message << "; put sudo first: sudo weir run ... -- CMD";
    say(message.view());
  }
  return !is_forbidden;
}

std::optional<int> launch(const Runtimes& runtimes, const Heritage& heritage, Program program, char* const* environment,
                          FunctionRef<int(char* const*)> start) {
  const Prospect prospect = examine(runtimes, heritage, program);
  if (!prospect.is_allowed) return std::nullopt;
  const Amendments amendments{environment, heritage, prospect.wants_interposer};
  if (!amendments.all().empty()) environment = amendments.apply(alloca(amendments.size()));
  if (!prospect.wants_interposer) return start(environment);
  if (!prospect.is_governable) return start_holding(runtimes, 0, [&] { return start(environment); });

  runtimes.announce_arrival();
  const int error = start(environment);
  if (error != 0) runtimes.cancel_arrival();
  return error;
}

}  // namespace weir::guest
