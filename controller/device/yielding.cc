#include "controller/device/yielding.hpp"

#include <array>
#include <sstream>
#include <utility>

namespace weir::controller {
namespace {

/// The kernel counts a process's read when it is sent and the disk's when it is done. A write is counted when the page
/// is dirtied, and the command's write-back is paced.
constexpr Duration read_delay = 250ms;
constexpr Duration write_delay = 2s;
/// What a sync adds on the disk: the journal's blocks, and a flush before and after them.
constexpr double bytes_a_sync = 256 << 10;
constexpr double flushes_a_sync = 2;
/// Others' reads must be seen twice within this time, since the two counters are not read at the same instant.
constexpr Duration confirmation_time = 250ms;
/// The file system writes its journal and metadata in bursts. So writes are others' only if they are seen in several
/// periods of one second, however small they are: a database's commits are.
constexpr Duration period = 100ms;
constexpr size_t least_periods = 3;
constexpr Duration time_to_see_others = period * least_periods;
constexpr Duration hold_time = 1s;
constexpr double growth_each_step = 2;
constexpr double sector_bytes = 512;

}  // namespace

Traffic parse_disk_traffic(const std::string& text) {
  std::istringstream words{text};
  // Kernels before 5.5 do not count flushes.
  std::array<double, 16> fields{};
  for (double& field : fields) words >> field;
  return {fields[2] * sector_bytes, fields[6] * sector_bytes, fields[15]};
}

double OtherUsers::Credit::spend(Instant now, double earned, double seen, Duration lifetime) {
  while (!entries.empty() && now - entries.front().first > lifetime) entries.pop_front();
  if (earned > 0) entries.emplace_back(now, earned);
  while (!entries.empty() && entries.front().second <= seen) {
    seen -= entries.front().second;
    entries.pop_front();
  }
  if (entries.empty() || seen <= 0) return seen;
  entries.front().second -= seen;
  return 0;
}

void OtherUsers::step(Instant now, Traffic of_disk, Traffic of_command) {
  if (reads_.spend(now, of_command.read, of_disk.read, read_delay) >= sector_bytes &&
      now - std::exchange(read_at_, now) <= confirmation_time) {
    seen_at_ = now;
  }
  const double written =
      writes_.spend(now, of_command.written + of_command.syncs * bytes_a_sync, of_disk.written, write_delay);
  const double flushed = flushes_.spend(now, of_command.syncs * flushes_a_sync, of_disk.syncs, read_delay);
  if (written < sector_bytes && flushed < 1) return;
  while (!written_in_.empty() && now - written_in_.front() > hold_time) written_in_.pop_front();
  if (written_in_.empty() || now - written_in_.back() >= period) written_in_.push_back(now);
  if (written_in_.size() >= least_periods) seen_at_ = now;
}

ByteRate Yielder::step(Instant now, Instant others_seen_at) {
  const double grown = rate_.per_second * growth_each_step;
  if (now - others_seen_at < hold_time) return rate_ = floor_;
  rate_ = grown < full_speed ? ByteRate{grown} : ByteRate::unlimited();
  return now - new_disk_at_ < time_to_see_others ? floor_ : rate_;
}

}  // namespace weir::controller
