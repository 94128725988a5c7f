// How --latency and --yield treat a small reader, follow a device whose speed changes, and load an idle one.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <span>
#include <thread>

#include "base/descriptor.hpp"
#include "bench/support/cluster.hpp"
#include "bench/support/row.hpp"
#include "bench/support/share.hpp"
#include "controller/device/disks.hpp"

namespace weir::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int run_count = 5;
constexpr double target_ms = 20;
constexpr double mebibyte = 1 << 20;
constexpr Bytes file_size = 512_MiB;

Words under(const Words& options) {
  return options.empty() ? Words{} : Words{weir_program(), "run"} + options + Words{"--"};
}

void fill(const std::string& file) {
  std::filesystem::create_directories(std::filesystem::path{file}.parent_path());
  output_of({"dd", "if=/dev/urandom", "of=" + file, "bs=1M", "count=512", "conv=fsync", "status=none"});
}

/// Direct reads of 4 KiB, one in each `gap`. Returns the milliseconds of each, from when it was due.
std::vector<double> small_reads(
    const std::string& path, Duration gap, size_t count,
    const std::function<void(size_t)>& before_each = [](size_t /*index*/) {}) {
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC)};
  alignas(4096) static std::array<char, 4096> buffer;
  std::mt19937_64 random{1};
  std::vector<double> milliseconds;
  for (auto due = Clock::now(); milliseconds.size() < count; due += gap) {
    before_each(milliseconds.size());
    // Oversleeping is the scheduler's doing, and a read that is held up by the last is the device's.
    const bool is_behind = Clock::now() > due;
    std::this_thread::sleep_until(due);
    const auto start = is_behind ? due : Clock::now();
    const auto offset = static_cast<off_t>(random() % (file_size.count / buffer.size()) * buffer.size());
    if (::pread(file.get(), buffer.data(), buffer.size(), offset) < 0) throw std::runtime_error{"no direct I/O here"};
    milliseconds.push_back(std::chrono::duration<double, std::milli>{Clock::now() - start}.count());
  }
  return milliseconds;
}

struct Device {
  explicit Device(bool is_share) : scratch{is_share} {
    fill(scratch.path("served/file"));
    if (is_share) share.emplace(scratch, Share::ordered());
    top = scratch.path(is_share ? "share" : "served");
  }

  /// A direct copy on the disk, and `tar` on the share.
  [[nodiscard]] Words copy(const Words& options, int times) const {
    const std::string script =
        "for i in $(seq $1); do dd if=$0 of=$0.copy bs=1M iflag=direct oflag=direct conv=notrunc status=none & "
        "trap 'kill $!; exit' TERM; wait; done";
    const Words tar = Words{"tar", "--hard-dereference", "-cf", top + "/file.tar", "-C", top} + Words(times, "file");
    return quietly(under(options) + (share ? tar : Words{"sh", "-c", script, top + "/file", std::to_string(times)}));
  }

  Scratch scratch;
  std::optional<Share> share;
  std::string top;
};

struct Step {
  double seconds_to_hold = 0;
  double seconds_to_return = 0;
  double p99_ms = 0;
};

/// The share's speed halves after 5 s, and comes back after 5 more.
Step step(const Device& device) {
  constexpr size_t a_second = 100;
  constexpr size_t halves_at = 5 * a_second;
  constexpr size_t returns_at = 10 * a_second;
  constexpr size_t ends_at = 17 * a_second;
  const Process backup{device.copy({"--latency", "20ms"}, 100)};
  std::vector<double> bytes;
  const std::vector<double> reads = small_reads(device.top + "/file", 10ms, ends_at, [&](size_t index) {
    bytes.push_back(device.share->bytes());
    if (index == halves_at) device.share->set_bandwidth(ByteRate{Share::ordered_bandwidth.per_second / 2});
    if (index == returns_at) device.share->set_bandwidth(Share::ordered_bandwidth);
  });
  const auto rate = [&](size_t from, size_t to) { return (bytes[to] - bytes[from]) / static_cast<double>(to - from); };
  // The target holds from the start of the first whole second with no more than 1% of late reads.
  const auto is_late = [](double milliseconds) { return milliseconds > target_ms; };
  size_t holds_at = halves_at;
  while (holds_at < returns_at && std::ranges::count_if(std::span{reads}.subspan(holds_at, a_second), is_late) > 1)
    ++holds_at;
  // The rate is back at the end of the first half second with 90% of what it was.
  size_t back_at = returns_at + a_second / 2;
  while (back_at + 1 < ends_at &&
         rate(back_at - a_second / 2, back_at) < 0.9 * rate(halves_at - 3 * a_second, halves_at))
    ++back_at;
  return {static_cast<double>(holds_at - halves_at) / a_second, static_cast<double>(back_at - returns_at) / a_second,
          quantile(reads, 0.99)};
}

