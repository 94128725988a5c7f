// PostgreSQL's tail latency beside a backup of its files, on the real disk and on a share that serves in order.
#include <unistd.h>

#include <algorithm>
#include <map>
#include <thread>

#include "bench/support/cluster.hpp"
#include "bench/support/postgres.hpp"
#include "bench/support/row.hpp"
#include "bench/support/share.hpp"

namespace weir::bench {
namespace {

namespace fs = std::filesystem;

constexpr int run_count = 5;
constexpr int run_seconds = 6;
constexpr double mebibyte = 1 << 20;

struct Case {
  const char* name;
  bool is_share;
  int target_ms;
  /// The fixed limits to try, from the fastest: MiB/s read and written together, or 0 for none.
  std::vector<int> limits;
};

const std::array cases{Case{"disk", false, 20, {0, 1600, 1200, 900, 700, 500, 350, 250, 150}},
                       Case{"share", true, 20, {54, 50, 48, 46, 44, 42, 38, 34, 28}}};

struct Run {
  double p99_ms = 0;
  /// MiB/s of the archive.
  double rate = 0;
};
using Runs = std::vector<Run>;

double median(const Runs& runs, double Run::*figure) {
  std::vector<double> values;
  for (const Run& run : runs) values.push_back(run.*figure);
  return quantile(values, 0.5);
}

class Experiment {
 public:
  explicit Experiment(const Case& which)
      : case_{which}, scratch_{which.is_share}, top_{scratch_.path(which.is_share ? "share" : "served")} {
    Postgres::create(scratch_, scratch_.path("served/db"));
    if (which.is_share) share_.emplace(scratch_, Share::ordered());
    server_.emplace(scratch_, top_ + "/db");
    // Brings the tables into the server's memory, and writes each of their pages to its log once.
    output_of(server_->client("psql") +
              Words{"-c", "update pgbench_accounts set abalance = 0 where aid % 30 = 0", "postgres"});
    std::ignore = server_->p99(run_seconds);
    for (int round = 0; round < run_count; ++round) {
      ::sync();
      runs_["alone"].push_back({server_->p99(run_seconds)});
      runs_["bare"].push_back(beside_backup({}));
      runs_["--latency"].push_back(beside_backup({"--latency", std::to_string(which.target_ms) + "ms"}));
      runs_["--yield"].push_back(beside_backup({"--yield"}));
    }
  }

  /// What the database's p99 may be.
  [[nodiscard]] double bound() const {
    return std::max<double>(2 * median(runs_.at("alone"), &Run::p99_ms), case_.target_ms);
  }

  const Runs& runs(const std::string& name) {
    if (!runs_.contains(name)) runs_[name] = sweep();
    return runs_[name];
  }

 private:
  /// The runs of the fastest fixed limit, with paced write-back, whose median p99 is within the bound.
  Runs sweep() {
    for (const int limit : case_.limits) {
      Runs runs;
      int misses = 0;
      while (std::ssize(runs) < run_count && misses <= run_count / 2) {
        runs.push_back(
            beside_backup({"--write-back", "--limit", limit == 0 ? "unlimited" : std::to_string(limit) + 'M'}));
        misses += runs.back().p99_ms > bound() ? 1 : 0;
      }
      std::fprintf(stderr, "%s, fixed limit %d: p99 %.1f ms at %.1f MiB/s\n", case_.name, limit,
                   median(runs, &Run::p99_ms), median(runs, &Run::rate));
      if (misses <= run_count / 2) return runs;
    }
    throw std::runtime_error{"no fixed limit holds the p99"};
  }

  /// `tar` archives the tables again and again, so that it outlasts the run.
  Run beside_backup(const Words& options) {
    const std::string archive = scratch_.path("served/backup.tar");
    Run run;
    {
      const Words tar =
          Words{"tar", "--hard-dereference", "-cf", top_ + "/backup.tar", "-C", top_} + Words(500, "db/base");
      const Process backup{
          quietly((options.empty() ? Words{} : Words{weir_program(), "run"} + options + Words{"--"}) + tar)};
      std::this_thread::sleep_for(2s);
      const auto before = static_cast<double>(fs::file_size(archive));
      const double seconds = seconds_of([&] { run.p99_ms = server_->p99(run_seconds); });
      run.rate = (static_cast<double>(fs::file_size(archive)) - before) / seconds / mebibyte;
    }
    fs::remove(top_ + "/backup.tar");
    ::sync();
    return run;
  }

  const Case& case_;
  Scratch scratch_;
  std::string top_;
  std::optional<Share> share_;
  std::optional<Postgres> server_;
  std::map<std::string, Runs> runs_;
};

/// One at a time, since each has a server of its own.
Experiment& experiment(const Case& which) {
  static const Case* current = nullptr;
  static std::optional<Experiment> experiment;
  if (current != &which) experiment.emplace(which);
  current = &which;
  return *experiment;
}

void add_rows(const Case& which) {
  const auto add = [&](const std::string& title, const std::string& setup, double Run::*figure, Target target,
                       const std::function<double(Experiment&)>& peer) {
    const Row row{std::string{which.name} + ": " + title, figure == &Run::rate ? "MiB/s" : "ms", target, [=, &which] {
                    Samples samples;
                    for (const Run& run : experiment(which).runs(setup))
                      samples.push_back({run.*figure, peer ? peer(experiment(which)) : 0});
                    return samples;
                  }};
  };
  add("p99, alone", "alone", &Run::p99_ms, {}, {});
  add("p99, beside a bare tar", "bare", &Run::p99_ms, {}, {});
  add("p99, --latency / what it may be", "--latency", &Run::p99_ms, at_most(1), &Experiment::bound);
  add("p99, --yield", "--yield", &Run::p99_ms, {}, {});
  add("tar's rate, bare", "bare", &Run::rate, {}, {});
  add("tar's rate, --yield", "--yield", &Run::rate, {}, {});
  add("tar's rate, --latency", "--latency", &Run::rate, {}, {});
  add("sweep: p99, the best fixed limit", "fixed", &Run::p99_ms, {}, {});
  add("sweep: tar's rate, --latency / that limit", "--latency", &Run::rate, at_least(0.8),
      [](Experiment& each) { return median(each.runs("fixed"), &Run::rate); });
}

[[maybe_unused]] const auto has_rows = std::ranges::for_each(cases, add_rows);

}  // namespace
}  // namespace weir::bench
