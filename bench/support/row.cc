#include "bench/support/row.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>

namespace weir::bench {
namespace {

auto& subjects() {
  static std::map<std::string, std::function<int(const std::vector<std::string>&)>> all;
  return all;
}

void record(benchmark::State& state, const Samples& samples, Target target) {
  std::vector<double> ours;
  std::vector<double> peers;
  std::vector<double> results;
  for (const Sample& sample : samples) {
    ours.push_back(sample.ours);
    peers.push_back(sample.peer);
    results.push_back(sample.peer != 0 ? sample.ours / sample.peer : sample.ours);
  }
  state.counters["ours"] = quantile(ours, 0.5);
  state.counters["peer"] = quantile(peers, 0.5);
  state.counters["result"] = quantile(results, 0.5);
  state.counters["lower_quartile"] = quantile(results, 0.25);
  state.counters["upper_quartile"] = quantile(results, 0.75);
  if (target.side != Target::Side::none) {
    state.counters[target.side == Target::Side::at_most ? "at_most" : "at_least"] = target.bound;
  }
}

class Table final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override {
    std::printf("%-52s %10s %10s %-6s %9s %19s  %s\n", "WORK", "WEIR", "PEER", "UNIT", "RESULT", "QUARTILES", "TARGET");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      std::printf("%-52s ", run.run_name.function_name.c_str());
      if (run.counters.contains("result")) {
        print_figures(run);
      } else {
        std::printf("not measured: %s", run.report_label.c_str());
        has_failed = true;
      }
      std::printf("\n");
      std::fflush(stdout);
    }
  }

  bool has_failed = false;

 private:
  static void print_figures(const Run& run) {
    const auto figure = [&](const char* name) { return run.counters.at(name).value; };
    const bool has_peer = figure("peer") != 0;
    std::printf("%10.5g ", figure("ours"));
    has_peer ? std::printf("%10.5g ", figure("peer")) : std::printf("%10s ", "");
    std::printf("%-6s %8.4g%c %9.4g %9.4g  ", run.report_label.c_str(), figure("result"), has_peer ? 'x' : ' ',
                figure("lower_quartile"), figure("upper_quartile"));
    if (run.counters.contains("at_most")) {
      std::printf("<= %g %s", figure("at_most"), figure("result") <= figure("at_most") ? "met" : "MISSED");
    } else if (run.counters.contains("at_least")) {
      std::printf(">= %g %s", figure("at_least"), figure("result") >= figure("at_least") ? "met" : "MISSED");
    }
  }
};

}  // namespace

Row::Row(const std::string& name, const std::string& unit, Target target, std::function<Samples()> measure) {
  const auto run = [=, measure = std::move(measure)](benchmark::State& state) {
    while (state.KeepRunning()) {
      try {
        record(state, measure(), target);
        state.SetLabel(unit);
      } catch (const std::exception& error) {
        state.SetLabel(error.what());
      }
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->Iterations(1);
}

Tenfold::Tenfold(const std::string& name, size_t usual_size, std::function<Usage(size_t)> measure, int rounds) {
  const auto pairs = std::make_shared<std::vector<std::pair<Usage, Usage>>>();
  const auto samples_of = [=, measure = std::move(measure)](double Usage::*figure) {
    while (std::ssize(*pairs) < rounds) pairs->push_back({measure(10 * usual_size), measure(usual_size)});
    Samples samples;
    for (const auto& [large, usual] : *pairs) samples.push_back({large.*figure, usual.*figure});
    return samples;
  };
  const Row time{"tenfold: " + name + ": time", "s", target, [=] { return samples_of(&Usage::seconds); }};
  const Row memory{"tenfold: " + name + ": memory", "MiB", target, [=] { return samples_of(&Usage::mebibytes); }};
}

Subject::Subject(const std::string& name, std::function<int(const std::vector<std::string>&)> run) {
  subjects()[name] = std::move(run);
}

Samples alternate(int rounds, const std::function<double()>& ours, const std::function<double()>& peer) {
  Samples samples(static_cast<size_t>(rounds));
  for (bool is_ours_first = true; Sample & sample : samples) {
    if (is_ours_first) sample.ours = ours();
    sample.peer = peer();
    if (!is_ours_first) sample.ours = ours();
    is_ours_first = !is_ours_first;
  }
  return samples;
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values.at(std::min(values.size() - 1, static_cast<size_t>(fraction * static_cast<double>(values.size()))));
}

}  // namespace weir::bench

int main(int count, char** words) {
  if (count > 1 && weir::bench::subjects().contains(words[1])) {
    return weir::bench::subjects().at(words[1])({words + 2, words + count});
  }
  benchmark::Initialize(&count, words);
  if (benchmark::ReportUnrecognizedArguments(count, words)) return 2;
  weir::bench::Table table;
  benchmark::RunSpecifiedBenchmarks(&table);
  return table.has_failed ? 1 : 0;
}