Samples steps(double Step::*figure) {
  static const std::vector<Step> all = [] {
    const Device device{true};
    std::vector<Step> runs(run_count);
    std::ranges::generate(runs, [&] { return step(device); });
    return runs;
  }();
  Samples samples;
  for (const Step& each : all) samples.push_back({each.*figure});
  return samples;
}

/// The seconds for which the disks under `path` have had reads and writes in hand. A flush counts as a write.
double disk_seconds(const std::string& path) {
  const std::string device = output_of({"stat", "--format=%d", path});
  double milliseconds = 0;
  for (const std::string& disk :
       controller::disks_under({.device = std::stoul(device), .point = {}, .type = {}, .source = {}})) {
    std::ifstream counters{disk + "/stat"};
    std::array<double, 8> fields{};
    for (double& field : fields) counters >> field;
    milliseconds += fields[3] + fields[7];
  }
  return milliseconds / 1000;
}

/// In percent of the device's time, while the command sleeps. The probe both reads and syncs.
Samples probe_load(bool is_share) {
  const Device device{is_share};
  const auto busy_seconds = [&] {
    return is_share ? device.share->bytes() / Share::ordered_bandwidth.per_second : disk_seconds(device.top);
  };
  Samples samples(run_count);
  for (Sample& sample : samples) {
    ::sync();
    const Process run{quietly(under({"--latency", "20ms", "--probe", device.top}) + Words{"sleep", "60"})};
    std::this_thread::sleep_for(500ms);
    const double before = busy_seconds();
    const double seconds = seconds_of([] { std::this_thread::sleep_for(3s); });
    sample.ours = (busy_seconds() - before) / seconds * 100;
  }
  return samples;
}

Samples reader_beside_copy(bool is_share, const Words& options) {
  const Device device{is_share};
  const auto p99 = [&](size_t count) { return quantile(small_reads(device.top + "/file", 4ms, count), 0.99); };
  const auto beside = [&] {
    const Process running{device.copy(options, 1000)};
    std::this_thread::sleep_for(1s);
    // The copy must first notice the reader.
    p99(100);
    return p99(500);
  };
  return alternate(run_count, beside, [&] { return p99(500); });
}

Samples copy_on_idle_device(bool is_share, const Words& options) {
  const Device device{is_share};
  const auto speed = [&](const Words& own) {
    if (!is_share) return 8 * 512 / seconds_of([&] { output_of(device.copy(own, 8)); });
    const Process running{device.copy(own, 100)};
    std::this_thread::sleep_for(2s);
    const double before = device.share->bytes();
    std::this_thread::sleep_for(3s);
    return (device.share->bytes() - before) / 2 / 3 / mebibyte;
  };
  return alternate(
      run_count, [&] { return speed(options); }, [&] { return speed({}); });
}

const Words yield{"--yield"};

[[maybe_unused]] const std::array rows{
    Row{"step: the target holds again after", "s", at_most(2), [] { return steps(&Step::seconds_to_hold); }},
    Row{"step: the rate is back after", "s", at_most(5), [] { return steps(&Step::seconds_to_return); }},
    Row{"step: the reader's p99 over the whole run", "ms", {}, [] { return steps(&Step::p99_ms); }},
    Row{"probe: its part of the disk's time", "%", at_most(1), [] { return probe_load(false); }},
    Row{"probe: its part of the share's time", "%", at_most(1), [] { return probe_load(true); }},
    Row{"yield, disk: a reader's p99 beside a copy / alone", "ms", at_most(2),
        [] { return reader_beside_copy(false, yield); }},
    Row{"yield, disk: the same without --yield", "ms", {}, [] { return reader_beside_copy(false, {}); }},
    Row{"yield, disk: the copy alone / bare", "MiB/s", at_least(0.8), [] { return copy_on_idle_device(false, yield); }},
    Row{"yield, share: tar alone / bare", "MiB/s", at_least(0.8), [] { return copy_on_idle_device(true, yield); }},
};

}  // namespace
}  // namespace weir::bench
