#include "runtime/live/device_use.hpp"

#include <algorithm>
#include <fstream>
#include <optional>

namespace weir {
namespace {

std::optional<double> device_bytes_of(const std::string& pid) {
  std::ifstream counters{"/proc/" + pid + "/io"};
  std::optional<double> total;
  double bytes = 0;
  for (std::string name; counters >> name >> bytes;) {
    if (name == "read_bytes:" || name == "write_bytes:") total = total.value_or(0) + bytes;
  }
  return total;
}

}  // namespace

std::map<std::string, double> DeviceUse::fractions(const Value& processes) {
  const std::map<std::string, Bytes> earlier = std::exchange(by_pid_, {});
  std::map<std::string, Bytes> by_channel;
  for (const Value& process : processes.items) {
    const std::string& pid = process.find("pid")->text;
    const double moved = std::stod(process.find("bytes")->text);
    const Bytes now = by_pid_[pid] = {moved, device_bytes_of(pid).value_or(moved)};
    const auto known = earlier.find(pid);
    const Bytes before =
        known != earlier.end() && known->second.moved <= moved ? known->second : Bytes{0, now.at_device - moved};
    Bytes& channel = by_channel[process.find("channel")->text];
    channel.moved += now.moved - before.moved;
    channel.at_device += std::max(0.0, now.at_device - before.at_device);
  }
  std::map<std::string, double> parts;
  for (const auto& [name, bytes] : by_channel) {
    if (bytes.moved > 0) parts[name] = std::min(1.0, bytes.at_device / bytes.moved);
  }
  return parts;
}

}  // namespace weir
