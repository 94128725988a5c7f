#include "tools/weir/report/findings.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <weir/path.hpp>
#include <weir/quantity.hpp>

#include "tools/weir/report/demand.hpp"
#include "tools/weir/report/figures.hpp"
#include "tools/weir/report/names.hpp"

namespace weir::cli::reports {
namespace {

constexpr double mebibyte = 1 << 20;

/// The files that show one pattern, and the one that shows it most.
struct Suspects : Counters {
  void add(const Counters& counters, const std::string& path, double weight) {
    *this += counters;
    ++count;
    all_weight += weight;
    if (weight < worst_weight || (weight == worst_weight && worst_path < path)) return;
    worst_weight = weight;
    worst = counters;
    worst_path = path;
  }

  /// The words before `worst_path`.
  [[nodiscard]] const char* where() const {
    if (count == 1) return "in";
    return worst_weight > all_weight / 2 ? "mostly in" : "such as in";
  }

  size_t count = 0;
  double all_weight = 0;
  double worst_weight = -1;
  Counters worst;
  std::string worst_path;
};

/// Rounds up to two digits, as a person would write a limit.
double round_limit(double rate) {
  const double unit = std::max(1.0, std::pow(10.0, std::floor(std::log10(std::max(rate, 1.0))) - 1));
  return std::clamp(std::ceil(rate / unit) * unit, 1.0, 1e9);
}

/// About half the rate at which the job made `calls` while it was busy, as the value of an option.
std::string half_rate(const Report& report, uint64_t Sample::*amount, double calls) {
  const double seconds = report.elapsed_seconds > 0 ? report.elapsed_seconds : report.total.seconds;
  const double rate = std::max(demand_for(report.timeline, amount).busy, ratio(calls, seconds));
  return fmt::format("{:.0f}", round_limit(std::max(rate / 2, 10.0)));
}

bool is_notable(const Report& report, double calls, double seconds) {
  return calls >= 0.1 * calls_in(report.total) || ratio(seconds, report.total.seconds) >= 0.1;
}

/// A small file is read in small calls whatever the buffer, so there must be many calls for each open.
bool are_small(uint64_t calls, uint64_t bytes, uint64_t opens) {
  return double(calls) >= 32 * double(std::max<uint64_t>(opens, 1)) && double(bytes) <= 4096 * double(calls);
}

std::optional<Finding> small_calls(const Report& report, const Suspects& files, std::string_view noun, uint64_t calls,
                                   uint64_t bytes) {
  if (calls < 1000 || !is_notable(report, double(calls), files.seconds)) return {};
  const double data_calls = transfers_in(report.total) + double(report.total.sync_ops);
  return Finding{
      .kind = fmt::format("small_{}", noun),
      .title = fmt::format("Many small {}", noun),
      .evidence = fmt::format("{} of about {}, {}", count_text(double(calls)),
                              rounded_bytes(ratio(double(bytes), double(calls))), files.where()),
      .path = files.worst_path,
      .advice = "Use a buffer of 64 KiB or more. To spare a shared disk, at half the pace:",
      .wrapper = {"weir", "run", "--iops", half_rate(report, &Sample::data_ops, data_calls), "--"},
      .seconds = files.seconds,
  };
}

/// A file that is rewritten between reads has new bytes each time.
bool is_reread(const File& file) {
  return file.read_extent > 0 && file.read_bytes / 3 >= std::max(file.read_extent, file.write_bytes);
}

/// A suspect's weight is the bytes that were read after the first pass.
std::optional<Finding> rereads(const Report& report, const Suspects& files) {
  if (files.count == 0) return {};
  const auto bytes = double(files.read_bytes);
  const double passes = ratio(bytes, std::max(bytes - files.all_weight, 1.0));
  if (files.all_weight < mebibyte && passes < 50) return {};
  if (files.all_weight < 0.1 * double(report.total.read_bytes) &&
      !is_notable(report, double(files.read_ops), files.seconds)) {
    return {};
  }
  std::vector<std::string> wrapper{"weir", "profile", "--trace", "weir-trace.json"};
  // `--path` must exist, and a file that the job wrote may have been in a temporary directory.
  std::string_view directory = files.worst.write_ops == 0 ? parent_of(files.worst_path) : "";
  while (directory.size() > 64 || columns_of(shell_word(directory)) > 64) directory = parent_of(directory);
  if (directory.size() > 1 && directory.front() == '/' && report.options.empty())
    wrapper.insert(wrapper.end(), {"--path", std::string{directory}});
  wrapper.emplace_back("--");
  return Finding{
      .kind = "rereads",
      .title = "Read again and again",
      .evidence = files.count == 1 ? fmt::format("{} times over, the file", count_text(passes))
                                   : fmt::format("{} files, {} times over, such as", count_text(double(files.count)),
                                                 count_text(passes)),
      .path = files.worst_path,
      .advice = fmt::format("Keeping it in memory would save {}. To see who reads, and when:",
                            rounded_bytes(files.all_weight)),
      .wrapper = std::move(wrapper),
      .seconds = files.seconds,
  };
}

bool is_synced_each_write(const Counters& file) {
  return file.write_ops > 0 && 2 * double(file.sync_ops) >= double(file.write_ops) &&
         double(file.write_bytes) < mebibyte * double(file.sync_ops);
}

std::optional<Finding> frequent_syncs(const Report& report, const Suspects& files) {
  if (files.sync_ops < 20 || !is_notable(report, double(files.sync_ops), files.seconds)) return {};
  return Finding{
      .kind = "frequent_syncs",
      .title = "A sync after every write",
      .evidence = fmt::format("{} for {} writes, {}", count_text(double(files.sync_ops)),
                              count_text(double(files.write_ops)), files.where()),
      .path = files.worst_path,
      .advice = "Sync once for each batch. If the syncs only pace write-back, Weir can do that:",
      .wrapper = {"weir", "run", "--write-back", "--"},
      .seconds = files.seconds,
  };
}

std::optional<Finding> missing_paths(const Report& report) {
  const auto missing = double(report.total.missing_ops);
  const auto lookups = double(report.total.meta_ops);
  if (missing < 200 || missing < 0.2 * lookups) return {};
  std::string deepest;
  for (const Directory& directory : report.directories) {
    const bool is_deeper = directory.path.size() > std::max<size_t>(deepest.size(), 1);
    if (is_deeper && double(directory.missing_ops) > missing / 2) deepest = directory.path;
  }
  double seconds = 0;
  for (const Call& call : report.calls) seconds += call.seconds * ratio(double(call.failed), double(call.count));
  return Finding{
      .kind = "missing_paths",
      .title = "A storm of missing paths",
      .evidence = fmt::format("{} lookups failed{}", count_text(missing), deepest.empty() ? "" : ", most in"),
      .path = deepest,
      .advice = "Shorten search paths, such as PYTHONPATH. To spare a server, at half the pace:",
      .wrapper = {"weir", "run", "--meta", half_rate(report, &Sample::meta_ops, lookups), "--"},
      .seconds = seconds,
  };
}

/// For each of the report's remote mounts, `unwritten` has the calls on what the job did not write.
std::optional<Finding> slow_share(const Report& report, const std::vector<Counters>& unwritten) {
  const auto worst = std::ranges::max_element(unwritten, {}, &Counters::seconds);
  if (worst == unwritten.end() || report.cache.hits + report.cache.misses > 0) return {};
  const double seconds = worst->seconds - report.waited_seconds;
  const double calls = calls_in(*worst);
  // A local disk answers in a few microseconds.
  if (seconds < 0.1 || seconds < 0.1 * report.elapsed_seconds || seconds < 20e-6 * calls) return {};
  const std::string& mount = report.remote_mounts[static_cast<size_t>(worst - unwritten.begin())];
  std::vector<std::string> wrapper{"weir", "run", "--cache", fmt::format("/var/tmp/weir-cache-{}", ::geteuid())};
  if (std::ranges::count(report.options, "--path") == 0) wrapper.insert(wrapper.end(), {"--path", mount});
  wrapper.emplace_back("--");
  return Finding{
      .kind = "slow_share",
      .title = "A cache would help",
      .evidence = fmt::format("{} in {} reads and lookups on the share", seconds_text(seconds), count_text(calls)),
      .path = mount,
      .advice = "With copies on a local disk, later runs and epochs skip the server:",
      .wrapper = std::move(wrapper),
      .seconds = seconds,
  };
}

/// A steady stream of data gains nothing from a limit that fits it, so only bursts of data are found.
std::optional<Finding> fitting_limit(const Report& report, bool with_meta) {
  if (report.waited_seconds > 0.1 * report.total.seconds) return {};
  std::vector<std::string> wrapper{"weir", "run"};
  std::string peaks;
  for (const auto& [name, amount] : {std::pair{"read", &Sample::read_bytes}, {"write", &Sample::write_bytes}}) {
    const Demand bytes = demand_for(report.timeline, amount);
    const bool has_bursts = bytes.fitting >= 2 * bytes.mean && bytes.peak >= 1.5 * bytes.fitting;
    if (!has_bursts || report.elapsed_seconds < 2 || bytes.total < 64 * mebibyte) continue;
    wrapper.push_back(fmt::format("--{}", name));
    wrapper.push_back(fmt::format("{:.0f}MiB/s", round_limit(bytes.fitting / mebibyte)));
    peaks += fmt::format(", {}/s in {}s", size_text(bytes.peak), name);
  }
  if (const Demand meta = demand_for(report.timeline, &Sample::meta_ops);
      with_meta && meta.total >= 5000 && meta.peak >= 1000) {
    wrapper.insert(wrapper.end(), {"--meta", fmt::format("{:.0f}", round_limit(meta.fitting))});
    peaks += fmt::format(", {}/s in metadata", count_text(meta.peak));
  }
  if (peaks.empty()) return {};
  const bool is_one = wrapper.size() == 4;
  wrapper.emplace_back("--");
  return Finding{
      .kind = "fitting_limit",
      .title = "A limit would fit",
      .evidence = "peaks at" + peaks.substr(1),
      .advice = fmt::format("{} caps the load on a shared disk, and adds about a tenth to the run:",
                            is_one ? "This limit" : "Each limit"),
      .wrapper = std::move(wrapper),
  };
}

}  // namespace

std::vector<Finding> findings_of(const Report& report) {
  Suspects small_reads;
  Suspects small_writes;
  Suspects synced;
  Suspects reread;
  std::vector<Counters> unwritten(report.remote_mounts.size());
  const auto examine = [&](const Counters& file, const std::string& path) {
    for (size_t index = 0; index < unwritten.size() && file.write_ops == 0; ++index) {
      if (is_within(path, report.remote_mounts[index])) unwritten[index] += file;
    }
    if (are_small(file.read_ops, file.read_bytes, file.open_ops)) small_reads.add(file, path, double(file.read_ops));
    if (is_synced_each_write(file)) {
      synced.add(file, path, double(file.sync_ops));
    } else if (are_small(file.write_ops, file.write_bytes, file.open_ops)) {
      small_writes.add(file, path, double(file.write_ops));
    }
  };
  report.for_each_file([&](const File& file) {
    examine(file, file.path);
    if (is_reread(file)) reread.add(file, file.path, double(file.read_bytes - file.read_extent));
  });
  for (const Directory& directory : report.directories) examine(directory.own, directory.path);

  const std::optional<Finding> missing = missing_paths(report);
  std::vector<Finding> findings;
  for (const std::optional<Finding>& finding :
       {small_calls(report, small_reads, "reads", small_reads.read_ops, small_reads.read_bytes),
        small_calls(report, small_writes, "writes", small_writes.write_ops, small_writes.write_bytes),
        rereads(report, reread), missing, slow_share(report, unwritten), frequent_syncs(report, synced),
        fitting_limit(report, !missing)}) {
    if (!finding) continue;
    std::vector<std::string>& wrapper = findings.emplace_back(*finding).wrapper;
    wrapper.insert(wrapper.end() - 1, report.options.begin(), report.options.end());
  }
  std::ranges::stable_sort(findings, std::greater{}, &Finding::seconds);
  return findings;
}

std::vector<std::string> words_to_try(const Finding& finding, const std::vector<std::string>& command) {
  std::vector<std::string> words = finding.wrapper;
  words.insert(words.end(), command.begin(), command.end());
  if (command.empty()) words.emplace_back("CMD");
  return words;
}

}  // namespace weir::cli::reports
