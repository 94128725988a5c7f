#include "guest/attach/runtimes.hpp"

#include <sys/file.h>

#include <cerrno>

#include "guest/attach/control_call.hpp"
#include "guest/shared/machine_clock.hpp"

namespace weir::guest {
namespace {

constexpr std::string_view other_version = "it is another version of Weir";

/// The runtime takes the lock for an instant, to see whether any client is left, and may be stopped just then.
void hold(const ScopedDescriptor& file) {
  constexpr timespec pause{0, 1'000'000};
  for (int tries = 0; tries < 200 && system_call(SYS_flock, file.get(), LOCK_SH | LOCK_NB) == -EWOULDBLOCK; ++tries) {
    system_call(SYS_nanosleep, &pause, nullptr);
  }
}

}  // namespace

std::string_view problem_with(const SegmentHeader& header) {
  if (header.magic != segment_magic) return "its shared memory is damaged";
  return header.version == layout_version ? std::string_view{} : other_version;
}

void Runtimes::attach(std::string_view text, bool has_warned) {
  has_warned_ = has_warned;
  if (!links_.parse(text) && !has_warned_.exchange(true)) say("WEIR_RUNTIMES is too long; some limits do not apply");
  for (size_t index = 0; const Link& link : links()) segments_[index++] = map_namespace(link);
}

NamespaceSegment* Runtimes::map_namespace(const Link& link) {
  if (!link.is_understood) {
    warn_of_loss(link, other_version);
    return nullptr;
  }
  const ScopedDescriptor file = open_segment(link, namespace_file, link.is_private);
  if (file && link.is_private) hold(file);
  const int protection = link.is_private ? PROT_READ | PROT_WRITE : PROT_READ;
  auto* segment = reinterpret_cast<NamespaceSegment*>(
      file ? map_memory(sizeof(NamespaceSegment), protection, MAP_SHARED, file.get()) : nullptr);
  const std::string_view problem = segment == nullptr ? "it has gone" : problem_with(segment->header);
  if (problem.empty()) return segment;
  warn_of_loss(link, problem);
  return nullptr;
}

void Runtimes::warn_of_loss(const Link& link, std::string_view cause) {
  if (has_warned_.exchange(true)) return;
  MessageText message;
  message << "not governed by the runtime at ";
  say((message.append_escaped(link.directory) << ": " << cause).view());
}

Interception Runtimes::interception() const {
  Interception chosen = Interception::automatic;
  for (const Link& link : links()) {
    if (link.interception != Interception::unstated) chosen = link.interception;
  }
  return chosen;
}

void Runtimes::calibrate_clock() const {
  for (const NamespaceSegment* segment : segments_) {
    if (segment != nullptr) return MachineClock::calibrate(segment->boot_time_ns);
  }
}

void Runtimes::announce_arrival() const {
  for (size_t index = 0; index < links().size(); ++index) {
    if (links()[index].is_private && segments_[index] != nullptr) ++segments_[index]->arriving;
  }
}

void Runtimes::cancel_arrival() const {
  for (size_t index = 0; index < links().size(); ++index) {
    if (!links()[index].is_private || segments_[index] == nullptr) continue;
    // A program that was started without going through a wrapper was never announced.
    std::atomic<uint32_t>& arriving = segments_[index]->arriving;
    for (uint32_t count = arriving; count > 0 && !arriving.compare_exchange_weak(count, count - 1);) continue;
  }
}

ScopedDescriptor Runtimes::lend_hold(size_t link) const {
  // Out of the way of the numbers that programs and scripts choose.
  constexpr int lowest_number = 100;
  if (!links()[link].is_private || segments_[link] == nullptr) return ScopedDescriptor{-ENOENT};
  ScopedDescriptor file = open_segment(links()[link], namespace_file, false);
  if (!file) return file;
  hold(file);
  return ScopedDescriptor{system_call(SYS_fcntl, file.get(), F_DUPFD, lowest_number)};
}

}  // namespace weir::guest
