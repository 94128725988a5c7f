// A benchmark is a row of a table: Weir's figure, its peer's from the same run, their ratio and the target.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace weir::bench {

/// With no peer, the target applies to the figure itself.
struct Sample {
  double ours = 0;
  double peer = 0;
};
using Samples = std::vector<Sample>;

struct Target {
  enum class Side { none, at_most, at_least };
  Side side = Side::none;
  double bound = 0;
};
constexpr Target at_most(double bound) { return {Target::Side::at_most, bound}; }
constexpr Target at_least(double bound) { return {Target::Side::at_least, bound}; }

/// Registers a row. The table gives the medians of the samples, and the quartiles of their ratios.
/// `measure` throws if it cannot measure, and the program then ends with status 1 after its other rows.
struct Row {
  Row(const std::string& name, const std::string& unit, Target target, std::function<Samples()> measure);
};

struct Usage {
  double seconds = 0;
  double mebibytes = 0;
};

/// Registers two rows: the time and the memory of a job at ten times its usual size, against those at that size.
struct Tenfold {
  /// Growing with the job, and a fifth more for noise and for what no longer fits the processor's caches.
  static constexpr Target target = at_most(12);

  Tenfold(const std::string& name, size_t usual_size, std::function<Usage(size_t size)> measure, int rounds = 3);
};

/// Registers what `PROGRAM NAME ARGUMENTS...` does: a part of a benchmark that needs a process of its own.
struct Subject {
  Subject(const std::string& name, std::function<int(const std::vector<std::string>& arguments)> run);
};

/// Takes turns, so that a change in the machine's speed meets both sides alike.
Samples alternate(int rounds, const std::function<double()>& ours, const std::function<double()>& peer);

/// `fraction` is 0.5 for the median.
double quantile(std::vector<double> values, double fraction);

template <class Work>
double seconds_of(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Work>
double nanoseconds_each(int count, Work&& work) {
  const double seconds = seconds_of([&] {
    for (int index = 0; index < count; ++index) work();
  });
  return seconds * 1e9 / count;
}

}  // namespace weir::bench
