// How close real processes come to their limit, and how evenly they share it.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <list>
#include <sstream>
#include <thread>
#include <weir/quantity.hpp>

#include "bench/support/process.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

constexpr double window_seconds = 3;

/// Prints its rate over a window that starts once the burst is spent, and that holds a whole number of calls.
int read_steadily(const Words& arguments) {
  const int file = ::open(arguments.at(0).c_str(), O_RDONLY);
  std::vector<char> buffer(std::stoul(arguments.at(1)));
  const auto rate_over = [&](double least_seconds) {
    double bytes = 0;
    double seconds = 0;
    for (const auto start = std::chrono::steady_clock::now(); seconds < least_seconds;) {
      bytes += static_cast<double>(::pread(file, buffer.data(), buffer.size(), 0));
      seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    return bytes / seconds;
  };
  rate_over(1);
  std::cout << std::to_string(rate_over(window_seconds)) + '\n' << std::flush;
  // The others are still measuring, and must not get this one's share.
  if (arguments.size() > 2) rate_over(0.5);
  return 0;
}

const Subject reader{"read", read_steadily};

enum class Machine { idle, busy };

/// The rates of `count` readers under one limit.
std::vector<double> rates(const std::string& limit, Bytes call, int count, Machine machine) {
  const Scratch scratch;
  std::list<Process> loops;
  for (unsigned core = 0; machine == Machine::busy && core < std::thread::hardware_concurrency(); ++core) {
    loops.emplace_back(Words{"sh", "-c", "while :; do :; done"});
  }
  std::string script;
  for (int index = 0; index < count; ++index) script += count > 1 ? "\"$@\" linger & " : "\"$@\" & ";
  const std::string file = scratch.sparse("file", call);
  std::istringstream lines{
      output_of({weir_program(), "run", "--limit", limit, "--path", scratch.path(), "--", "sh", "-c", script + "wait",
                 "sh", own_program(), "read", file, std::to_string(call.count)})};
  std::vector<double> found(static_cast<size_t>(count));
  for (double& rate : found) lines >> rate;
  return found;
}

std::string suffix(Machine machine) { return machine == Machine::busy ? ", busy CPUs" : ""; }

Row accuracy(const std::string& limit, Bytes call, Machine machine = Machine::idle) {
  return {"error at " + limit + " in calls of " + to_text(call) + suffix(machine), "%", at_most(1), [=] {
            return Samples{
                {100 * std::abs(rates(limit, call, 1, machine)[0] / must(parse_byte_rate(limit)).per_second - 1)}};
          }};
}

Row fairness(int count, Machine machine) {
  return {"least / most of " + std::to_string(count) + " readers at 100MiB/s" + suffix(machine), "MiB/s",
          at_least(0.95), [=] {
            const auto [least, most] = std::ranges::minmax(rates("100MiB/s", 64_KiB, count, machine));
            return Samples{{least / (1_MiB).count, most / (1_MiB).count}};
          }};
}

[[maybe_unused]] const std::array rows{
    accuracy("100KiB/s", 512_B),
    accuracy("100KiB/s", 128_KiB),
    accuracy("10MiB/s", 4_KiB),
    accuracy("100MiB/s", 512_B),
    accuracy("100MiB/s", 256_MiB),
    accuracy("1GiB/s", 4_KiB),
    accuracy("1GiB/s", 1_MiB),
    accuracy("1GiB/s", 256_MiB),
    accuracy("100KiB/s", 512_B, Machine::busy),
    accuracy("100MiB/s", 4_KiB, Machine::busy),
    accuracy("1GiB/s", 1_MiB, Machine::busy),
    fairness(2, Machine::idle),
    fairness(8, Machine::idle),
    fairness(8, Machine::busy),
};

}  // namespace
}  // namespace weir::bench
